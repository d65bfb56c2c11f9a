"""What every backbone offers to heads, to the trainer and to the analyses."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from convsmith.core.messages import UserError
from convsmith.layers.blocks import HalvingPool, MaxPool
from convsmith.layers.foreign import create_layer, is_watched, require_shape
from convsmith.layers.norm import frozen_running_stats
from convsmith.layers.steerable import is_spatial, unconvertible
from convsmith.models.configs import BackboneConfig

Row = TypeVar("Row")


@dataclass(frozen=True)
class FeatureMap:
    """What a backbone hands to a head. The head applies `last_pool` or skips it."""

    channels: int
    size: int
    last_pool: MaxPool


@dataclass(frozen=True)
class Execution:
    """How a backbone computes. None of this changes its function, parameters or checkpoints."""

    pad_widths_to: int = 1
    fuse_shortcuts: bool = False
    recompute_activations: bool = False


class ResidualUnit(nn.Module):
    """A shortcut plus a branch."""

    branch: nn.Module

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.stride = in_channels, out_channels, stride
        self.branch_channels = out_channels
        self.noise: nn.Module = nn.Identity()  # ShakeDrop or stochastic depth, applied to the branch
        self.deleted = False  # the lesion study keeps the shortcut alone
        self.execution = Execution()

    def last_parameters(self) -> list[Tensor]:
        """Those of the branch's last layer. Multiplying them all by a factor multiplies the branch by it."""
        *_, last = self.branch.modules()
        return list(last.parameters())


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
    """The backward pass repeats `function` on the buffers that it first saw, and must not update them again."""
    return checkpoint(function, x, use_reentrant=False, context_fn=lambda: (nullcontext(), frozen_running_stats(owner)))


class Backbone(nn.Module):
    """A stem, then stages, then a tail; any of the three may be trivial."""

    body = "stages"  # the child whose convolutions `conv=` replaces
    bn_eps = 1e-5
    zero_linear_bias = False
    fan: Literal["fan_in", "fan_out"] = "fan_out"  # by which the starting filters are scaled
    out_channels: int

    def __init__(self) -> None:
        super().__init__()
        self.stem: nn.Module = nn.Identity()
        self.stages = nn.Sequential()
        self.tail: nn.Module = nn.Identity()
        self._chosen = Execution()
        self._has_stepped_aside = False
        self._in_place: list[nn.ReLU] = []  # those that stepping aside has changed

    def forward(self, x: Tensor) -> Tensor:
        self.step_aside_for_hooks()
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
            nn.init.kaiming_normal_(layer.weight, mode=self.fan, nonlinearity="relu")
        elif self.zero_linear_bias and isinstance(layer, nn.Linear) and layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def stage_modules(self) -> list[nn.Module]:
        return list(self.stages)

    def units(self) -> list[ResidualUnit]:
        return [layer for layer in self.modules() if isinstance(layer, ResidualUnit)]

    def steerable_layers(self) -> Iterator[tuple[str, nn.Module]]:
        """The convolutions that `conv=steerable` applies to: all larger than 1×1 outside the stem."""
        left_alone = unconvertible(self)
        for name, layer in self.get_submodule(self.body).named_modules(prefix=self.body):
            if is_spatial(layer) and name not in left_alone:
                yield name, layer

    def deletable_units(self) -> Sequence[Any]:
        """For the lesion study, which reads each one's `stride` and sets its `deleted`."""
        return self.units()

    def execute(self, execution: Execution) -> None:
        self._chosen = execution
        self._switch(stepped_aside=False)

    def step_aside_for_hooks(self) -> None:
        """The fast paths skip layers, pad their outputs or overwrite them. While a hook watches, they are off."""
        if self._chosen.fuse_shortcuts and not torch.compiler.is_compiling():
            watched = is_watched(self)
            if watched != self._has_stepped_aside:
                self._switch(watched)

    def _switch(self, stepped_aside: bool) -> None:
        self._has_stepped_aside = stepped_aside
        for relu in self._in_place:
            relu.inplace = True
        relus = (layer for layer in self.modules() if isinstance(layer, nn.ReLU))
        self._in_place = [relu for relu in relus if relu.inplace] if stepped_aside else []
        for relu in self._in_place:
            relu.inplace = False
        plain = Execution(recompute_activations=self._chosen.recompute_activations)
        self.apply_execution(plain if stepped_aside else self._chosen)

    def apply_execution(self, execution: Execution) -> None:
        for layer in self.modules():
            if isinstance(layer, Stage):
                layer.recompute = execution.recompute_activations
            elif isinstance(layer, ResidualUnit):
                layer.execution = execution


class ResidualNet(Backbone):
    """A stem, then stages of residual units. Each stage after the first begins by halving the map."""

    first_stage_halves = False

    def __init__(self, stem: nn.Module, stem_width: int, stem_stride: int) -> None:
        super().__init__()
        self.stem = stem
        self.stem_stride = stem_stride
        self.out_channels = stem_width

    def add_stages(self, stages: Sequence[Sequence[Row]], make_unit: Callable[[int, Row, int], ResidualUnit]) -> None:
        """Appends the units.

        Args:
            stages: For each stage, what describes each of its units, such as a width.
            make_unit: Takes the input's channels, that description and the stride.
        """
        for index, rows in enumerate(stages):
            self.stages.append(stage := Stage())
            for position, row in enumerate(rows):
                halves = position == 0 and (index > 0 or self.first_stage_halves)
                stage.append(unit := make_unit(self.out_channels, row, 2 if halves else 1))
                self.out_channels = unit.out_channels

    def map_size(self, image_size: int) -> int:
        halvings = len(self.stages) if self.first_stage_halves else len(self.stages) - 1
        return math.ceil(image_size / (self.stem_stride << halvings))

    def check_units(self, image_size: int, label: str) -> None:
        """Refuses a registered branch that gives the wrong shape. `label` names it."""
        side = math.ceil(image_size / self.stem_stride)
        for unit in self.units():
            given = unit.in_channels, side, side
            side = math.ceil(side / unit.stride)
            require_shape(unit.branch, given, (unit.branch_channels, side, side), f"{label} at stride {unit.stride}")


def registered_branch(config: BackboneConfig, in_channels: int, out_channels: int, stride: int) -> nn.Module | None:
    """The branch that `model.unit` names; None if the network is to build one of its own."""
    unit = config.registered_unit
    return create_layer(unit, in_channels, out_channels, stride) if unit else None


def units_per_stage(depth: int, layers_per_unit: int, other_layers: int, what: str, stages: int = 3) -> int:
    """For equally long stages. `other_layers` lie outside the units, and `what` names the network in the error."""
    step = stages * layers_per_unit
    count, rest = divmod(depth - other_layers, step)
    if count >= 1 and not rest:
        return count
    nearest = " or ".join(str(other_layers + step * n) for n in (max(count, 1), max(count, 1) + 1))
    raise UserError(f"model.depth={depth} does not fit: {what} need a depth of {step}n+{other_layers}. Use {nearest}.")
