"""The backbone of All-CNN-C (Springenberg et al., 2015), with BatchNorm: plugins=all_conv.py model=all_conv"""

from torch import nn
from torchvision.ops import Conv2dNormActivation

import convsmith


@convsmith.register("model")
def all_conv(width: int = 96):  # model.parameters and model.flops set a key of this name
    layers, channels = [], 3
    for multiple, stride in [(1, 1), (1, 1), (1, 2), (2, 1), (2, 1), (2, 2), (2, 1)]:
        layers.append(Conv2dNormActivation(channels, multiple * width, 3, stride))
        channels = multiple * width
    return nn.Sequential(*layers, Conv2dNormActivation(channels, channels, 1))
