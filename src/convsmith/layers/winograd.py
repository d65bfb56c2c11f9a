"""Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which PyTorch's CPU backend lacks: 36 products a tile in place of 144.

Maps that tiles of 4 do not fit take F(3×3, 3×3), with 25 in place of 81, and maps of 2×2 take F(2×2, 3×3). The result
differs from a direct convolution's by rounding alone, a few millionths of its norm.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

_LEAST_CHANNELS = 56  # on either side; with fewer, the transforms cost what the rest saves
_MOST_THREADS = 4  # the chunks are too small to keep more busy
_TILES_PER_CHUNK = 128  # few enough to stay in the cache


@dataclass(frozen=True)
class _Transforms:
    """The paper's G, B and A, for flattened tiles."""

    side: int  # of a tile of the output
    filter: Tensor
    input: Tensor
    output: Tensor
    border: int = 1  # by which a tile of the input reaches beyond one of the output


def _transforms(side: int) -> _Transforms:
    points = torch.tensor([0, 1, -1, 0.5, -2][: side + 1], dtype=torch.float64, device="cpu")  # these round well

    def powers(count: int) -> Tensor:
        """Evaluates a polynomial of `count` coefficients at the points, and at infinity."""
        infinity = torch.eye(count, dtype=torch.float64, device="cpu")[-1:]
        return torch.cat([torch.linalg.vander(points, N=count), infinity])

    along_one_axis = powers(3), powers(side + 2).inverse().T, powers(side).T
    of_filter, of_input, of_output = (torch.kron(one.contiguous(), one.contiguous()).float() for one in along_one_axis)
    return _Transforms(side, of_filter, of_input, of_output)


def _for_a_whole_map(tiling: _Transforms) -> _Transforms:
    """The border of a map's only tile is all zeros, so it is left out."""
    inner = tiling.input.unflatten(1, (tiling.side + 2, -1))[:, 1:-1, 1:-1]
    return replace(tiling, input=inner.flatten(1), border=0)


_TILINGS = _transforms(4), _transforms(3)
_WHOLE_MAPS = {(side, side): _for_a_whole_map(_transforms(side)) for side in (2, 3, 4)}


def _tiling(x: Tensor) -> _Transforms | None:
    """With the largest tiles that fit the map."""
    height, width = x.shape[2:]
    fitting = (tiling for tiling in _TILINGS if height % tiling.side == width % tiling.side == 0)
    return _WHOLE_MAPS.get((height, width)) or next(fitting, None)


def winograd_pays(x: Tensor, weight: Tensor) -> bool:
    """For a convolution of stride 1 and padding 1."""
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    wide = min(weight.shape[:2]) >= _LEAST_CHANNELS
    if weight.shape[2:] != (3, 3) or (tiling := _tiling(x)) is None:
        return False
    repays_the_filters = len(x) * _tiles_per_image(x, tiling) >= 128
    return in_fp32 and wide and repays_the_filters and torch.get_num_threads() <= _MOST_THREADS


def winograd_conv(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv2d(x, weight, padding=1)`, for a map of 2×2, or whose sides are multiples of 4 or of 3."""
    return _Winograd.apply(x, weight, _tiling(x))


class _Winograd(torch.autograd.Function):
    # Autograd would keep the transformed input, which is 2.25 times as large.

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, tiling: _Transforms) -> Tensor:
        filters = (tiling.filter @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, x.shape[1], len(weight))
        ctx.save_for_backward(x, weight, filters)
        ctx.tiling = tiling
        output = torch.empty(len(x), len(weight), *x.shape[2:], memory_format=torch.channels_last)
        for images, target in zip(_chunks(x, tiling), _chunks(output, tiling), strict=True):
            products = torch.bmm(_input_tiles(images, tiling), filters)
            _put_tiles(tiling.output @ products.flatten(1), target, tiling.side)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        """The forward pass's steps, transposed. Both gradients share the transformed tiles of the output's."""
        (x, weight, filters), tiling = ctx.saved_tensors, ctx.tiling
        if torch.is_grad_enabled():  # for second derivatives, which the tiles would lose
            exact = conv2d_input(x.shape, weight, gradient, padding=1)
            return exact, conv2d_weight(x, weight.shape, gradient, padding=1), None
        needs_input, needs_weight, _ = ctx.needs_input_grad
        of_input, of_filters = torch.empty_like(x, memory_format=torch.channels_last), torch.zeros_like(filters)
        for images, part, target in zip(*(_chunks(maps, tiling) for maps in (x, gradient, of_input)), strict=True):
            of_products = _transformed_tiles(part, tiling.side, tiling.side, tiling.output.T)
            if needs_weight:
                of_filters.baddbmm_(_input_tiles(images, tiling).mT, of_products)
            if needs_input:
                of_tiles = tiling.input.T @ torch.bmm(of_products, filters.mT).flatten(1)
                (_put_overlapping_tiles if tiling.border else _put_tiles)(of_tiles, target, tiling.side)
        of_weight = (tiling.filter.T @ of_filters.flatten(1)).view(3, 3, *filters.shape[1:]).permute(3, 2, 0, 1)
        return of_input if needs_input else None, of_weight if needs_weight else None, None


def _put_tiles(tiles: Tensor, target: Tensor, side: int) -> None:
    """Fills the channels-last maps of `target` with `tiles` of (pixels, tiles × channels)."""
    grid = _as_grid(target.permute(0, 2, 3, 1), side)
    grid.copy_(tiles.view(grid.shape))


def _put_overlapping_tiles(tiles: Tensor, target: Tensor, side: int) -> None:
    """Likewise for tiles with a border. Where they overlap they are summed."""
    count, channels, height, width = target.shape
    rows, columns = height // side, width // side
    tiles = tiles.view(side + 2, side + 2, count, rows, columns, channels)
    padded = tiles.new_zeros(count, height + side, width + side, channels)
    grid = _as_grid(padded, side)
    # A tile's last two rows lie in the grid's next cell, and so do its last two columns.
    for down, right in product((0, 1), repeat=2):
        piece = tiles[down * side : (down + 1) * side, right * side : (right + 1) * side]
        grid[: piece.shape[0], : piece.shape[1], :, down : down + rows, right : right + columns].add_(piece)
    target.permute(0, 2, 3, 1).copy_(padded[:, 1 : height + 1, 1 : width + 1])


def _as_grid(maps: Tensor, side: int) -> Tensor:
    """NHWC maps as (row in the tile, column in the tile, image, row of tiles, column of tiles, channel)."""
    return maps.unflatten(2, (-1, side)).unflatten(1, (-1, side)).permute(2, 4, 0, 1, 3, 5)


def _input_tiles(x: Tensor, tiling: _Transforms) -> Tensor:
    padded = F.pad(x, (1, 1, 1, 1)) if tiling.border else x
    return _transformed_tiles(padded, tiling.side + 2 * tiling.border, tiling.side, tiling.input)


def _transformed_tiles(x: Tensor, side: int, step: int, transform: Tensor) -> Tensor:
    """(products, tiles, channels), from a window of `side` at every `step`-th pixel."""
    windows = x.unfold(2, side, step).unfold(3, side, step).permute(4, 5, 0, 2, 3, 1)
    return (transform @ windows.reshape(side * side, -1)).view(len(transform), -1, x.shape[1])


def _chunks(x: Tensor, tiling: _Transforms) -> tuple[Tensor, ...]:
    return x.split(max(1, _TILES_PER_CHUNK // _tiles_per_image(x, tiling)))


def _tiles_per_image(x: Tensor, tiling: _Transforms) -> int:
    return x.shape[2] * x.shape[3] // tiling.side**2
