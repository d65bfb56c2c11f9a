"""Heads with the faults that the fake GPU must find."""

import torch
from torch import nn

import convsmith


class _WaitsGoingBack(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / max(1, gradient.norm().item())


@convsmith.register("head")
class Faulty(nn.Linear):
    def __init__(self, channels, num_classes, fault: str = ""):
        super().__init__(channels, num_classes)
        self.fault = fault

    def forward(self, x):
        x = super().forward(x.mean((2, 3)))
        match self.fault:
            case "device":
                return x + torch.zeros(x.shape)
            case "item":
                return x - x.max().item()
            case "upload":
                return x + torch.zeros(x.shape).to(x.device)
            case "mask":
                return x + x[x > 0].sum()
            case _:
                return _WaitsGoingBack.apply(x)
