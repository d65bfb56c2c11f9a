"""A squeeze-and-excitation unit (Hu et al., 2018): plugins=squeeze_excite.py model.unit=se"""

from torch import nn
from torchvision.ops import SqueezeExcitation

import convsmith


@convsmith.register("unit")
def se(in_channels, out_channels, stride, reduction: int = 4):
    first = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    second = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
    for conv in (first, second):  # as the baseline starts, so that the gate is the only difference
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    norms = [nn.BatchNorm2d(channels) for channels in (in_channels, out_channels, out_channels)]
    gate = SqueezeExcitation(out_channels, max(1, out_channels // reduction))
    return nn.Sequential(norms[0], first, norms[1], nn.ReLU(), second, norms[2], gate)
