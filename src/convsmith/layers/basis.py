"""Orthonormal filter bases: Kobayashi's steerable one (CVPR 2018, Algorithm 1) and the 2-D DCT."""

import math

import numpy as np
import torch
from numpy.polynomial.hermite_e import HermiteE
from torch import Tensor

from convsmith.core.messages import UserError

# Below this, what orthogonalisation leaves of a unit filter is mostly rounding error.
_SMALLEST_RESIDUAL = 1e-11


def default_sigma(kernel_size: int) -> float:
    """The paper's σ² = (r + 1) / 2, for the radius r."""
    return math.sqrt(((kernel_size - 1) / 2 + 1) / 2)


def basis_size(order: int) -> int:
    return (order + 1) * (order + 2) // 2


def steerable_basis(kernel_size: int, order: int | None = None, sigma: float | None = None) -> Tensor:
    """The (order+1)(order+2)/2 orthonormal steerable filters, lowest order first, as float64 (m, k, k).

    Args:
        kernel_size: The side k of the filters.
        order: The highest derivative. By default k-1, the most that the grid holds.
        sigma: The Gaussian's width. By default the paper's sqrt((k+1)/4).
    """
    order = kernel_size - 1 if order is None else order
    sigma = default_sigma(kernel_size) if sigma is None else sigma
    if not 0 <= order < kernel_size:
        raise UserError(f"A {kernel_size}×{kernel_size} grid holds the orders 0 to {kernel_size - 1}, not {order}.")
    if not 0 < sigma < math.inf:
        raise UserError(f"sigma must be positive, not {sigma}.")

    axis = (np.arange(kernel_size) - (kernel_size - 1) / 2) / sigma
    x, y = np.meshgrid(axis, axis)
    envelope = np.exp(-(x**2 + y**2) / 2)
    basis = np.empty((0, kernel_size**2))
    for n in range(order + 1):
        for i in range(n + 1):
            angle = i * math.pi / (n + 1)
            # The n-th derivative of exp(-u²/2) is (-1)ⁿ Heₙ(u) exp(-u²/2).
            derivative = (-1) ** n * HermiteE.basis(n)(x * math.cos(angle) + y * math.sin(angle)) * envelope
            residual = derivative.ravel() / (np.linalg.norm(derivative) or 1.0)
            for _ in range(2):  # a second pass removes the first one's rounding error
                residual = residual - basis.T @ (basis @ residual)
            length = np.linalg.norm(residual)
            if not length > _SMALLEST_RESIDUAL:
                raise UserError(
                    f"With sigma={sigma:g}, filters of order {n} cannot be told apart on a {kernel_size}×{kernel_size} "
                    f"grid. Lower the order or move sigma towards {default_sigma(kernel_size):.3g}."
                )
            basis = np.vstack([basis, residual / length])
    return torch.from_numpy(basis.reshape(-1, kernel_size, kernel_size))


def dct_basis(size: int, order: int) -> Tensor:
    """The orthonormal DCT-II filters with u + v ≤ `order`, by rising u + v, as float64 (m, size, size)."""
    waves = np.cos(math.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    pairs = sorted(((u, v) for u in range(size) for v in range(size) if u + v <= order), key=sum)
    return torch.from_numpy(np.stack([np.outer(waves[u], waves[v]) for u, v in pairs]))
