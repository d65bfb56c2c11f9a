"""Running layers on widths that are rounded up to suit vector units and tensor cores.

The true parameters are padded with zeros for every pass, so the extra channels are exactly zero and learn nothing.
Stored dead channels would not do: a later, wider unit brings them to life and sends them gradient.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.layers.repacking import Repacking, copies_of
from convsmith.layers.steerable import SteerableConv2d
from convsmith.layers.winograd import winograd_conv, winograd_pays

Shapes = dict[str, tuple[int, ...]]  # of a layer's padded tensors, by name
Padded = dict[nn.Module, dict[str, Tensor]]  # likewise, the tensors of each layer
_STATISTICS = ("running_mean", "running_var")


def padded_width(channels: int, multiple: int) -> int:
    return channels + -channels % multiple


def padded_shapes(layer: nn.Module, channels: int, multiple: int) -> Shapes:
    """For an input of `channels`. Empty if the layer needs no padding."""
    if isinstance(layer, nn.Conv2d | SteerableConv2d):
        sides = padded_width(layer.out_channels, multiple), channels
        return {"weight": (*sides, *layer.kernel_size)} if sides != (layer.out_channels, layer.in_channels) else {}
    if isinstance(layer, nn.BatchNorm2d) and channels > layer.num_features:
        return dict.fromkeys(("weight", "bias", *_STATISTICS), (channels,))
    return {}


def run_padded(layer: nn.Module, x: Tensor, multiple: int, ready: Padded) -> Tensor:
    """Applies `layer` to a map whose surplus channels are zero, and returns such a map.

    Its padded tensors are `ready`, unless a compiler fuses the padding, or the pass is one that is repeated.
    """
    tensors = ready.get(layer, {}) if ready else {}  # a compiler must not look the layer up
    pads_itself = not tensors
    if pads_itself:
        shapes = padded_shapes(layer, x.shape[1], multiple)
        tensors = {name: _pad(getattr(layer, name), shape) for name, shape in shapes.items()}
    if isinstance(layer, nn.Conv2d | SteerableConv2d):
        weight = tensors["weight"] if tensors else layer.weight
        if layer.stride == (1, 1) and winograd_pays(x, weight):
            return winograd_conv(x, weight)
        return F.conv2d(x, weight, None, layer.stride, layer.padding)
    if not tensors:
        return layer(x)
    bn: Any = layer
    momentum = 1 / (int(bn.num_batches_tracked) + 1) if bn.momentum is None else bn.momentum
    out = F.batch_norm(x, training=bn.training, momentum=momentum, eps=bn.eps, **tensors)
    if bn.training and pads_itself:
        with torch.no_grad():
            for name in _STATISTICS:
                getattr(bn, name).copy_(tensors[name][: bn.num_features])
            bn.num_batches_tracked += 1
    return out


def _pad(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return F.pad(
        tensor,
        [extra for have, want in zip(tensor.shape[::-1], shape[::-1], strict=True) for extra in (0, want - have)],
    )


class PaddingPlan:
    """Pads the tensors of many layers together, in a fixed number of operations.

    Args:
        branches: Each sequence of layers, with the channels of the map that it gets.
        multiple: That every convolution's output is rounded up to.
    """

    def __init__(self, branches: Iterable[tuple[Iterable[nn.Module], int]], multiple: int) -> None:
        shapes: dict[tuple[nn.Module, str], tuple[int, ...]] = {}
        for layers, channels in branches:
            for layer in layers:
                shapes |= {(layer, name): shape for name, shape in padded_shapes(layer, channels, multiple).items()}
                if isinstance(layer, nn.Conv2d | SteerableConv2d):
                    channels = padded_width(layer.out_channels, multiple)
        self.weights = _Padding({key: shape for key, shape in shapes.items() if key[1] not in _STATISTICS})
        self.statistics = _Padding({key: shape for key, shape in shapes.items() if key[1] in _STATISTICS})
        self.norms: list[Any] = list(dict.fromkeys(layer for layer, _ in self.statistics.shapes))

    @contextmanager
    def filling(self, ready: Padded) -> Iterator[None]:
        """Inside the block, `ready` has every layer's padded tensors. Then BatchNorm's new statistics are stored."""
        true_weights, true_statistics = self.weights.true_tensors(), self.statistics.true_tensors()
        weights = _PadWeights.apply(self.weights, *true_weights) if true_weights else ()
        statistics = self.statistics.pad(true_statistics) if true_statistics else []
        keys = *self.weights.shapes, *self.statistics.shapes
        for (layer, name), tensor in zip(keys, (*weights, *statistics), strict=True):
            ready.setdefault(layer, {})[name] = tensor
        try:
            yield
        finally:
            ready.clear()
        if counts := [norm.num_batches_tracked for norm in self.norms if norm.training]:
            torch._foreach_copy_(true_statistics, self.statistics.repacking(true_statistics).unpad(statistics))
            torch._foreach_add_(counts, 1)


class _Padding:
    """Some layers' tensors, each under its layer and its name, and the shapes that they are padded to."""

    def __init__(self, shapes: Mapping[tuple[nn.Module, str], tuple[int, ...]]) -> None:
        self.shapes = shapes
        self._repackings: dict[object, Repacking] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_repackings": {}}

    def true_tensors(self) -> list[Tensor]:
        return [getattr(layer, name) for layer, name in self.shapes]

    def pad(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """New tensors, since the backward pass needs them after another forward pass may have begun."""
        return copies_of(self.repacking(tensors).pad(tensors))

    def repacking(self, tensors: Sequence[Tensor]) -> Repacking:
        """Made for the first pass, and again if the network has moved."""
        place = tensors[0].device, tensors[0].dtype
        if place not in self._repackings:
            formats = (
                torch.channels_last if len(shape) == 4 else torch.contiguous_format for shape in self.shapes.values()
            )
            padded = [
                torch.empty(shape, device="meta", memory_format=layout)
                for shape, layout in zip(self.shapes.values(), formats, strict=True)
            ]

            def corners(places: list[Tensor]) -> list[Tensor]:
                return [all_of[tuple(map(slice, true.shape))] for all_of, true in zip(places, tensors, strict=True)]

            self._repackings = {place: Repacking(tensors, padded, corners)}
        return self._repackings[place]


class _PadWeights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, padding: _Padding, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.repacking, padded = padding.repacking(weights), padding.pad(weights)
        ctx.shapes = [weight.shape for weight in weights]
        frozen = [tensor for tensor, needed in zip(padded, ctx.needs_input_grad[1:], strict=True) if not needed]
        ctx.mark_non_differentiable(*frozen)
        ctx.set_materialize_grads(False)
        return tuple(padded)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        """A layer that is frozen or did not run gets no gradient."""
        if torch.is_grad_enabled():  # for second derivatives, which the buffers would lose
            pairs = zip(gradients, ctx.shapes, strict=True)
            return None, *(None if whole is None else whole[tuple(map(slice, shape))] for whole, shape in pairs)
        present = [stale if new is None else new for new, stale in zip(gradients, ctx.repacking.padded, strict=True)]
        found = copies_of(ctx.repacking.unpad(present))
        return None, *(None if whole is None else true for whole, true in zip(gradients, found, strict=True))
