"""PyramidNets (Han, Kim and Kim, CVPR 2017) and their baseline, the pre-activation ResNet."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from convsmith.core.errors import UserError
from convsmith.layers.blocks import conv_bn, imagenet_stem
from convsmith.layers.padded import run_padded
from convsmith.layers.shortcuts import Shortcut, ShortcutKind, add_leading, add_widened, widen
from convsmith.models.backbone import LARGEST_SMALL_IMAGE, Backbone, BackboneConfig, Execution, ResidualUnit, Stage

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


def layout(depth: int, unit: Unit | None, small: bool) -> tuple[Unit, tuple[int, ...]]:
    """The unit type and the units per stage. With no `unit`, small networks are basic; large ones follow the depth."""
    if small:
        unit = unit or "basic"
        step = 6 if unit == "basic" else 9
        count, rest = divmod(depth - 2, step)
        if count >= 1 and not rest:
            return unit, (count,) * 3
        nearest = " or ".join(str(2 + step * n) for n in (max(count, 1), max(count, 1) + 1))
        raise UserError(f"model.depth={depth} does not fit: {unit} units need a depth of {step}n+2. Use {nearest}.")
    depths = [key for key, (kind, _) in LARGE_DEPTHS.items() if unit in (None, kind)]
    if depth not in depths:
        raise UserError(
            f"model.depth={depth} does not fit{f' {unit} units on' if unit else ''} images larger than "
            f"{LARGEST_SMALL_IMAGE} pixels. Use one of {', '.join(map(str, depths))}."
        )
    return LARGE_DEPTHS[depth]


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


class PyramidUnit(ResidualUnit):
    def __init__(
        self,
        in_channels: int,
        width: int,
        stride: int,
        unit: Unit,
        first_relu: bool,
        final_bn: bool,
        shortcut: ShortcutKind,
    ) -> None:
        super().__init__()
        convs = [(width, 3, stride), (width, 3, 1)]
        if unit == "bottleneck":
            convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.stride, self.out_channels = stride, convs[-1][0]

        layers: OrderedDict[str, nn.Module] = OrderedDict()
        channels = in_channels
        for n, (out_channels, kernel, step) in enumerate(convs, 1):
            layers[f"bn{n}"] = nn.BatchNorm2d(channels)
            if first_relu or n > 1:
                layers[f"relu{n}"] = nn.ReLU(inplace=True)
            layers[f"conv{n}"] = nn.Conv2d(channels, out_channels, kernel, step, kernel // 2, bias=False)
            channels = out_channels
        if final_bn:
            layers[f"bn{len(convs) + 1}"] = nn.BatchNorm2d(channels)
        self.branch = nn.Sequential(layers)
        self.shortcut = Shortcut(shortcut, in_channels, channels, stride)

    def last_parameters(self) -> list[Tensor]:
        return list(self.branch[-1].parameters())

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
    def __init__(
        self,
        widths: Sequence[Sequence[int]],
        small: bool,
        unit: Unit,
        first_relu: bool,
        final_bn: bool,
        shortcut: ShortcutKind,
    ) -> None:
        super().__init__()
        self.stem = conv_bn(3, 16, 3, relu=False) if small else imagenet_stem()
        self.reduction = (1 if small else 4) << (len(widths) - 1)
        self.shortcut_kind = shortcut
        channels = 16 if small else 64
        for index, stage_widths in enumerate(widths):
            self.stages.append(stage := Stage())
            for position, width in enumerate(stage_widths):
                stride = 2 if index and not position else 1
                stage.append(layer := PyramidUnit(channels, width, stride, unit, first_relu, final_bn, shortcut))
                channels = layer.out_channels
        self.tail = nn.Sequential(OrderedDict(bn=nn.BatchNorm2d(channels), relu=nn.ReLU(inplace=True)))
        self.out_channels = channels

    def forward(self, x: Tensor) -> Tensor:
        x = self.stages(self.stem(x))
        if x.shape[1] > self.out_channels:  # the widths were padded
            x = x[:, : self.out_channels].contiguous(memory_format=torch.channels_last)
        return self.tail(x)

    def map_size(self, image_size: int) -> int:
        return math.ceil(image_size / self.reduction)

    def execute(self, execution: Execution) -> None:
        # Projections and synchronised BatchNorm have no padded form.
        if self.shortcut_kind != "identity_zeros" or not isinstance(self.tail.bn, nn.BatchNorm2d):
            execution = Execution(1, execution.fuse_shortcuts, execution.recompute_activations)
        super().execute(execution)


class PyramidNetConfig(BackboneConfig):
    kind: Literal["pyramidnet"]
    depth: Annotated[int, Field(ge=1, le=5000)]
    unit: Unit | None
    growth: Growth
    alpha: Annotated[NonNegativeFloat, Field(le=100_000)] | None
    parameters: PositiveFloat | None
    first_relu: bool
    final_bn: bool
    shortcut: ShortcutKind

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

    def build(self, small: bool) -> PyramidNet:
        unit, counts = layout(self.depth, self.unit, small)
        widths = unit_widths(self.growth, self.alpha or 0, 16 if small else 64, counts)
        return PyramidNet(widths, small, unit, self.first_relu, self.final_bn, self.shortcut)

    def describe(self) -> str:
        growth = "" if self.alpha is None else f", {self.growth} α {self.alpha:g}"
        return f"{self.name} (depth {self.depth}{growth})"
