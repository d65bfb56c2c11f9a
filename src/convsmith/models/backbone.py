"""What every backbone offers to heads, to the trainer and to the analyses."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from convsmith.core.errors import UserError
from convsmith.core.schema import Schema
from convsmith.layers.blocks import HalvingPool, MaxPool
from convsmith.layers.convert import is_spatial, unconvertible
from convsmith.layers.norm import frozen_running_stats
from convsmith.models.heads import FeatureMap

LARGEST_SMALL_IMAGE = 64


@dataclass(frozen=True)
class Execution:
    """How a backbone computes. None of this changes its function, parameters or checkpoints."""

    pad_widths_to: int = 1
    fuse_shortcuts: bool = False
    recompute_activations: bool = False


class Deletable(Protocol):
    """What the lesion study needs of a unit."""

    stride: int
    deleted: bool


class ResidualUnit(nn.Module):
    """A shortcut plus a branch."""

    stride: int
    out_channels: int

    def __init__(self) -> None:
        super().__init__()
        self.noise: nn.Module = nn.Identity()  # ShakeDrop or stochastic depth, applied to the branch
        self.deleted = False  # the lesion study keeps the shortcut alone
        self.execution = Execution()

    def last_parameters(self) -> list[Tensor]:
        """Those that scale the branch, when they are scaled together."""
        raise UserError("This network keeps the scale of its branches only with the recipe.shakedrop that it had.")


class Stage(nn.Sequential):
    recompute = False

    def forward(self, x: Tensor) -> Tensor:
        if not (self.recompute and self.training and torch.is_grad_enabled()):
            return super().forward(x)
        if torch.compiler.is_compiling():  # the compiler updates BatchNorm once by itself, and cannot nest
            for layer in self:
                x = checkpoint(layer, x, use_reentrant=False)
            return x
        # Only each segment's input is kept. Going back, a segment rebuilds its layers' inputs, and each layer the rest.
        layers, length = list(self), math.isqrt(len(self))
        for start in range(0, len(layers), length):
            segment = nn.ModuleList(layers[start : start + length])
            x = _recomputed(partial(_layer_by_layer, segment) if len(segment) > 1 else segment[0], segment, x)
        return x


def _layer_by_layer(layers: nn.ModuleList, x: Tensor) -> Tensor:
    for layer in layers:
        x = _recomputed(layer, layer, x)
    return x


def _recomputed(function: Callable[[Tensor], Tensor], owner: nn.Module, x: Tensor) -> Tensor:
    return checkpoint(function, x, use_reentrant=False, context_fn=partial(_pass_contexts, owner))


def _pass_contexts(layer: nn.Module) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """BatchNorm counts the first pass and not its repetition."""
    return nullcontext(), frozen_running_stats(layer)


class Backbone(nn.Module):
    """A stem, then stages, then a tail; any of the three may be trivial."""

    bn_eps = 1e-5
    zero_linear_bias = False
    out_channels: int

    def __init__(self) -> None:
        super().__init__()
        self.stem: nn.Module = nn.Identity()
        self.stages = nn.Sequential()
        self.tail: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.tail(self.stages(self.stem(x)))

    def map_size(self, image_size: int) -> int:
        """The side of the last map; 0 if the image is too small."""
        raise NotImplementedError

    def last_pool(self) -> MaxPool:
        return HalvingPool()

    def features(self, image_size: int) -> FeatureMap:
        return FeatureMap(self.out_channels, self.map_size(image_size), self.last_pool())

    def initialize(self, layer: nn.Module) -> None:
        """Draw one layer's starting weights. It is applied to the head's layers too."""
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        elif self.zero_linear_bias and isinstance(layer, nn.Linear) and layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def stage_modules(self) -> list[nn.Module]:
        return list(self.stages)

    def units(self) -> list[ResidualUnit]:
        return [layer for layer in self.modules() if isinstance(layer, ResidualUnit)]

    def steerable_layers(self) -> Iterator[tuple[str, nn.Module]]:
        """The convolutions that `conv=steerable` applies to: all larger than 1×1 outside the stem."""
        left_alone = unconvertible(self.stages)
        for name, layer in self.stages.named_modules():
            if is_spatial(layer) and name not in left_alone:
                yield f"stages.{name}", layer

    def check_plugins(self, image_size: int) -> None:
        """Refuse a registered unit that gives the wrong shape."""

    def deletable_units(self) -> Sequence[Deletable]:
        return self.units()

    def execute(self, execution: Execution) -> None:
        for layer in self.modules():
            if isinstance(layer, Stage):
                layer.recompute = execution.recompute_activations
            elif isinstance(layer, ResidualUnit):
                layer.execution = execution


@dataclass(frozen=True)
class BuildFor:
    small: bool  # the form
    image_size: int
    num_classes: int | None  # given where the model is to end in a head of its own


class BackboneConfig(Schema):
    name: str
    kind: str
    input_size: PositiveInt  # the default of data.image_size for large images
    recipes: dict[str, str]  # the default recipe by data set, or for any `other`, in place of the data set's own
    form: Literal["small", "large"] | None = None  # composing fills it in from the image size

    @property
    def is_own(self) -> bool:
        """Whether all of it is our code, which runs on the meta device and on the fast paths."""
        return True

    def build(self, target: BuildFor) -> Backbone:
        raise NotImplementedError

    def describe(self) -> str:
        return self.name


def units_per_stage(depth: int, layers_per_unit: int, other_layers: int, what: str, stages: int = 3) -> int:
    """For the networks whose stages are equally long."""
    step = stages * layers_per_unit
    count, rest = divmod(depth - other_layers, step)
    if count >= 1 and not rest:
        return count
    nearest = " or ".join(str(other_layers + step * n) for n in (max(count, 1), max(count, 1) + 1))
    raise UserError(f"model.depth={depth} does not fit: {what} need a depth of {step}n+{other_layers}. Use {nearest}.")
