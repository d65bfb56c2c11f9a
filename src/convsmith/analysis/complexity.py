"""Shapes, parameters and FLOPs. A FLOP is one multiply-add of a convolution or linear layer, as in the papers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from convsmith.layers.steerable import SteerableConv2d, hold_filters
from convsmith.models.classifier import Classifier, NetworkSpec, build_on_meta, count_parameters


@dataclass(frozen=True)
class Part:
    name: str
    shape: tuple[int, ...]
    parameters: int
    flops: int


def parts(spec: NetworkSpec, image_size: int) -> list[Part]:
    """The cost of one image in the stem, each stage, the tail and the head."""
    network = build_on_meta(spec).eval().requires_grad_(False)
    backbone = network.backbone
    stages = {f"stage {number}": stage for number, stage in enumerate(backbone.stages, 1)}
    modules = {"stem": backbone.stem, **stages, "tail": backbone.tail} if stages else {"backbone": backbone}
    x, found = torch.zeros(1, 3, image_size, image_size, device="meta" if spec.is_own else "cpu"), []
    for name, module in {**modules, "head": network.head}.items():
        if not isinstance(module, nn.Identity):
            x, flops = (_count_layers if spec.is_own else _count_operations)(module, x)
            found.append(Part(name, tuple(x.shape[1:]), count_parameters(module), flops))
    return found


def _count_layers(module: nn.Module, x: Tensor) -> tuple[Tensor, int]:
    flops = []

    def count(layer: nn.Conv2d | nn.Linear | SteerableConv2d, _: object, output: Tensor) -> None:
        flops.append(output.numel() * layer.weight[0].numel())

    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | SteerableConv2d):
            layer.register_forward_hook(count)
        elif isinstance(layer, nn.BatchNorm2d):  # it keeps the shape, and is most of the time on the meta device
            layer.forward = nn.Identity().forward  # type: ignore[method-assign]
    return module(x), sum(flops)


def _count_operations(module: nn.Module, x: Tensor) -> tuple[Tensor, int]:
    """Others' code may convolve and multiply without layers. Attention is counted where it is written out."""
    hold_filters(module, True)  # building them is no part of an image's cost
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        output = module(x.detach().requires_grad_().clone())  # without a gradient, attention takes a fused path
    return output, counter.get_total_flops() // 2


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
