"""The small pieces that backbones and heads share."""

import math
from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn


def conv_bn(
    in_channels: int,
    out_channels: int,
    kernel: int,
    stride: int = 1,
    padding: int | None = None,
    groups: int = 1,
    relu: bool = True,
) -> nn.Sequential:
    """Convolution, BatchNorm and optionally ReLU. The padding keeps the size unless it is given."""
    if padding is None:
        padding = kernel // 2
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=nn.Conv2d(in_channels, out_channels, kernel, stride, padding, groups=groups, bias=False),
        bn=nn.BatchNorm2d(out_channels),
    )
    if relu:
        layers["relu"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


def imagenet_stem(channels: int) -> nn.Sequential:
    """The stem of ResNet and PyramidNet for large images. It quarters the map, rounding up."""
    stem = conv_bn(3, channels, 7, stride=2)
    stem.add_module("pool", nn.MaxPool2d(3, 2, 1))
    return stem


def bn_relu(channels: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict(bn=nn.BatchNorm2d(channels), relu=nn.ReLU(inplace=True)))


def bare_conv(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)


class MaxPool(nn.Module):
    """MatConvNet's max-pool, which pads the right and bottom only."""

    def __init__(self, kernel: int, stride: int, extra: int = 0) -> None:
        super().__init__()
        self.kernel, self.stride, self.extra = kernel, stride, extra

    def output_size(self, size: int) -> int:
        return max(0, (size + self.extra - self.kernel) // self.stride + 1) if size > 0 else 0

    def forward(self, x: Tensor) -> Tensor:
        if self.extra:
            x = F.pad(x, (0, self.extra, 0, self.extra), value=-math.inf)
        return F.max_pool2d(x, self.kernel, self.stride)

    def extra_repr(self) -> str:
        return f"kernel={self.kernel}, stride={self.stride}, extra={self.extra}"


class HalvingPool(MaxPool):
    """A 2×2 max-pool that rounds up, so that no row is lost and a 1×1 map stays."""

    def __init__(self) -> None:
        super().__init__(2, 2, extra=1)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x, 2, 2, ceil_mode=True)
