import math

import numpy as np
import pytest
import scipy.fft
import torch

from convsmith import create_model, steerable_basis
from convsmith.layers.basis import dct_basis, default_sigma

SIZES = range(3, 12)


def grid(size):
    axis = torch.arange(size, dtype=torch.float64) - (size - 1) / 2
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    return x, y, math.sqrt((size + 1) / 4)


def derivative(size, order, angle):
    """A Gaussian's directional derivative, by automatic differentiation."""
    x, y, sigma = grid(size)
    t = torch.zeros_like(x, requires_grad=True)
    value = torch.exp(-((x + t * math.cos(angle)) ** 2 + (y + t * math.sin(angle)) ** 2) / (2 * sigma**2))
    for _ in range(order):
        (value,) = torch.autograd.grad(value.sum(), t, create_graph=True)
    return (value / value.norm()).detach().flatten()


def outside(basis, vector):
    flat = basis.flatten(1)
    return float((vector - flat.T @ (flat @ vector)).norm() / vector.norm())


@pytest.mark.parametrize("size", SIZES)
def test_it_is_orthonormal(size):
    basis = steerable_basis(size)
    assert basis.shape == (size * (size + 1) // 2, size, size) and basis.dtype == torch.float64
    torch.testing.assert_close(basis.flatten(1) @ basis.flatten(1).T, torch.eye(len(basis)).double())


@pytest.mark.parametrize("size", SIZES)
def test_each_order_spans_the_polynomials_of_its_degree_under_the_gaussian(size):
    x, y, sigma = grid(size)
    for order in range(size):
        basis = steerable_basis(size, order)
        for power in range(order + 1):
            monomial = x**power * y ** (order - power) * torch.exp(-(x**2 + y**2) / (2 * sigma**2))
            assert outside(basis, monomial.flatten()) < 1e-8


@pytest.mark.parametrize("size", SIZES)
def test_each_order_steers_to_any_angle(size):
    for order, angle in enumerate(np.random.default_rng(size).uniform(0, math.pi, size)):
        assert outside(steerable_basis(size, order), derivative(size, order, angle)) < 1e-8
        if order:
            assert outside(steerable_basis(size, order - 1), derivative(size, order, angle)) > 1e-3


def test_it_is_algorithm_1_filter_for_filter():
    raw = torch.stack([derivative(5, n, i * math.pi / (n + 1)) for n in range(5) for i in range(n + 1)])
    q, r = torch.linalg.qr(raw.T)
    torch.testing.assert_close(steerable_basis(5).flatten(1), (q * r.diagonal().sign()).T)


@pytest.mark.parametrize("arguments", [(3, 3), (5, -1), (3, 2, 0.0), (11, 10, 0.1)])
def test_what_the_grid_cannot_hold_is_refused(arguments):
    with pytest.raises(ValueError):
        steerable_basis(*arguments)


def test_the_dct_basis_is_scipys():
    image = torch.randn(6, 6, dtype=torch.float64)
    expected = scipy.fft.dctn(image.numpy(), norm="ortho")[np.add.outer(range(6), range(6)) <= 3]
    np.testing.assert_allclose(sorted((dct_basis(6, 3) * image).sum((1, 2))), sorted(expected))


def test_the_default_widths_are_the_papers():
    assert [default_sigma(size) for size in (3, 5, 7, 9, 11)] == pytest.approx(
        [1, 1.225, 1.414, 1.581, 1.732], abs=5e-4
    )
    assert create_model("vgg_f", "head=dct", "head.width=8", "data=imagenet").head.dct.basis.shape == (3, 6, 6)
