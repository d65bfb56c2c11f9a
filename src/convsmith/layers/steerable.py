"""A convolution whose filters are sums of fixed steerable ones, and turning any module's convolutions into it."""

import copy
import warnings
from collections import Counter
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.layers.basis import steerable_basis


class SteerableConv2d(nn.Module):
    """The projection of `conv` onto the steerable basis. It has one coefficient per basis filter and channel pair."""

    basis: Tensor

    def __init__(self, conv: nn.Conv2d, order: int | None = None, sigma: float | None = None) -> None:
        super().__init__()
        size = conv.kernel_size[0]
        self.order = size - 1 if order is None else min(order, size - 1)
        self.in_channels, self.out_channels, self.groups = conv.in_channels, conv.out_channels, conv.groups
        self.kernel_size, self.stride, self.dilation = conv.kernel_size, conv.stride, conv.dilation
        self.padding, self.padding_mode = conv.padding, conv.padding_mode
        self._margins = conv._reversed_padding_repeated_twice
        self._held: Tensor | None = None

        self.register_buffer("basis", steerable_basis(size, self.order, sigma).to(conv.weight))
        coefficients = conv.weight.detach().flatten(2) @ self.basis.flatten(1).T
        self.coefficients = nn.Parameter(coefficients, conv.weight.requires_grad)
        self.bias = conv.bias
        self.train(conv.training)

    @property
    def weight(self) -> Tensor:
        """The (out, in, k, k) filters."""
        if self._held is not None:
            return self._held
        # Under autocast the filters are rounded once, by the convolution, as a standard layer's are.
        with torch.autocast("cuda" if self.basis.is_cuda else "cpu", enabled=False):
            return (self.coefficients @ self.basis.flatten(1)).unflatten(2, self.kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        x = F.pad(x, self._margins, self.padding_mode)
        return F.conv2d(x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)

    def fold(self) -> nn.Conv2d:
        """The ordinary convolution that computes the same function."""
        geometry = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")
        arguments = {name: getattr(self, name) for name in (*geometry, "padding_mode")}
        conv = nn.Conv2d(**arguments, bias=False, device="meta")
        conv.weight = nn.Parameter(self.weight.detach(), self.coefficients.requires_grad)
        conv.bias = self.bias
        return conv.train(self.training)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, order={self.order}, "
            f"stride={self.stride}, padding={self.padding}, groups={self.groups}"
        )


@torch.no_grad()
def hold_filters(network: nn.Module, hold: bool) -> None:
    """Build the filters once for a whole evaluation. Release them before the coefficients change."""
    for layer in network.modules():
        if isinstance(layer, SteerableConv2d):
            layer._held = None
            if hold:
                layer._held = layer.weight.contiguous(memory_format=torch.channels_last)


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
    return fold_in_place(_copy(module))


def fold_in_place(module: nn.Module) -> nn.Module:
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
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = (value for value in attributes if getattr(value, "grad_fn", None))
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})
