"""Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which PyTorch's CPU backend lacks: 36 products a tile in place of 144.

Maps that tiles of 4 do not fit take F(3×3, 3×3), with 25 in place of 81. The result differs from a direct
convolution's by rounding alone, a few millionths of its norm.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

_LEAST_CHANNELS = 56, 96  # on the narrower and the wider side; with fewer, the transforms cost what the rest saves
_MOST_THREADS = 4  # the chunks are too small to keep more busy
_TILES_PER_CHUNK = 128  # few enough to stay in the cache


@dataclass(frozen=True)
class _Transforms:
    """The paper's G, B and A, for flattened tiles."""

    side: int  # of a tile of the output. The input's is two more.
    filter: Tensor
    input: Tensor
    output: Tensor


def _transforms(side: int) -> _Transforms:
    points = torch.tensor([0, 1, -1, 0.5, -2][: side + 1], dtype=torch.float64, device="cpu")  # these round well

    def powers(count: int) -> Tensor:
        """Evaluates a polynomial of `count` coefficients at the points, and at infinity."""
        infinity = torch.eye(count, dtype=torch.float64, device="cpu")[-1:]
        return torch.cat([torch.linalg.vander(points, N=count), infinity])

    along_one_axis = powers(3), powers(side + 2).inverse().T, powers(side).T
    return _Transforms(side, *(torch.kron(one.contiguous(), one.contiguous()).float() for one in along_one_axis))


_TILINGS = _transforms(4), _transforms(3)


def _tiling(x: Tensor) -> _Transforms | None:
    """With the largest tiles that fit the map."""
    return next((tiling for tiling in _TILINGS if x.shape[2] % tiling.side == x.shape[3] % tiling.side == 0), None)


def winograd_pays(x: Tensor, weight: Tensor) -> bool:
    """For a convolution of stride 1 and padding 1."""
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    narrower, wider = sorted(weight.shape[:2])
    wide = narrower >= _LEAST_CHANNELS[0] and wider >= _LEAST_CHANNELS[1]
    if weight.shape[2:] != (3, 3) or (tiling := _tiling(x)) is None:
        return False
    repays_the_filters = len(x) * _tiles_per_image(x, tiling) >= 128
    return in_fp32 and wide and repays_the_filters and torch.get_num_threads() <= _MOST_THREADS


def winograd_conv(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv2d(x, weight, padding=1)`, for a map whose sides are multiples of 4 or of 3."""
    return _Winograd.apply(x, weight, _tiling(x))


class _Winograd(torch.autograd.Function):
    # Autograd would keep the transformed input, which is 2.25 times as large.

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, tiling: _Transforms) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.tiling = tiling
        return _convolve(x, weight, tiling)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        of_input = of_weight = None
        if torch.is_grad_enabled():  # for second derivatives, which the tiles would lose
            of_input = conv2d_input(x.shape, weight, gradient, padding=1)
            return of_input, conv2d_weight(x, weight.shape, gradient, padding=1), None
        if ctx.needs_input_grad[0]:
            of_input = _convolve(gradient, weight.flip(2, 3).transpose(0, 1), ctx.tiling)
        if ctx.needs_input_grad[1]:
            of_weight = _filter_gradient(x, gradient, ctx.tiling)
        return of_input, of_weight, None


def _convolve(x: Tensor, weight: Tensor, tiling: _Transforms) -> Tensor:
    (count, in_channels, height, width), side = x.shape, tiling.side
    filters = (tiling.filter @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, in_channels, len(weight))
    output = torch.empty(count, len(weight), height, width, memory_format=torch.channels_last)
    for images, target in zip(_chunks(x, tiling), _chunks(output, tiling), strict=True):
        tiles = tiling.output @ torch.bmm(_input_tiles(images, tiling), filters).flatten(1)
        tiles = tiles.view(side, side, len(images), height // side, width // side, -1).permute(2, 3, 0, 4, 1, 5)
        target.permute(0, 2, 3, 1).view(tiles.shape).copy_(tiles)
    return output


def _filter_gradient(x: Tensor, gradient: Tensor, tiling: _Transforms) -> Tensor:
    total = x.new_zeros(len(tiling.filter), gradient.shape[1], x.shape[1])
    for images, part in zip(_chunks(x, tiling), _chunks(gradient, tiling), strict=True):
        of_output = _transformed_tiles(part, tiling.side, tiling.side, tiling.output.T)
        total.baddbmm_(of_output.mT, _input_tiles(images, tiling))
    return (tiling.filter.T @ total.flatten(1)).view(3, 3, *total.shape[1:]).permute(2, 3, 0, 1)


def _input_tiles(x: Tensor, tiling: _Transforms) -> Tensor:
    return _transformed_tiles(F.pad(x, (1, 1, 1, 1)), tiling.side + 2, tiling.side, tiling.input)


def _transformed_tiles(x: Tensor, side: int, step: int, transform: Tensor) -> Tensor:
    """(products, tiles, channels), from a window of `side` at every `step`-th pixel."""
    windows = x.unfold(2, side, step).unfold(3, side, step).permute(4, 5, 0, 2, 3, 1)
    return (transform @ windows.reshape(side * side, -1)).view(len(transform), -1, x.shape[1])


def _chunks(x: Tensor, tiling: _Transforms) -> tuple[Tensor, ...]:
    return x.split(max(1, _TILES_PER_CHUNK // _tiles_per_image(x, tiling)))


def _tiles_per_image(x: Tensor, tiling: _Transforms) -> int:
    return x.shape[2] * x.shape[3] // tiling.side**2
