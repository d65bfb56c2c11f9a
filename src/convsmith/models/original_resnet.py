"""The original ResNets for CIFAR (He et al., CVPR 2016), and ResNet-18."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from convsmith.core.errors import UserError
from convsmith.core.registry import register_kind
from convsmith.layers.blocks import conv_bn, imagenet_stem
from convsmith.layers.shortcuts import widen
from convsmith.models.backbone import Backbone, BackboneConfig, BuildFor, ResidualUnit, Stage, units_per_stage


class OriginalUnit(ResidualUnit):
    def __init__(self, in_channels: int, width: int, stride: int, bottleneck: bool, projects: bool) -> None:
        super().__init__()
        self.stride = stride
        self.out_channels = 4 * width if bottleneck else width
        if bottleneck:
            layers = [conv_bn(in_channels, width, 1), conv_bn(width, width, 3, stride)]
        else:
            layers = [conv_bn(in_channels, width, 3, stride)]
        self.branch = nn.Sequential(*layers, conv_bn(width, self.out_channels, 1 if bottleneck else 3, relu=False))
        self.projection = None
        if projects and (stride > 1 or in_channels != self.out_channels):
            self.projection = conv_bn(in_channels, self.out_channels, 1, stride, relu=False)

    def last_parameters(self) -> list[Tensor]:
        return list(self.branch[-1].get_submodule("bn").parameters())

    def forward(self, x: Tensor) -> Tensor:
        if self.projection is None:  # the paper's option A: subsample, and pad with zeros
            shortcut = widen(x[:, :, :: self.stride, :: self.stride], self.out_channels)
        else:
            shortcut = self.projection(x)
        return shortcut.relu() if self.deleted else (shortcut + self.noise(self.branch(x))).relu_()


class OriginalResNet(Backbone):
    def __init__(self, widths: Sequence[int], count: int, small: bool, bottleneck: bool, projects: bool) -> None:
        super().__init__()
        self.stem = conv_bn(3, widths[0], 3) if small else imagenet_stem(widths[0])
        self.reduction = (1 if small else 4) << (len(widths) - 1)
        self.out_channels = widths[0]
        for index, width in enumerate(widths):
            self.stages.append(stage := Stage())
            for position in range(count):
                stride = 2 if index and not position else 1
                stage.append(unit := OriginalUnit(self.out_channels, width, stride, bottleneck, projects))
                self.out_channels = unit.out_channels

    def map_size(self, image_size: int) -> int:
        return math.ceil(image_size / self.reduction)


@register_kind("model")
class OriginalResNetConfig(BackboneConfig):
    kind: Literal["original_resnet"]
    depth: Annotated[int, Field(ge=1, le=5000)]
    widths: Annotated[list[PositiveInt], Field(min_length=1)]
    unit: Literal["basic", "bottleneck"]
    shortcut: Literal["zeros", "projection"]

    def build(self, target: BuildFor) -> OriginalResNet:
        if self.shortcut == "zeros" and self.widths != sorted(self.widths):
            raise UserError("model.widths can fall only with model.shortcut=projection.")
        bottleneck = self.unit == "bottleneck"
        count = units_per_stage(self.depth, 3 if bottleneck else 2, 2, f"{self.unit} units", len(self.widths))
        return OriginalResNet(self.widths, count, target.small, bottleneck, projects=self.shortcut == "projection")

    def describe(self) -> str:
        return f"{self.name} (depth {self.depth})"
