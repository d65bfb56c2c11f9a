"""Generalized-mean pooling (Radenović et al., 2018): plugins=generalized_mean.py head=generalized_mean"""

import torch
from torch import nn

import convsmith


@convsmith.register("head")
class GeneralizedMean(nn.Module):
    def __init__(self, channels, num_classes, power: float = 3.0):
        super().__init__()
        self.power = nn.Parameter(torch.tensor(power))
        self.linear = nn.Linear(channels, num_classes)

    def forward(self, x):
        return self.linear(x.clamp_min(1e-3).pow(self.power).mean((2, 3)).pow(1 / self.power))
