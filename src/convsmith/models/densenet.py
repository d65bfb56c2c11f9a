"""DenseNet and DenseNet-BC for CIFAR (Huang et al., CVPR 2017)."""

import math
from collections import OrderedDict
from itertools import islice, pairwise

import torch
from torch import Tensor, nn

from convsmith.layers.blocks import bare_conv, bare_stem, bn_relu
from convsmith.models.backbone import Backbone, Stage, units_per_stage
from convsmith.models.configs import DenseNetConfig
from convsmith.models.spec import NetworkSpec


def _preactivated_conv(in_channels: int, out_channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict(act=bn_relu(in_channels), conv=bare_conv(in_channels, out_channels, kernel)))


class DenseLayer(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class DenseNet(Backbone):
    zero_linear_bias = True

    def __init__(self, config: DenseNetConfig, spec: NetworkSpec) -> None:
        super().__init__()
        bottleneck = config.bottleneck
        count = units_per_stage(config.depth, 2 if bottleneck else 1, 4, "these DenseNets")
        compression = config.compression or (0.5 if bottleneck else 1)
        channels = config.scaled(config.stem_width or (2 * config.growth if bottleneck else 16))
        inner = config.scaled(4 * config.growth)
        self.small = spec.small
        self.stem = bare_stem(channels, spec.small)
        # A scaled growth rate is seldom whole. Rounding its running total lets the layers average it.
        totals = [0, *(config.scaled(config.growth * number) for number in range(1, 3 * count + 1))]
        growths = (max(1, after - before) for before, after in pairwise(totals))
        for index in range(3):
            self.stages.append(stage := Stage())
            if index:
                narrowed = max(1, math.floor(channels * compression))
                stage.append(nn.Sequential(_preactivated_conv(channels, narrowed, 1), nn.AvgPool2d(2)))
                channels = narrowed
            for growth in islice(growths, count):
                layers = [_preactivated_conv(channels, inner, 1)] if bottleneck else []
                stage.append(DenseLayer(*layers, _preactivated_conv(inner if bottleneck else channels, growth, 3)))
                channels += growth
        self.tail = bn_relu(channels)
        self.out_channels = channels

    def map_size(self, image_size: int) -> int:
        return (image_size if self.small else math.ceil(image_size / 4)) // 4
