"""Turning any module's convolutions into steerable ones, and back."""

import copy
import warnings
from collections import Counter
from collections.abc import Mapping

from torch import nn

from convsmith.layers.steerable import SteerableConv2d


def to_steerable(module: nn.Module, order: int | None = None, sigma: float | None = None) -> nn.Module:
    """A copy of `module` with each convolution larger than 1×1 projected onto the steerable basis.

    Layers that cannot convert stay as they are. A warning lists them, as does `unconvertible`.
    """
    left = unconvertible(module)
    if left:
        listing = "; ".join(f"{name or 'the module'} ({reason})" for name, reason in left.items())
        warnings.warn(f"to_steerable left these layers alone: {listing}", stacklevel=2)
    module = _copy(module)
    layers = {name: layer for name, layer in module.named_modules() if is_spatial(layer) and name not in left}
    return replace(module, {c: SteerableConv2d(c, order, sigma) for c in layers.values() if isinstance(c, nn.Conv2d)})


def to_standard(module: nn.Module) -> nn.Module:
    """A copy of `module` with each steerable layer folded into the `nn.Conv2d` that computes the same function."""
    module = _copy(module)
    return replace(module, {layer: layer.fold() for layer in module.modules() if isinstance(layer, SteerableConv2d)})


def unconvertible(module: nn.Module) -> dict[str, str]:
    """The convolutions larger than 1×1 that `to_steerable` leaves alone, by name, each with the reason."""
    owners = Counter(id(parameter) for layer in module.modules() for parameter in layer.parameters(recurse=False))
    reasons = {}
    for name, layer in module.named_modules():
        if not isinstance(layer, nn.modules.conv._ConvNd) or not is_spatial(layer):
            continue
        if type(layer) is not nn.Conv2d:
            reasons[name] = f"a {type(layer).__name__}, not a plain Conv2d"
        elif layer.kernel_size[0] != layer.kernel_size[1]:
            reasons[name] = "its kernel is not square"
        elif layer._forward_pre_hooks or layer._forward_hooks:
            reasons[name] = "it has hooks"
        elif owners[id(layer.weight)] > 1:
            reasons[name] = "it shares its weight with another layer"
    return reasons


def is_spatial(layer: nn.Module) -> bool:
    """Whether `layer` is a convolution larger than 1×1."""
    return isinstance(layer, nn.modules.conv._ConvNd | SteerableConv2d) and max(layer.kernel_size) > 1


def replace(root: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """Swap layers in place, wherever they are used. Returns the root, which may be one of them."""
    for name, layer in list(root.named_modules(remove_duplicate=False)):
        if name and layer in replacements:
            root.set_submodule(name, replacements[layer])
    return replacements.get(root, root)


def _copy(module: nn.Module) -> nn.Module:
    # Pruning and weight-norm hooks leave computed tensors on their layers, which deepcopy refuses.
    computed = (
        value for layer in module.modules() for value in vars(layer).values() if getattr(value, "grad_fn", None)
    )
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})
