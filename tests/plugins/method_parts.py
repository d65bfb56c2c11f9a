"""Losses, augmentations, schedules and metrics that have parameters, state and random draws of every origin."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import convsmith


@convsmith.register("loss")
def mean_loss(step):
    return F.cross_entropy(step.logits, step.targets)


@convsmith.register("loss")
class Auxiliary(nn.Module):
    def __init__(self, weight: float = 0.3):
        super().__init__()
        self.weight = weight
        self.probe = nn.LazyLinear(10)
        self.spare = nn.Parameter(torch.zeros(2))  # it gets no gradient
        self.register_buffer("center", torch.zeros(10))

    def forward(self, step):
        assert step.images.view(len(step.logits), -1).shape[1] == 3 * 8 * 8 and 0 <= step.progress < 1
        self.center.lerp_(step.logits.detach().mean(0), 0.1)
        extra = F.cross_entropy(self.probe(step.features.mean((2, 3))), step.targets, reduction="none")
        main = F.cross_entropy(step.logits - self.center.clone(), step.targets, reduction="none")
        return main + self.weight * random.random() * extra


@convsmith.register("augment")
class Noise(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.1))

    def forward(self, images, targets):
        return images + self.scale * torch.randn_like(images) + 0.1 * np.random.rand(), targets


@convsmith.register("schedule")
def power(progress, decay: float = 2.0):
    return (1 - progress) ** decay


@convsmith.register("norm")
class Lagging(nn.Module):
    """It trains with its running mean, as Batch Renormalization does."""

    def __init__(self, channels):
        super().__init__()
        self.norm = nn.GroupNorm(1, channels)
        self.register_buffer("mean", torch.zeros(channels, 1, 1))

    def forward(self, x):
        output = self.norm(x - self.mean)
        if self.training and len(x):
            self.mean.lerp_(x.detach().float().mean((0, 2, 3))[:, None, None], 0.1)
        return output


@convsmith.register("metric", higher_is_better=True)
def top_k(logits, labels, k: int = 2):
    return (logits.topk(k).indices == labels[:, None]).any(1).double().mean()


@convsmith.register("metric")
class Median:
    """No mean of batches or ranks gives this."""

    def __call__(self, logits, labels):
        return F.cross_entropy(logits, labels, reduction="none").median().item()


@convsmith.register("loss")
class Centers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("center", None)

    def forward(self, step):
        pooled = step.features.mean((2, 3))
        self.center = pooled.detach().mean(0) if self.center is None else self.center.lerp(pooled.detach().mean(0), 0.5)
        return F.cross_entropy(step.logits, step.targets) + (pooled - self.center).square().mean()


@convsmith.register("activation")
class FadeIn(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        share = (self.steps / 4).clamp(max=1)
        self.steps += self.training
        return x.view(len(x), -1).view(x.shape) + share * (x.relu() - x)


@convsmith.register("surgery")
def centered(network):
    for conv in (layer for layer in network.modules() if type(layer) is nn.Conv2d):
        conv.forward = lambda x, conv=conv: conv._conv_forward(x, conv.weight - conv.weight.mean(), None)


@convsmith.register("unit")
class Skipping(nn.Conv2d):
    def __init__(self, in_channels, out_channels, stride):
        super().__init__(in_channels, out_channels, 3, stride, 1)

    def forward(self, x):
        output = super().forward(x)
        return output.detach() if self.training and random.random() < 0.1 else output
