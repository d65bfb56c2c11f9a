"""The small pieces that backbones and heads share: convolutions with their norms, and pools."""

import math
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from convsmith.core.messages import UserError
from convsmith.layers.steerable import SteerableConv2d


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


def bare_stem(channels: int, small: bool) -> nn.Sequential:
    return nn.Sequential(OrderedDict(conv=bare_conv(3, channels, 3))) if small else imagenet_stem(channels)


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


class Blur(nn.Module):
    """BlurPool's low-pass filter (Zhang, 2019): the 3×3 binomial on each channel, at every `stride`-th pixel."""

    taps: Tensor

    def __init__(self, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("taps", torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        filters = self.taps.expand(channels, 1, 3, 3).to(x.dtype)
        return F.conv2d(F.pad(x, (1, 1, 1, 1), "replicate"), filters, stride=self.stride, groups=channels)


def blur_before_subsampling(network: nn.Module) -> None:
    """Blurs the input of each average pool and hidden strided convolution, and each max-pool's dense maximum."""
    for name, layer in list(network.named_modules()):
        is_hidden_conv = isinstance(layer, nn.Conv2d | SteerableConv2d) and layer.in_channels > 3
        if (is_hidden_conv or isinstance(layer, nn.AvgPool2d)) and max(_pair(layer.stride)) > 1:
            network.set_submodule(name, nn.Sequential(OrderedDict(blur=Blur(), layer=layer)))
        elif isinstance(layer, MaxPool) and layer.stride > 1:
            network.set_submodule(name, nn.Sequential(MaxPool(layer.kernel, 1, layer.extra), Blur(layer.stride)))
        elif type(layer) is nn.MaxPool2d and (stride := _pair(layer.stride)[0]) > 1:
            extra = stride - 1 if layer.ceil_mode else 0
            dense = nn.MaxPool2d(layer.kernel_size, 1, layer.padding, layer.dilation)
            network.set_submodule(name, nn.Sequential(nn.ConstantPad2d((0, extra) * 2, -math.inf), dense, Blur(stride)))
    if not any(isinstance(layer, Blur) for layer in network.modules()):
        raise UserError("surgery=blur_pool finds no pool or strided convolution to blur in this network.")
