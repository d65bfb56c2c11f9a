"""Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which PyTorch's CPU backend lacks: 36 products a tile in place of 144.

The result differs from a direct convolution's by rounding alone, a few millionths of its norm.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

_LEAST_CHANNELS = 56, 96  # on the narrower and the wider side; with fewer, the transforms cost what the rest saves
_MOST_THREADS = 4  # the chunks are too small to keep more busy
_TILES_PER_CHUNK = 128  # few enough to stay in the cache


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
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # for second derivatives, which the tiles would lose
            return conv2d_input(x.shape, weight, gradient, padding=1), conv2d_weight(
                x, weight.shape, gradient, padding=1
            )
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
