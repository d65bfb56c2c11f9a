"""BlurPool (Zhang, 2019): a low-pass filter before each subsampling, against aliasing. No map changes its size."""

import math
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from convsmith.layers.blocks import MaxPool
from convsmith.layers.steerable import SteerableConv2d


class Blur(nn.Module):
    """The 3×3 binomial filter on each channel, at every `stride`-th pixel."""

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
