"""ResNet-50 and the variants of Tables G to L in Kobayashi's supplement (CVPR 2018)."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn

from convsmith.core.errors import UserError
from convsmith.core.registry import register_kind
from convsmith.core.schema import Schema
from convsmith.layers.blocks import conv_bn, imagenet_stem
from convsmith.layers.shortcuts import widen
from convsmith.models.backbone import Backbone, BackboneConfig, BuildFor, ResidualUnit, Stage


class StageRow(Schema):
    """A stage's units. Each has one 1×1, k×k, 1×1 path per entry of `paths`: (k, share of the stage's width)."""

    units: PositiveInt
    width: PositiveInt
    paths: Annotated[list[Annotated[tuple[PositiveInt, PositiveFloat], Field(strict=False)]], Field(min_length=1)]

    @field_validator("paths")
    @classmethod
    def _check_kernels(cls, paths: list[tuple[int, float]]) -> list[tuple[int, float]]:
        if any(kernel % 2 == 0 for kernel, _ in paths):
            raise UserError(f"model.stages: a path's kernel size must be odd, not {paths}.")
        return paths


class ResNetUnit(ResidualUnit):
    def __init__(self, in_channels: int, row: StageRow, stride: int, concatenate: bool) -> None:
        super().__init__()
        out_channels = 4 * row.width
        self.stride, self.concatenate = stride, concatenate
        self.out_channels = out_channels * (1 + len(row.paths) if concatenate else 1)
        self.paths = nn.ModuleList()
        for kernel, share in row.paths:
            width = math.ceil(row.width * share)
            # As in torchvision and the supplement's tables, the stride sits in the k×k convolution.
            layers = conv_bn(in_channels, width, 1), conv_bn(width, width, kernel, stride)
            self.paths.append(nn.Sequential(*layers, conv_bn(width, out_channels, 1, relu=False)))
        projects = stride > 1 or in_channels != out_channels
        self.shortcut = conv_bn(in_channels, out_channels, 1, stride, relu=False) if projects else nn.Identity()

    def last_parameters(self) -> list[Tensor]:
        return [parameter for path in self.paths for parameter in path.get_submodule("2.bn").parameters()]

    def forward(self, x: Tensor) -> Tensor:
        if self.deleted:
            return widen(self.shortcut(x), self.out_channels).relu()
        first, *others = (path(x) for path in self.paths)
        if self.concatenate:
            branch = torch.cat([first, *others], 1) if others else first
            return torch.cat([self.shortcut(x), self.noise(branch)], 1).relu_()
        branch, shortcut = self.noise(sum(others, first)), self.shortcut(x)
        return (branch.add_(shortcut) if self.execution.fuse_shortcuts else branch + shortcut).relu_()


class ResNet(Backbone):
    def __init__(self, rows: Sequence[StageRow], concatenate_last: bool, small: bool) -> None:
        super().__init__()
        self.stem = conv_bn(3, 64, 3) if small else imagenet_stem()
        self.reduction = (1 if small else 4) << (len(rows) - 1)
        self.out_channels = 64
        for index, row in enumerate(rows):
            self.stages.append(stage := Stage())
            for position in range(row.units):
                last = index == len(rows) - 1 and position == row.units - 1
                stride = 2 if index and not position else 1
                stage.append(unit := ResNetUnit(self.out_channels, row, stride, concatenate_last and last))
                self.out_channels = unit.out_channels

    def map_size(self, image_size: int) -> int:
        return math.ceil(image_size / self.reduction)


@register_kind("model")
class ResNetConfig(BackboneConfig):
    kind: Literal["resnet"]
    stages: Annotated[list[StageRow], Field(min_length=1)]
    concatenate_last: bool

    def build(self, target: BuildFor) -> ResNet:
        return ResNet(self.stages, self.concatenate_last, target.small)
