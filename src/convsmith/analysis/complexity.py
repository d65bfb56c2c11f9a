"""Shapes, parameters and FLOPs. A FLOP is one multiply-add of a convolution or linear layer, as in the papers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.classifier import Classifier, count_parameters


@dataclass(frozen=True)
class Part:
    name: str
    shape: tuple[int, ...]
    parameters: int
    flops: int


@torch.no_grad()
def parts(network: Classifier, image_size: int) -> list[Part]:
    """The cost of one image in the stem, each stage, the tail and the head. Works on the meta device."""
    backbone, flops = network.backbone, []

    def count(layer: nn.Conv2d | nn.Linear | SteerableConv2d, _: object, output: Tensor) -> None:
        flops.append(output.numel() * layer.weight[0].numel())

    weighted = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear | SteerableConv2d)]
    hooks = [layer.register_forward_hook(count) for layer in weighted]
    stages = {f"stage {number}": stage for number, stage in enumerate(backbone.stages, 1)}
    x = next(network.parameters()).new_zeros(1, 3, image_size, image_size)
    found, was_training = [], network.training
    network.eval()
    try:
        for name, module in {"stem": backbone.stem, **stages, "tail": backbone.tail, "head": network.head}.items():
            if not isinstance(module, nn.Identity):
                flops.clear()
                x = module(x)
                found.append(Part(name, tuple(x.shape[1:]), count_parameters(module), sum(flops)))
    finally:
        network.train(was_training)
        for hook in hooks:
            hook.remove()
    return found


def count_flops(network: Classifier, image_size: int) -> int:
    return sum(part.flops for part in parts(network, image_size))


def describe_size(network: Classifier, image_size: int) -> str:
    flops = count_flops(network, image_size) / 1e9
    return f"{count_parameters(network):,} parameters, {flops:.3g} GFLOPs (multiply-adds) at {image_size}×{image_size}"


def width_profile(network: Classifier) -> list[int]:
    """The output channels of each residual unit, or of each convolution where there are no units."""
    layers = network.backbone.units() or [layer for _, layer in network.backbone.steerable_layers()]
    return [getattr(layer, "out_channels") for layer in layers]  # noqa: B009
