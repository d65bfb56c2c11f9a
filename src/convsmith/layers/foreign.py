"""Modules that come from a plugin or a library: running them dry, and leaving their starting weights alone."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from convsmith.core.messages import UserError
from convsmith.core.registry import PartConfig


def as_foreign(module: Any, label: str) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise UserError(f"{label} gave a {type(module).__name__}, and not an nn.Module.")
    vars(module)["_is_foreign"] = True
    return module


def create_layer(part: PartConfig, *arguments: object) -> nn.Module:
    """The module of a registered part. It gets contiguous maps, on which `view` works, unless it needs none."""
    module = as_foreign(part.create(*arguments), part.label)
    if not (part.supports("channels_last") or isinstance(module, nn.Conv2d)):
        module.register_forward_pre_hook(_contiguous)
    return module


def is_foreign(module: nn.Module) -> bool:
    return "_is_foreign" in vars(module)


def own_modules(module: nn.Module) -> Iterator[nn.Module]:
    """`module.modules()` without the foreign ones and all inside them."""
    if not is_foreign(module):
        yield module
        for child in module.children():
            yield from own_modules(child)


def is_watched(module: nn.Module) -> bool:
    """Whether a layer inside `module` has a hook, or code of someone else's that only a plain call would run."""
    if torch.nn.modules.module._has_any_global_hook():
        return True
    layers = list(module._modules.values())
    for layer in layers:  # which grows. It is quicker than `modules()`, and this runs before every pass.
        if layer is None:
            continue
        if is_foreign(layer):  # the fast paths call it plainly, but on padded maps
            if has_hooks(layer):
                return True
            continue
        if layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks:
            return True
        if "forward" in vars(layer) or not type(layer).__module__.startswith(("torch.", "torchvision.", "convsmith.")):
            return True
        layers += layer._modules.values()
    return False


def has_hooks(module: nn.Module) -> bool:
    """Whether it or any layer inside it has hooks other than ours."""
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    hooks = (hook for layer in module.modules() for kind in kinds for hook in getattr(layer, kind).values())
    return any(hook is not _contiguous for hook in hooks)


@torch.no_grad()
def dry_run(module: nn.Module, shape: tuple[int, ...]) -> Any:
    """The output for two inputs of `shape`. No statistic or mode changes; lazy layers get their sizes."""
    modes = {layer: layer.training for layer in module.modules()}
    like = next((p for p in module.parameters() if not nn.parameter.is_lazy(p)), torch.empty(0))
    module.eval()
    try:
        return module(like.new_zeros(2, *shape))
    finally:
        for layer, training in modes.items():
            layer.training = training


def describe_output(output: Any) -> str:
    return str(["N", *output.shape[1:]]).replace("'", "") if isinstance(output, Tensor) else type(output).__name__


def require_shape(module: nn.Module, given: tuple[int, ...], wanted: tuple[int, ...], label: str) -> None:
    output = dry_run(module, given)
    if not isinstance(output, Tensor) or output.shape != (2, *wanted):
        given_text, wanted_text = (describe_output(torch.empty(0, *shape)) for shape in (given, wanted))
        raise UserError(f"{label} maps {given_text} to {describe_output(output)}, and must give {wanted_text}.")


def _contiguous(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.contiguous() for x in inputs)
