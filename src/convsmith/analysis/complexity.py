"""Shapes, parameters and FLOPs, and the width that meets a budget of either.

A FLOP is one multiply-add of a convolution or linear layer, as in the papers.
"""

from bisect import bisect_left
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from convsmith.core.messages import UserError
from convsmith.layers.steerable import hold_filters
from convsmith.models.classifier import build_on_meta, count_parameters
from convsmith.models.heads import DCT
from convsmith.models.spec import NetworkSpec

TOLERANCE = 0.05
_MOST_STEPS = 100_000
_MOST_SKIPPED = 64  # widths in a row that a part cannot be built with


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


def describe_network(spec: NetworkSpec, image_size: int) -> dict[str, str]:
    """The first lines of a task's header."""
    parameters, flops = totals(spec, image_size).values()
    work = f"{flops / 1e9:,.2f} GFLOPs" if flops >= 1e9 else f"{flops / 1e6:.1f} MFLOPs"
    size = f"{parameters:,} parameters, {work} (multiply-adds) at {image_size}×{image_size}"
    return {"Network": spec.describe(), "Size": size}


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


def meet_budget(spec: NetworkSpec, image_size: int) -> NetworkSpec:
    """The spec with the width that comes nearest to its budget, if it has one. FLOPs are counted at `image_size`."""
    model, key = spec.model, spec.model.width_key
    budgets = {measure: budget for measure in ("parameters", "flops") if (budget := getattr(model, measure))}
    if not budgets:
        return spec
    if len(budgets) > 1:
        raise UserError("model.parameters and model.flops exclude each other: one width cannot meet both.")
    ((measure, budget),) = budgets.items()
    if key is None:
        raise UserError(f"model.{measure} sets a width, and {model.label} has no integer key `width`.")

    def cost_of(candidate: NetworkSpec) -> int:
        if measure == "flops":
            return totals(candidate, image_size)["flops"]
        return count_parameters(build_on_meta(candidate))

    @cache
    def at(step: int) -> tuple[NetworkSpec, int]:
        """The spec at this step of the width and its cost, or at the next step that can be built."""
        for tried in range(step, step + _MOST_SKIPPED):
            width = round(key.least + tried * key.step, 3)
            candidate = spec.model_copy(update={"model": model.model_copy(update={key.name: width, measure: None})})
            try:
                return candidate, cost_of(candidate)
            except (ValueError, RuntimeError, AssertionError, ZeroDivisionError) as error:  # such as uneven groups
                fault = error
                if spec.supports("meta"):  # then no width is at fault
                    break
        raise fault

    # The search starts from the present width, since far narrower or wider ones may not be buildable.
    high = max(1, round((getattr(model, key.name) - key.least) / key.step))
    while at(high)[1] < budget and high < _MOST_STEPS:
        high *= 2
    low = high // 2
    while low and at(low)[1] >= budget:
        low, high = low // 2, low
    above = bisect_left(range(high), budget, lo=low, key=lambda step: at(step)[1])
    nearest, cost = min(at(max(above - 1, 0)), at(above), key=lambda found: abs(found[1] - budget))
    if abs(cost - budget) > TOLERANCE * budget:
        problem = "is too few" if above == 0 else f"cannot be met within {TOLERANCE:.0%}"
        advice = " A model.width_multiplier below 1 goes lower." if key.name == "alpha" and above == 0 else ""
        raise UserError(
            f"model.{measure}={budget:g} {problem}: the nearest is {cost:,}, "
            f"with model.{key.name}={getattr(nearest.model, key.name):g}.{advice}"
        )
    return nearest
