"""Swish with a trainable slope (Ramachandran et al., 2017): plugins=swish.py activation=swish activation.beta=1.5"""

import torch
from torch import nn

import convsmith


@convsmith.register("activation")
class Swish(nn.Module):
    def __init__(self, beta: float = 1.0):
        super().__init__()
        self.beta = nn.Parameter(torch.tensor(beta))

    def forward(self, x):
        return x * (self.beta * x).sigmoid()
