"""Shapes, parameters and FLOPs. A FLOP is one multiply-add of a convolution or linear layer, as in the papers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.classifier import Classifier, NetworkSpec, build_on_meta, count_parameters


@dataclass(frozen=True)
class Part:
    name: str
    shape: tuple[int, ...]
    parameters: int
    flops: int


@torch.no_grad()
def parts(spec: NetworkSpec, image_size: int) -> list[Part]:
    """The cost of one image in the stem, each stage, the tail and the head."""
    network = build_on_meta(spec).eval()
    backbone, flops = network.backbone, []

    def count(layer: nn.Conv2d | nn.Linear | SteerableConv2d, _: object, output: Tensor) -> None:
        flops.append(output.numel() * layer.weight[0].numel())

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | SteerableConv2d):
            layer.register_forward_hook(count)
    stages = {f"stage {number}": stage for number, stage in enumerate(backbone.stages, 1)}
    x, found = torch.zeros(1, 3, image_size, image_size, device="meta"), []
    for name, module in {"stem": backbone.stem, **stages, "tail": backbone.tail, "head": network.head}.items():
        if not isinstance(module, nn.Identity):
            flops.clear()
            x = module(x)
            found.append(Part(name, tuple(x.shape[1:]), count_parameters(module), sum(flops)))
    return found


def totals(spec: NetworkSpec, image_size: int) -> dict[str, int]:
    found = parts(spec, image_size)
    return {"parameters": sum(part.parameters for part in found), "flops": sum(part.flops for part in found)}


def describe_size(spec: NetworkSpec, image_size: int) -> str:
    parameters, flops = totals(spec, image_size).values()
    work = f"{flops / 1e9:,.2f} GFLOPs" if flops >= 1e9 else f"{flops / 1e6:.1f} MFLOPs"
    return f"{parameters:,} parameters, {work} (multiply-adds) at {image_size}×{image_size}"


def width_profile(network: Classifier) -> list[int]:
    """The output channels of each residual unit, or of each convolution where there are no units."""
    layers: Sequence[nn.Module] = network.backbone.units() or [
        layer for _, layer in network.backbone.steerable_layers()
    ]
    return [getattr(layer, "out_channels") for layer in layers]  # noqa: B009
