"""AlexNet and the VGG networks with BatchNorm, as in MatConvNet 1.0-beta23. Their tables are in conf/model."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import nn

from convsmith.core.errors import UserError
from convsmith.core.registry import register_kind
from convsmith.core.schema import Schema
from convsmith.layers.blocks import HalvingPool, MaxPool, conv_bn
from convsmith.models.backbone import Backbone, BackboneConfig, BuildFor, Stage


class ConvRow(Schema):
    conv: PositiveInt  # the kernel size
    channels: PositiveInt
    stride: PositiveInt = 1
    padding: NonNegativeInt | None = None  # none keeps the size
    groups: PositiveInt = 1
    repeat: PositiveInt = 1


class PoolRow(Schema):
    pool: PositiveInt
    stride: PositiveInt
    extra: NonNegativeInt = 0  # padding of the right and bottom


class PlainNet(Backbone):
    """Convolutions and pools; a stage ends at each pool. The table's last pool belongs to the head."""

    bn_eps = 1e-4

    def __init__(self, rows: Sequence[ConvRow | PoolRow], small: bool) -> None:
        super().__init__()
        *body, last = rows
        assert isinstance(last, PoolRow)
        self.small, self.last_row = small, last
        self.out_channels = 3
        self.stages.append(stage := Stage())
        for row in body:
            if isinstance(row, PoolRow):
                stage.append(self._pool(row))
                self.stages.append(stage := Stage())
                continue
            stride, padding = (1, None) if small else (row.stride, row.padding)
            for _ in range(row.repeat):
                stage.append(conv_bn(self.out_channels, row.channels, row.conv, stride, padding, row.groups))
                self.out_channels = row.channels

    def _pool(self, row: PoolRow) -> MaxPool:
        return HalvingPool() if self.small else MaxPool(row.pool, row.stride, row.extra)

    def last_pool(self) -> MaxPool:
        return self._pool(self.last_row)

    def map_size(self, image_size: int) -> int:
        size = image_size
        for layer in self.stages.modules():
            if isinstance(layer, MaxPool):
                size = layer.output_size(size)
            elif hasattr(layer, "kernel_size") and size > 0:
                kernel, stride, padding = (getattr(layer, name)[0] for name in ("kernel_size", "stride", "padding"))
                size = max(0, (size + 2 * padding - kernel) // stride + 1)
        return size

    def initialize(self, layer: nn.Module) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@register_kind("model")
class PlainNetConfig(BackboneConfig):
    kind: Literal["plain"]
    layers: Annotated[list[ConvRow | PoolRow], Field(min_length=2)]

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if not isinstance(self.layers[-1], PoolRow):
            raise UserError("model.layers must end with a pool, which the head applies or skips.")
        return self

    def build(self, target: BuildFor) -> PlainNet:
        return PlainNet(self.layers, target.small)
