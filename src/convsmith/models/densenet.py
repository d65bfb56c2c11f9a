"""DenseNet and DenseNet-BC for CIFAR (Huang et al., CVPR 2017)."""

import math
from collections import OrderedDict
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from convsmith.core.registry import register_kind
from convsmith.layers.blocks import bare_conv, bn_relu, imagenet_stem
from convsmith.models.backbone import Backbone, BackboneConfig, BuildFor, Stage, units_per_stage


def _preactivated_conv(in_channels: int, out_channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict(act=bn_relu(in_channels), conv=bare_conv(in_channels, out_channels, kernel)))


class DenseLayer(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class DenseNet(Backbone):
    zero_linear_bias = True

    def __init__(self, count: int, growth: int, bottleneck: bool, compression: float, stem: int, small: bool) -> None:
        super().__init__()
        self.stem = nn.Sequential(OrderedDict(conv=bare_conv(3, stem, 3))) if small else imagenet_stem(stem)
        self.small = small
        channels = stem
        for index in range(3):
            self.stages.append(stage := Stage())
            if index:
                narrowed = max(1, math.floor(channels * compression))
                stage.append(nn.Sequential(_preactivated_conv(channels, narrowed, 1), nn.AvgPool2d(2)))
                channels = narrowed
            for _ in range(count):
                layers = [_preactivated_conv(channels, 4 * growth, 1)] if bottleneck else []
                stage.append(DenseLayer(*layers, _preactivated_conv(4 * growth if bottleneck else channels, growth, 3)))
                channels += growth
        self.tail = bn_relu(channels)
        self.out_channels = channels

    def map_size(self, image_size: int) -> int:
        return (image_size if self.small else math.ceil(image_size / 4)) // 4


@register_kind("model")
class DenseNetConfig(BackboneConfig):
    kind: Literal["densenet"]
    depth: Annotated[int, Field(ge=1, le=5000)]
    growth: PositiveInt
    bottleneck: bool
    compression: Annotated[float, Field(gt=0, le=1)] | None
    stem_width: PositiveInt | None

    def build(self, target: BuildFor) -> DenseNet:
        count = units_per_stage(self.depth, 2 if self.bottleneck else 1, 4, "these DenseNets")
        compression = self.compression or (0.5 if self.bottleneck else 1)
        stem = self.stem_width or (2 * self.growth if self.bottleneck else 16)
        return DenseNet(count, self.growth, self.bottleneck, compression, stem, target.small)

    def describe(self) -> str:
        return f"{self.name} ({'BC, ' if self.bottleneck else ''}depth {self.depth}, k {self.growth})"
