"""The pre-activation ResNet as its authors built it (He et al., ECCV 2016), and the Wide ResNet (Zagoruyko and
Komodakis, 2016). Where a unit changes the map's shape, its shortcut projects the pre-activated input.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from convsmith.core.registry import register_kind
from convsmith.core.schema import ProperFraction
from convsmith.layers.blocks import bare_conv, bn_relu, imagenet_stem
from convsmith.models.backbone import Backbone, BackboneConfig, BuildFor, ResidualUnit, Stage, units_per_stage


class PreActUnit(ResidualUnit):
    def __init__(self, in_channels: int, width: int, stride: int, bottleneck: bool, dropout: float) -> None:
        super().__init__()
        self.stride = stride
        self.out_channels = 4 * width if bottleneck else width
        self.preactivation = bn_relu(in_channels)
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        layers["conv1"] = bare_conv(in_channels, width, 1) if bottleneck else bare_conv(in_channels, width, 3, stride)
        layers["act2"] = bn_relu(width)
        if dropout:
            layers["dropout"] = nn.Dropout(dropout)
        layers["conv2"] = bare_conv(width, width, 3, stride if bottleneck else 1)
        if bottleneck:
            layers["act3"] = bn_relu(width)
            layers["conv3"] = bare_conv(width, self.out_channels, 1)
        self.branch = nn.Sequential(layers)
        projects = stride > 1 or in_channels != self.out_channels
        self.projection = bare_conv(in_channels, self.out_channels, 1, stride) if projects else None

    def last_parameters(self) -> list[Tensor]:
        return list(self.branch[-1].parameters())

    def forward(self, x: Tensor) -> Tensor:
        activated = self.preactivation(x)
        shortcut = x if self.projection is None else self.projection(activated)
        return shortcut if self.deleted else shortcut + self.noise(self.branch(activated))


class PreActResNet(Backbone):
    def __init__(self, widths: Sequence[Sequence[int]], small: bool, bottleneck: bool, dropout: float = 0) -> None:
        super().__init__()
        self.stem = nn.Sequential(OrderedDict(conv=bare_conv(3, 16, 3))) if small else imagenet_stem()
        self.reduction = (1 if small else 4) << (len(widths) - 1)
        self.out_channels = 16 if small else 64
        for index, stage_widths in enumerate(widths):
            self.stages.append(stage := Stage())
            for position, width in enumerate(stage_widths):
                stride = 2 if index and not position else 1
                stage.append(unit := PreActUnit(self.out_channels, width, stride, bottleneck, dropout))
                self.out_channels = unit.out_channels
        self.tail = bn_relu(self.out_channels)

    def map_size(self, image_size: int) -> int:
        return math.ceil(image_size / self.reduction)


class WideResNet(PreActResNet):
    zero_linear_bias = True


@register_kind("model")
class WideResNetConfig(BackboneConfig):
    kind: Literal["wide_resnet"]
    depth: Annotated[int, Field(ge=1, le=5000)]
    width: PositiveInt
    dropout: ProperFraction

    def build(self, target: BuildFor) -> WideResNet:
        count = units_per_stage(self.depth, 2, 4, "Wide ResNets")
        widths = [[base * self.width] * count for base in (16, 32, 64)]
        return WideResNet(widths, target.small, bottleneck=False, dropout=self.dropout)

    def describe(self) -> str:
        return f"{self.name} ({self.depth}-{self.width})"
