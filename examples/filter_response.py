"""Filter response normalization (Singh and Krishnan, 2020): plugins=filter_response.py norm=filter_response"""

import torch
from torch import nn

import convsmith


@convsmith.register("norm")
class FilterResponse(nn.Module):
    def __init__(self, channels, eps: float = 1e-4):
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x):
        x = x * (x.square().mean((2, 3), keepdim=True) + self.eps).rsqrt()
        return x * self.weight[:, None, None] + self.bias[:, None, None]
