import pytest
import torch
import torch.nn.functional as F

from convsmith.layers.winograd import winograd_conv, winograd_pays


@pytest.mark.parametrize(
    "shape",
    [(3, 5, 4, 4), (70, 16, 8, 12), (2, 3, 72, 64), (40, 9, 6, 9), (130, 4, 3, 3), (130, 4, 2, 2), (2, 3, 4, 8)],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_values_and_gradients_are_those_of_a_convolution_in_double_precision(shape, layout):
    x = torch.randn(shape).to(memory_format=layout).requires_grad_()
    weight = torch.randn(7, shape[1], 3, 3).to(memory_format=layout).requires_grad_()
    outputs = winograd_conv(x, weight), F.conv2d(x.double(), weight.double(), padding=1)
    gradient = torch.randn_like(outputs[0])
    found, expected = ((y, *torch.autograd.grad(y, (x, weight), gradient.to(y.dtype))) for y in outputs)
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < 1e-5 * other.norm()


def test_it_is_for_wide_layers_in_fp32():
    x, weight = torch.empty(32, 128, 8, 8), torch.empty(128, 128, 3, 3)
    assert winograd_pays(x, weight)
    assert not winograd_pays(x[:, :16], weight[:, :16]) and not winograd_pays(x[..., :7], weight)
    with torch.autocast("cpu"):
        assert not winograd_pays(x, weight)


def test_second_derivatives_are_a_direct_convolutions():
    x, weight = torch.randn(2, 3, 8, 8, requires_grad=True), torch.randn(5, 3, 3, 3, requires_grad=True)

    def of_a_penalty(output):
        gradients = torch.autograd.grad(output.square().mean(), (x, weight), create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), (x, weight))

    found, wanted = of_a_penalty(winograd_conv(x, weight)), of_a_penalty(torch.conv2d(x, weight, padding=1))
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)
