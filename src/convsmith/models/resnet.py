"""The ResNets: the original (He et al., CVPR 2016), Kobayashi's variants of ResNet-50 (CVPR 2018, Tables G to L), the
pre-activation ResNet as its authors built it (He et al., ECCV 2016), and the Wide ResNet of Zagoruyko and Komodakis.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from convsmith.core.messages import UserError
from convsmith.layers.blocks import bare_conv, bare_stem, bn_relu, conv_bn, imagenet_stem
from convsmith.layers.foreign import is_foreign
from convsmith.layers.shortcuts import widen
from convsmith.models.backbone import ResidualNet, ResidualUnit, registered_branch, units_per_stage
from convsmith.models.configs import OriginalResNetConfig, ResidualConfig, ResNetConfig, StageRow, WideResNetConfig
from convsmith.models.spec import NetworkSpec


def resnet_branch(
    in_channels: int, width: int, out_channels: int, stride: int, bottleneck: bool, kernel: int = 3
) -> nn.Sequential:
    """Two k×k convolutions, or one between two 1×1. As in torchvision, the stride sits in the first k×k."""
    if bottleneck:
        layers = [conv_bn(in_channels, width, 1), conv_bn(width, width, kernel, stride)]
    else:
        layers = [conv_bn(in_channels, width, kernel, stride)]
    return nn.Sequential(*layers, conv_bn(width, out_channels, 1 if bottleneck else kernel, relu=False))


class OriginalUnit(ResidualUnit):
    def __init__(self, config: OriginalResNetConfig, in_channels: int, width: int, stride: int) -> None:
        bottleneck = config.unit == "bottleneck"
        out_channels = 4 * width if bottleneck else width
        super().__init__(in_channels, out_channels, stride)
        branch = registered_branch(config, in_channels, out_channels, stride)
        self.branch = resnet_branch(in_channels, width, out_channels, stride, bottleneck) if branch is None else branch
        projects = config.shortcut == "projection" and (stride > 1 or in_channels != out_channels)
        self.projection = conv_bn(in_channels, out_channels, 1, stride, relu=False) if projects else None
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        if self.projection is None:  # the paper's option A: subsample, and pad with zeros
            shortcut = widen(x[:, :, :: self.stride, :: self.stride], self.out_channels)
        else:
            shortcut = self.projection(x)
        return self.relu(shortcut.clone() if self.deleted else shortcut + self.noise(self.branch(x)))


class OriginalResNet(ResidualNet):
    def __init__(self, config: OriginalResNetConfig, spec: NetworkSpec) -> None:
        widths = [config.scaled(width) for width in config.widths]
        layers_per_unit = 3 if config.unit == "bottleneck" else 2
        count = units_per_stage(config.depth, layers_per_unit, 2, f"{config.unit} units", len(widths))
        stem = conv_bn(3, widths[0], 3) if spec.small else imagenet_stem(widths[0])
        super().__init__(stem, widths[0], 1 if spec.small else 4)
        self.add_stages([[width] * count for width in widths], partial(OriginalUnit, config))


class ResNetUnit(ResidualUnit):
    """Its branch is several paths side by side, or one registered unit."""

    def __init__(self, config: ResNetConfig, in_channels: int, row: StageRow, stride: int, concatenate: bool) -> None:
        width, bottleneck = config.scaled(row.width), config.unit != "basic"
        channels = 4 * width if bottleneck else width
        super().__init__(in_channels, channels, stride)
        self.concatenate = concatenate
        self.paths = nn.ModuleList()
        if (branch := registered_branch(config, in_channels, channels, stride)) is not None:
            self.paths.append(branch)
        else:
            for kernel, share in row.paths:
                path_width = math.ceil(width * share)
                self.paths.append(resnet_branch(in_channels, path_width, channels, stride, bottleneck, kernel))
        if concatenate:
            self.out_channels = channels * (1 + len(self.paths))
        projects = stride > 1 or in_channels != channels
        self.shortcut = conv_bn(in_channels, channels, 1, stride, relu=False) if projects else nn.Identity()
        self.relu = nn.ReLU(inplace=True)

    @property
    def branch(self) -> nn.Module:  # type: ignore[override]
        return self.paths[0]

    def last_parameters(self) -> list[Tensor]:
        return [parameter for path in self.paths for parameter in list(path.modules())[-1].parameters()]

    def forward(self, x: Tensor) -> Tensor:
        if self.deleted:
            return self.relu(widen(self.shortcut(x), self.out_channels).clone())
        first, *others = (path(x) for path in self.paths)
        if self.concatenate:
            branch = torch.cat([first, *others], 1) if others else first
            return self.relu(torch.cat([self.shortcut(x), self.noise(branch)], 1))
        branch, shortcut = self.noise(sum(others, first)), self.shortcut(x)
        return self.relu(branch.add_(shortcut) if self.execution.fuse_shortcuts else branch + shortcut)


class ResNet(ResidualNet):
    def __init__(self, config: ResNetConfig, spec: NetworkSpec) -> None:
        width = config.scaled(64)
        super().__init__(conv_bn(3, width, 3) if spec.small else imagenet_stem(width), width, 1 if spec.small else 4)
        stages = [[(row, False)] * row.units for row in config.stages]  # each unit's row, and whether it concatenates
        stages[-1][-1] = config.stages[-1], config.concatenate_last
        self.add_stages(stages, lambda channels, unit, stride: ResNetUnit(config, channels, unit[0], stride, unit[1]))


def _preact_branch(in_channels: int, width: int, stride: int, bottleneck: bool, dropout: float) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    layers["conv1"] = bare_conv(in_channels, width, 1) if bottleneck else bare_conv(in_channels, width, 3, stride)
    layers["act2"] = bn_relu(width)
    if dropout:
        layers["dropout"] = nn.Dropout(dropout)
    layers["conv2"] = bare_conv(width, width, 3, stride if bottleneck else 1)
    if bottleneck:
        layers["act3"] = bn_relu(width)
        layers["conv3"] = bare_conv(width, 4 * width, 1)
    return nn.Sequential(layers)


class PreActUnit(ResidualUnit):
    """A shortcut that changes the shape projects the pre-activated input. A registered branch gets the plain one."""

    def __init__(
        self, config: ResidualConfig, bottleneck: bool, dropout: float, in_channels: int, width: int, stride: int
    ) -> None:
        super().__init__(in_channels, 4 * width if bottleneck else width, stride)
        projects = stride > 1 or in_channels != self.out_channels
        branch = registered_branch(config, in_channels, self.out_channels, stride)
        self.preactivation = bn_relu(in_channels) if projects or branch is None else nn.Identity()
        self.branch = _preact_branch(in_channels, width, stride, bottleneck, dropout) if branch is None else branch
        self.projection = bare_conv(in_channels, self.out_channels, 1, stride) if projects else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.preactivation(x)
        shortcut = x if self.projection is None else self.projection(activated)
        if self.deleted:
            return shortcut
        return shortcut + self.noise(self.branch(x if is_foreign(self.branch) else activated))


class PreActResNet(ResidualNet):
    def __init__(
        self, config: ResidualConfig, widths: Sequence[Sequence[int]], small: bool, bottleneck: bool, dropout: float = 0
    ) -> None:
        width = config.scaled(16 if small else 64)
        super().__init__(bare_stem(width, small), width, 1 if small else 4)
        self.add_stages(widths, partial(PreActUnit, config, bottleneck, dropout))
        self.tail = bn_relu(self.out_channels)


class WideResNet(PreActResNet):
    zero_linear_bias = True

    def __init__(self, config: WideResNetConfig, spec: NetworkSpec) -> None:
        if config.dropout and config.registered_unit:
            raise UserError("model.dropout lies inside our own units. Set it to 0, and put it into yours.")
        bottleneck = config.unit == "bottleneck"
        count = units_per_stage(config.depth, 3 if bottleneck else 2, 4, "these Wide ResNets")
        widths = [[config.scaled(base * config.width)] * count for base in (16, 32, 64)]
        super().__init__(config, widths, spec.small, bottleneck, config.dropout)
        self.fan = config.init
