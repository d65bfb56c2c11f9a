"""Depthwise separable convolutions (Chollet, 2017): plugins=separable.py conv=separable"""

from torch import nn

import convsmith


@convsmith.register("conv")
def separable(conv):
    channels = conv.in_channels
    depthwise = nn.Conv2d(channels, channels, conv.kernel_size, conv.stride, conv.padding, groups=channels, bias=False)
    return nn.Sequential(depthwise, nn.Conv2d(channels, conv.out_channels, 1, bias=False))
