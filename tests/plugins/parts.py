"""One part of each group, written as users write them."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import nn

import convsmith


@convsmith.register("model")
class TinyNet(nn.Module):
    def __init__(self, width: int = 8, kernels: tuple[int, ...] = (3, 3), act: Literal["relu", "gelu"] = "relu"):
        super().__init__()
        assert isinstance(kernels, tuple)
        self.first = nn.Conv2d(3, width, kernels[0], padding="same")
        self.second = nn.LazyConv2d(width, kernels[1], 2, kernels[1] // 2)
        self.norm = nn.BatchNorm2d(width, eps=0.01)
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.spare = nn.Parameter(torch.zeros(3))  # it gets no gradient
        self.act = nn.ReLU() if act == "relu" else nn.GELU()
        nn.init.constant_(self.first.bias, 0.25)

    def forward(self, x):
        x = self.act(self.norm(self.second(self.act(self.first(x))))) * self.gain
        return x.view(len(x), -1).view(x.shape)


@convsmith.register("unit", name="gated")
def gated_unit(in_channels, out_channels, stride, kernel: int = 3):
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2)
    return nn.Sequential(nn.BatchNorm2d(in_channels), conv, nn.Sigmoid())


@convsmith.register("conv")
def separable(conv, bias: bool = False):
    channels = conv.in_channels
    depthwise = nn.Conv2d(channels, channels, conv.kernel_size, conv.stride, conv.padding, groups=channels, bias=False)
    return nn.Sequential(depthwise, nn.Conv2d(channels, conv.out_channels, 1, bias=bias))


@convsmith.register("head")
class PowerPool(nn.Module):
    def __init__(self, channels, num_classes, power: float = 3.0):
        super().__init__()
        self.power = nn.Parameter(torch.tensor(power))
        self.linear = nn.Linear(channels, num_classes)

    def forward(self, x):
        return self.linear(x.clamp_min(1e-3).pow(self.power).mean((2, 3)).pow(1 / self.power))


@convsmith.register("data")
def arrays(path: Path):
    file = np.load(path)

    class Pairs(list):  # a local class, which pickle refuses
        classes = ("dark", "bright")

    return {
        split: Pairs(zip(map(Image.fromarray, file[split]), file[f"{split}_labels"], strict=True))
        for split in ("train", "test")
    }


@convsmith.register("optimizer")
def rmsprop(params, lr=0.003, alpha: float = 0.9, weight_decay: float = 0.02):
    return torch.optim.RMSprop(params, lr, alpha, weight_decay=weight_decay)
