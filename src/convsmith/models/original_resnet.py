"""The original ResNets for CIFAR (He et al., CVPR 2016), and ResNet-18."""

from functools import partial

from torch import Tensor, nn

from convsmith.layers.blocks import conv_bn, imagenet_stem
from convsmith.layers.shortcuts import widen
from convsmith.models.backbone import ResidualNet, ResidualUnit, registered_branch, units_per_stage
from convsmith.models.configs import OriginalResNetConfig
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
