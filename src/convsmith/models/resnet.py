"""The original ResNets (He et al., CVPR 2016), and ResNet-50 with Kobayashi's variants (CVPR 2018, Tables G to L)."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from convsmith.layers.blocks import conv_bn, imagenet_stem
from convsmith.layers.shortcuts import widen
from convsmith.models.backbone import ResidualNet, ResidualUnit, registered_branch, units_per_stage
from convsmith.models.configs import OriginalResNetConfig, ResNetConfig, StageRow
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
