"""PyramidNets (Han, Kim and Kim, CVPR 2017) and their baseline, the pre-activation ResNet."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from convsmith.core.errors import UserError
from convsmith.core.registry import OUR_UNITS, REGISTRY, register_kind
from convsmith.layers.blocks import bare_conv, bn_relu, conv_bn, imagenet_stem
from convsmith.layers.foreign import as_foreign, is_foreign, require_shape
from convsmith.layers.padded import run_padded
from convsmith.layers.shortcuts import Shortcut, ShortcutKind, add_leading, add_widened, widen
from convsmith.models.backbone import (
    LARGEST_SMALL_IMAGE,
    Backbone,
    BackboneConfig,
    BuildFor,
    Execution,
    ResidualUnit,
    Stage,
    units_per_stage,
)
from convsmith.models.preact_resnet import PreActResNet

Unit = Literal["basic", "bottleneck"]
Growth = Literal["additive", "multiplicative", "stagewise"]

LARGE_DEPTHS: dict[int, tuple[Unit, tuple[int, ...]]] = {
    18: ("basic", (2, 2, 2, 2)),
    34: ("basic", (3, 4, 6, 3)),
    50: ("bottleneck", (3, 4, 6, 3)),
    101: ("bottleneck", (3, 4, 23, 3)),
    152: ("bottleneck", (3, 8, 36, 3)),
    200: ("bottleneck", (3, 24, 36, 3)),
}


def layout(depth: int, unit: str | None, small: bool) -> tuple[str, tuple[int, ...]]:
    """The unit type and the units per stage. With no `unit`, small networks are basic; large ones follow the depth.

    A registered unit counts as two layers in a small network, and goes with any depth of a large one.
    """
    if small:
        unit = unit or "basic"
        return unit, (units_per_stage(depth, 3 if unit == "bottleneck" else 2, 2, f"{unit} units"),) * 3
    depths = [key for key, (kind, _) in LARGE_DEPTHS.items() if unit == kind or unit not in OUR_UNITS]
    if depth not in depths:
        raise UserError(
            f"model.depth={depth} does not fit{f' {unit} units on' if unit else ''} images larger than "
            f"{LARGEST_SMALL_IMAGE} pixels. Use one of {', '.join(map(str, depths))}."
        )
    return unit or LARGE_DEPTHS[depth][0], LARGE_DEPTHS[depth][1]


def unit_widths(growth: Growth, alpha: float, stem: int, counts: Sequence[int]) -> list[list[int]]:
    """Each unit's width, stage by stage."""
    total = sum(counts)

    def width(stage: int, j: int) -> int:
        if growth == "stagewise":
            return stem << stage
        if growth == "additive":  # in exact arithmetic, so that a half always rounds up
            return math.floor(stem + Fraction(str(alpha)) * j / total + Fraction(1, 2))
        return math.floor(stem * alpha ** (j / total) + 0.5)

    return [[width(s, sum(counts[:s]) + i + 1) for i in range(count)] for s, count in enumerate(counts)]


def pyramid_branch(
    in_channels: int, width: int, stride: int, unit: str, first_relu: bool, final_bn: bool
) -> nn.Sequential:
    convs = [(width, 3, stride), (width, 3, 1)]
    if unit == "bottleneck":
        convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = in_channels
    for n, (out_channels, kernel, step) in enumerate(convs, 1):
        layers[f"bn{n}"] = nn.BatchNorm2d(channels)
        if first_relu or n > 1:
            layers[f"relu{n}"] = nn.ReLU(inplace=True)
        layers[f"conv{n}"] = bare_conv(channels, out_channels, kernel, step)
        channels = out_channels
    if final_bn:
        layers[f"bn{len(convs) + 1}"] = nn.BatchNorm2d(channels)
    return nn.Sequential(layers)


class PyramidUnit(ResidualUnit):
    def __init__(self, branch: Any, in_channels: int, out_channels: int, stride: int, shortcut: ShortcutKind) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.stride = in_channels, out_channels, stride
        self.branch = branch
        self.shortcut = Shortcut(shortcut, in_channels, out_channels, stride)

    def last_parameters(self) -> list[Tensor]:
        return super().last_parameters() if is_foreign(self.branch) else list(self.branch[-1].parameters())

    def forward(self, x: Tensor) -> Tensor:
        multiple = self.execution.pad_widths_to
        if self.deleted:
            return widen(self.shortcut(x), self.out_channels + -self.out_channels % multiple)
        if multiple == 1:
            branch = self.branch(x)
        else:
            branch = x
            for layer in self.branch:
                branch = run_padded(layer, branch, multiple)
        fuse = self.execution.fuse_shortcuts and not torch.compiler.is_compiling()
        return (add_leading if fuse else add_widened)(self.noise(branch), self.shortcut(x))


class PyramidNet(Backbone):
    first_stage_halves = False

    def __init__(
        self,
        widths: Sequence[Sequence[int]],
        small: bool,
        branch: Callable[[int, int, int], nn.Module],
        expansion: int,
        shortcut: ShortcutKind,
    ) -> None:
        """`branch` takes the input's channels, the width and the stride, and gives `expansion` times the width."""
        super().__init__()
        self.stem, channels, self.stem_stride = self.build_stem(small)
        self.shortcut_kind = shortcut
        for index, stage_widths in enumerate(widths):
            self.stages.append(stage := Stage())
            for position, width in enumerate(stage_widths):
                stride = 2 if (index or self.first_stage_halves) and not position else 1
                stage.append(
                    PyramidUnit(branch(channels, width, stride), channels, expansion * width, stride, shortcut)
                )
                channels = expansion * width
        self.tail = bn_relu(channels)
        self.out_channels = channels
        self.reduction = self.stem_stride * math.prod(unit.stride for unit in self.units())

    def build_stem(self, small: bool) -> tuple[nn.Module, int, int]:
        """With its channels and its stride."""
        return (conv_bn(3, 16, 3, relu=False), 16, 1) if small else (imagenet_stem(), 64, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stages(self.stem(x))
        if x.shape[1] > self.out_channels:  # the widths were padded
            x = x[:, : self.out_channels].contiguous(memory_format=torch.channels_last)
        return self.tail(x)

    def map_size(self, image_size: int) -> int:
        return math.ceil(image_size / self.reduction)

    def check_plugins(self, image_size: int) -> None:
        size = math.ceil(image_size / self.stem_stride)
        for unit in self.units():
            assert isinstance(unit, PyramidUnit)
            before, size = size, math.ceil(size / unit.stride)
            if is_foreign(unit.branch):
                label = f"The unit {type(unit.branch).__name__}, with stride {unit.stride},"
                require_shape(unit.branch, (unit.in_channels, before, before), (unit.out_channels, size, size), label)

    def execute(self, execution: Execution) -> None:
        # Projections and synchronised BatchNorm have no padded form.
        if self.shortcut_kind != "identity_zeros" or not isinstance(self.tail.bn, nn.BatchNorm2d):
            execution = Execution(1, execution.fuse_shortcuts, execution.recompute_activations)
        super().execute(execution)


@register_kind("model")
class PyramidNetConfig(BackboneConfig):
    model_config = ConfigDict(extra="allow")  # for the keys of a registered unit

    kind: Literal["pyramidnet"]
    depth: Annotated[int, Field(ge=1, le=5000)]
    unit: str | None
    growth: Growth
    alpha: Annotated[NonNegativeFloat, Field(le=100_000)] | None
    parameters: PositiveFloat | None
    first_relu: bool
    final_bn: bool
    shortcut: ShortcutKind | Literal["preactivated"]

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in self.model_extra or () if self.is_own else ():
            raise UserError(f"model.{key} is not a setting: check its spelling.")
        if self.shortcut == "preactivated" and not (self.is_own and self.growth == "stagewise"):
            raise UserError("model.shortcut=preactivated is for model=preact_resnet with basic or bottleneck units.")
        if self.shortcut == "preactivated" and (self.final_bn or not self.first_relu):
            raise UserError("To change model.first_relu or model.final_bn, add model.shortcut=identity_zeros.")
        return self

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if self.growth == "stagewise":
            if self.alpha is not None or self.parameters is not None:
                raise UserError(
                    "model.growth=stagewise has fixed widths: set model.alpha and model.parameters to null."
                )
        elif self.alpha is None or self.alpha < self.least_alpha:
            raise UserError(f"model.growth={self.growth} needs a model.alpha of at least {self.least_alpha}.")
        return self

    @property
    def least_alpha(self) -> int:
        return 1 if self.growth == "multiplicative" else 0

    @property
    def is_own(self) -> bool:
        return self.unit is None or self.unit in OUR_UNITS

    def unit_options(self) -> dict[str, Any]:
        part = REGISTRY.find("unit", str(self.unit))
        for key in part.defaults.keys() & type(self).model_fields.keys():
            raise UserError(f"The key {key} of the unit {self.unit} is taken by the PyramidNet. Rename it.")
        return part.options(self.model_extra or {})

    def plan(self, small: bool) -> tuple[int, str, tuple[int, ...]]:
        """The stem's width, the kind of unit, and the units per stage."""
        return 16 if small else 64, *layout(self.depth, self.unit, small)

    def build(self, target: BuildFor) -> Backbone:
        small = target.small
        stem, unit, counts = self.plan(small)
        widths = unit_widths(self.growth, self.alpha or 0, stem, counts)
        if self.shortcut == "preactivated":
            return PreActResNet(widths, small, bottleneck=unit == "bottleneck")
        return PyramidNet(widths, small, partial(self.branch, unit), 4 if unit == "bottleneck" else 1, self.shortcut)

    def branch(self, unit: str, in_channels: int, width: int, stride: int) -> nn.Module:
        if self.is_own:
            return pyramid_branch(in_channels, width, stride, unit, self.first_relu, self.final_bn)
        module = REGISTRY.find("unit", unit).factory(in_channels, width, stride, **self.unit_options())
        return as_foreign(module, f"model.unit={unit}")

    def describe(self) -> str:
        growth = "" if self.alpha is None else f", {self.growth} α {self.alpha:g}"
        return f"{self.name} (depth {self.depth}{growth}{'' if self.is_own else f', {self.unit} units'})"
