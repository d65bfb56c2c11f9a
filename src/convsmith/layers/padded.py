"""Running layers on widths that are rounded up to suit vector units and tensor cores.

The true parameters are padded with zeros on every call, so the extra channels are exactly zero and learn nothing.
Stored dead channels would not do: a later, wider unit brings them to life and sends them gradient.

Wide 3×3 layers take Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which PyTorch's CPU backend lacks: 36 products for a
tile in place of 144. The result differs from a direct convolution's by rounding alone, a few millionths of its norm.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from convsmith.layers.steerable import SteerableConv2d

_LEAST_CHANNELS = 56, 96  # on the narrower and the wider side; with fewer, the transforms cost what the rest saves
_MOST_THREADS = 4  # the chunks are too small to keep more busy
_TILES_PER_CHUNK = 128  # few enough to stay in the cache


def run_padded(layer: nn.Module, x: Tensor, multiple: int) -> Tensor:
    """Apply `layer` to a map whose surplus channels are zero, and return such a map."""
    if isinstance(layer, nn.Conv2d | SteerableConv2d):
        extra = (0, 0, 0, 0, 0, x.shape[1] - layer.in_channels, 0, -layer.out_channels % multiple)
        weight = F.pad(layer.weight, extra) if any(extra) else layer.weight
        if layer.stride == (1, 1) and winograd_pays(x, weight):
            return winograd_conv(x, weight)
        return F.conv2d(x, weight, None, layer.stride, layer.padding)
    if isinstance(layer, nn.BatchNorm2d) and x.shape[1] > layer.num_features:
        return _batch_norm(layer, x)
    return layer(x)


def _batch_norm(bn: nn.BatchNorm2d, x: Tensor) -> Tensor:
    assert bn.running_mean is not None and bn.running_var is not None and bn.num_batches_tracked is not None
    extra = (0, x.shape[1] - bn.num_features)
    mean, variance = F.pad(bn.running_mean, extra), F.pad(bn.running_var, extra)
    weight, bias = F.pad(bn.weight, extra), F.pad(bn.bias, extra)
    momentum = 1 / (int(bn.num_batches_tracked) + 1) if bn.momentum is None else bn.momentum
    out = F.batch_norm(x, mean, variance, weight, bias, bn.training, momentum, bn.eps)
    if bn.training:
        with torch.no_grad():
            bn.running_mean.copy_(mean[: bn.num_features])
            bn.running_var.copy_(variance[: bn.num_features])
            bn.num_batches_tracked += 1
    return out


def _powers(count: int) -> Tensor:
    """Evaluates a polynomial of `count` coefficients at five points that round well, and at infinity."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64, device="cpu")
    infinity = torch.eye(count, dtype=torch.float64, device="cpu")[-1:]
    return torch.cat([torch.linalg.vander(points, N=count), infinity])


def _along_both_axes(transform: Tensor) -> Tensor:
    return torch.kron(transform.contiguous(), transform.contiguous()).float()


_FILTER = _along_both_axes(_powers(3))  # the paper's G, B and A, for flattened tiles
_INPUT = _along_both_axes(_powers(6).inverse().T)
_OUTPUT = _along_both_axes(_powers(4).T)


def winograd_pays(x: Tensor, weight: Tensor) -> bool:
    """For a convolution of stride 1 and padding 1."""
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    narrower, wider = sorted(weight.shape[:2])
    wide = narrower >= _LEAST_CHANNELS[0] and wider >= _LEAST_CHANNELS[1]
    tiled = weight.shape[2:] == (3, 3) and x.shape[2] % 4 == x.shape[3] % 4 == 0
    repays_the_filters = len(x) * _tiles_per_image(x) >= 128
    return in_fp32 and wide and tiled and repays_the_filters and torch.get_num_threads() <= _MOST_THREADS


def winograd_conv(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv2d(x, weight, padding=1)`, for a map whose sides are multiples of 4."""
    return _Winograd.apply(x, weight)


class _Winograd(torch.autograd.Function):
    # Autograd would keep the transformed input, which is 2.25 times as large.

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        of_input = _convolve(gradient, weight.flip(2, 3).transpose(0, 1)) if ctx.needs_input_grad[0] else None
        return of_input, _filter_gradient(x, gradient) if ctx.needs_input_grad[1] else None


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    count, in_channels, height, width = x.shape
    filters = (_FILTER @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, in_channels, -1)
    output = torch.empty(count, len(weight), height, width, memory_format=torch.channels_last)
    for images, target in zip(_chunks(x), _chunks(output), strict=True):
        tiles = _OUTPUT @ torch.bmm(_input_tiles(images), filters).flatten(1)
        tiles = tiles.view(4, 4, len(images), height // 4, width // 4, -1).permute(2, 3, 0, 4, 1, 5)
        target.permute(0, 2, 3, 1).view(tiles.shape).copy_(tiles)
    return output


def _filter_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    total = x.new_zeros(36, gradient.shape[1], x.shape[1])
    for images, part in zip(_chunks(x), _chunks(gradient), strict=True):
        total.baddbmm_(_transformed_tiles(part, 4, _OUTPUT.T).mT, _input_tiles(images))
    return (_FILTER.T @ total.flatten(1)).view(3, 3, *total.shape[1:]).permute(2, 3, 0, 1)


def _input_tiles(x: Tensor) -> Tensor:
    return _transformed_tiles(F.pad(x, (1, 1, 1, 1)), 6, _INPUT)


def _transformed_tiles(x: Tensor, side: int, transform: Tensor) -> Tensor:
    """(36, tiles, channels), from a window of `side` at every fourth pixel."""
    windows = x.unfold(2, side, 4).unfold(3, side, 4).permute(4, 5, 0, 2, 3, 1)
    return (transform @ windows.reshape(side * side, -1)).view(36, -1, x.shape[1])


def _chunks(x: Tensor) -> tuple[Tensor, ...]:
    return x.split(max(1, _TILES_PER_CHUNK // _tiles_per_image(x)))


def _tiles_per_image(x: Tensor) -> int:
    return x.shape[2] * x.shape[3] // 16
