"""AlexNet and the VGG networks with BatchNorm, as in MatConvNet 1.0-beta23. Their tables are in conf/model."""

import math

from torch import nn

from convsmith.layers.blocks import HalvingPool, MaxPool, conv_bn
from convsmith.models.backbone import Backbone, Stage
from convsmith.models.configs import ConvRow, PlainNetConfig, PoolRow
from convsmith.models.spec import NetworkSpec


class PlainNet(Backbone):
    """Convolutions and pools; a stage ends at each pool. The table's last pool belongs to the head."""

    bn_eps = 1e-4

    def __init__(self, config: PlainNetConfig, spec: NetworkSpec) -> None:
        super().__init__()
        *body, last = config.layers
        assert isinstance(last, PoolRow)
        self.small, self.last_row = spec.small, last
        self.out_channels = 3
        self._windows: list[tuple[int, int, int]] = []  # each layer's kernel, stride and padding of both sides
        groups = math.lcm(*(row.groups for row in body if isinstance(row, ConvRow)))
        self.stages.append(stage := Stage())
        for row in body:
            if isinstance(row, PoolRow):
                stage.append(pool := self._pool(row))
                self._windows.append((pool.kernel, pool.stride, pool.extra))
                self.stages.append(stage := Stage())
                continue
            stride = 1 if spec.small else row.stride
            padding = row.conv // 2 if spec.small or row.padding is None else row.padding
            width = row.channels if config.width_multiplier == 1 else groups * config.scaled(row.channels / groups)
            for _ in range(row.repeat):
                stage.append(conv_bn(self.out_channels, width, row.conv, stride, padding, row.groups))
                self._windows.append((row.conv, stride, 2 * padding))
                self.out_channels = width

    def _pool(self, row: PoolRow) -> MaxPool:
        return HalvingPool() if self.small else MaxPool(row.pool, row.stride, row.extra)

    def last_pool(self) -> MaxPool:
        return self._pool(self.last_row)

    def map_size(self, image_size: int) -> int:
        size = image_size
        for kernel, stride, padding in self._windows:
            size = (size + padding - kernel) // stride + 1
            if size < 1:
                return 0
        return size

    def initialize(self, layer: nn.Module) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
