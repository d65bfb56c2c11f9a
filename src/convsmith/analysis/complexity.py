"""Shapes, parameters and FLOPs. A FLOP is one multiply-add of a convolution or linear layer, as in the papers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from convsmith.layers.steerable import hold_filters
from convsmith.models.classifier import build_on_meta, count_parameters
from convsmith.models.heads import DCT
from convsmith.models.spec import NetworkSpec


def costs(spec: NetworkSpec, image_size: int) -> list[dict[str, Any]]:
    """A row with the output, parameters and FLOPs of one image for the stem, each stage, the tail, the head and all."""
    network = build_on_meta(spec).eval().requires_grad_(False)
    hold_filters(network, True)  # building them is no part of an image's cost
    backbone = network.backbone
    stages = {f"stage {number}": stage for number, stage in enumerate(backbone.stages, 1)}
    sections = {"stem": backbone.stem, **stages, "tail": backbone.tail} if stages else {"backbone": backbone}
    counter = FlopCounterMode(display=False)
    rows: list[dict[str, Any]] = []

    def add_row(name: str, section: nn.Module, _: object, output: Tensor) -> None:
        flops = counter.get_total_flops() // 2 - sum(row["flops"] for row in rows)
        shape = "×".join(map(str, output.shape[1:]))
        rows.append({"part": name, "output": shape, "parameters": count_parameters(section), "flops": flops})

    for name, section in {**sections, "head": network.head}.items():
        if not isinstance(section, nn.Identity):
            section.register_forward_hook(partial(add_row, name))
    for layer in network.modules():
        if type(layer) is nn.BatchNorm2d:  # it has no FLOPs, and would take most of the time on the meta device
            layer.forward = nn.Identity().forward  # type: ignore[method-assign]
        elif isinstance(layer, DCT):  # a fixed transform, which the papers do not count
            layer.forward = partial(_first_values, len(layer.basis))  # type: ignore[method-assign]

    image = torch.zeros(1, 3, image_size, image_size, device=next(network.parameters()).device)
    # Attention is counted only where it is written out, and without a gradient it would take a fused path.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), counter:
        network(image.requires_grad_(not image.is_meta).clone())
    total = {"parameters": count_parameters(network), "flops": counter.get_total_flops() // 2}
    return [*rows, {"part": "total", "output": "", **total}]


def _first_values(count: int, maps: Tensor) -> Tensor:
    return maps.flatten(2)[..., :count]


def totals(spec: NetworkSpec, image_size: int) -> dict[str, int]:
    total = costs(spec, image_size)[-1]
    return {"parameters": total["parameters"], "flops": total["flops"]}


def describe_size(spec: NetworkSpec, image_size: int) -> str:
    parameters, flops = totals(spec, image_size).values()
    work = f"{flops / 1e9:,.2f} GFLOPs" if flops >= 1e9 else f"{flops / 1e6:.1f} MFLOPs"
    return f"{parameters:,} parameters, {work} (multiply-adds) at {image_size}×{image_size}"


def parameters_by_layer(spec: NetworkSpec) -> dict[str, int]:
    """The backbone by convolution where it has as few as AlexNet, or else by stage; then each layer of the head."""
    network = build_on_meta(spec)
    backbone = network.backbone
    layers = [layer for stage in backbone.stages for layer in stage.children() if count_parameters(layer)]
    if len(layers) > 5:
        layers = [stage for stage in backbone.stages if count_parameters(stage)]
    found = {"stem and tail": count_parameters(backbone) - sum(map(count_parameters, layers))}
    found |= {f"conv{number}": count_parameters(layer) for number, layer in enumerate(layers, 1)}
    head = [layer for layer in network.head.children() if count_parameters(layer)]
    *hidden, last = head if isinstance(network.head, nn.Sequential) else [network.head]
    found |= {f"head layer {number}": count_parameters(layer) for number, layer in enumerate(hidden, 1)}
    found["head classifier"] = count_parameters(last)
    return {name: count for name, count in found.items() if count}
