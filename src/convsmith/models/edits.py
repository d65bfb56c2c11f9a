"""The `conv`, `activation`, `norm` and `surgery` groups, which replace the layers of a built network."""

import math
import re
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode

from convsmith.core.messages import UserError
from convsmith.core.registry import PartConfig
from convsmith.layers.foreign import create_layer, describe_output, dry_run, require_shape
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone
from convsmith.models.spec import ConvConfig, NetworkSpec, SteerableConfig

# Rectifiers and their smooth relatives, by the name of the class or function. Gates such as Sigmoid are not among them.
_ACTIVATION = re.compile(r"\w*(elu|silu|swish|mish)(6|tanh|me|_)?", re.IGNORECASE)


def replace_convs(backbone: Backbone, config: ConvConfig, untrained: bool = False) -> None:
    """Replaces the backbone's standard convolutions in place. `untrained` says that their weights are random."""
    if config.kind == "standard":
        return
    layers = list(backbone.steerable_layers())
    if not layers:
        raise UserError(f"{config.label} finds no plain, square convolution larger than 1×1 in this model.")
    for name, conv in layers:
        layer = config.build(name, conv)
        if untrained and config.kind == "steerable":
            with torch.no_grad():  # projecting random filters keeps m of their k² dimensions, and of their variance
                layer.coefficients.mul_(layer.kernel_size[0] / math.sqrt(len(layer.basis)))
        backbone.set_submodule(name, layer)


def steerable_conv(config: SteerableConfig, name: str, conv: nn.Conv2d) -> SteerableConv2d:
    sigma = max(1.0, (conv.kernel_size[0] - 1) / 6) if config.sigma == "narrow" else config.sigma
    return SteerableConv2d(conv, config.layer_orders.get(name, config.order), sigma)


def registered_conv(config: ConvConfig, name: str, conv: nn.Conv2d) -> nn.Module:
    side = 4 * conv.kernel_size[0] * conv.dilation[0]
    given = conv.in_channels, side, side
    wanted = tuple(dry_run(conv, given).shape[1:])
    layer = create_layer(config, conv)
    require_shape(layer, given, wanted, f"{config.label}, in place of {name},")
    return layer


def edit_network(network: nn.Module, spec: NetworkSpec) -> None:
    """Applies the spec's activation, norm and surgery in place."""
    image = 3, spec.image_size, spec.image_size
    tries_them = not spec.supports("meta")  # parts that run there are known to fit
    if not spec.activation.is_default:
        names = _find(network, spec.activation, lambda layer: _ACTIVATION.fullmatch(type(layer).__name__))
        if tries_them:
            _refuse_functions(network, names, spec.activation, image)
        layers = {name: create_layer(spec.activation) for name in names}
        _put_in(network, layers, spec.activation, image if tries_them else None)
    if not spec.norm.is_default:
        names = _find(network, spec.norm, lambda layer: isinstance(layer, _NormBase | nn.GroupNorm | nn.LayerNorm))
        layers = {name: _new_norm(network.get_submodule(name), spec.norm) for name in names}
        _put_in(network, layers, spec.norm, image if tries_them else None)
    if not spec.surgery.is_default:
        returned = spec.surgery.bind()(network)
        if isinstance(returned, nn.Module) and returned is not network:
            raise UserError(f"{spec.surgery.label} returned another network. It must edit the one that it gets.")
        if tries_them:
            require_shape(network, image, (spec.num_classes,), f"After {spec.surgery.label}, the network")


def _find(network: nn.Module, part: PartConfig, is_replaced: Callable[[nn.Module], object]) -> list[str]:
    """The names of the layers that `part` replaces. A layer inside one of them goes with it."""
    names: list[str] = []
    for name, layer in network.named_modules(remove_duplicate=False):
        is_block = any(isinstance(inner, nn.Conv2d | nn.Linear) for inner in layer.children())  # such as ConvBnReLU
        if is_replaced(layer) and not is_block and not (names and name.startswith(f"{names[-1]}.")):
            names.append(name)
    if not names:
        raise UserError(f"{part.label} finds no {part.its_group} layer to replace in this network.")
    return names


def _put_in(network: nn.Module, layers: dict[str, nn.Module], part: PartConfig, image: tuple[int, ...] | None) -> None:
    """Sets the layers under their names. With the shape of an `image`, a pass shows that each keeps its input's."""

    def require_same_shape(_: nn.Module, inputs: tuple[Tensor], output: Any) -> None:
        if not isinstance(output, Tensor) or output.shape != inputs[0].shape:
            given = describe_output(inputs[0])
            raise UserError(f"{part.label} maps {given} to {describe_output(output)}, and must keep the shape.")

    for name, layer in layers.items():
        network.set_submodule(name, layer)
    if image:
        with ExitStack() as hooks:
            for layer in layers.values():
                made_by_part = layer.norm if isinstance(layer, _AsMaps) else layer
                hooks.enter_context(made_by_part.register_forward_hook(require_same_shape))
            dry_run(network, image)


def _refuse_functions(network: nn.Module, names: list[str], part: PartConfig, image: tuple[int, ...]) -> None:
    """With its activation layers taken out, a network that still rectifies would keep some of its own activations."""

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if _ACTIVATION.fullmatch(name := getattr(function, "__name__", "")):
                raise UserError(f"{part.label} replaces layers such as nn.ReLU; this network calls {name}() itself.")
            return function(*args, **(kwargs or {}))

    for name in names:
        network.set_submodule(name, nn.Identity())
    with Watch():
        dry_run(network, image)


def _new_norm(old: Any, part: PartConfig) -> nn.Module:
    is_layer_norm = isinstance(old, nn.LayerNorm)
    channels = old.normalized_shape[-1] if is_layer_norm else getattr(old, "num_features", None) or old.num_channels
    new = create_layer(part, channels)
    if (parameters := list(old.parameters())) and not any(parameter.requires_grad for parameter in parameters):
        new.requires_grad_(False)  # or the rows would differ in more than their norm
    if is_layer_norm and "2d" not in type(old).__name__:
        new = _AsMaps(new, channel_axis=-1)
    elif isinstance(old, nn.BatchNorm1d):
        new = _AsMaps(new, channel_axis=1)
    if hasattr(old, "act"):  # timm's norms hold the activation that follows them
        new = nn.Sequential(OrderedDict(norm=new, drop=getattr(old, "drop", nn.Identity()), act=old.act))
    return new


class _AsMaps(nn.Module):
    """Lets a norm for NCHW maps take vectors, tokens or channels-last maps."""

    def __init__(self, norm: nn.Module, channel_axis: int) -> None:
        super().__init__()
        self.norm, self.channel_axis = norm, channel_axis

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(self.channel_axis, 1)
        maps = x if x.ndim == 4 else x[..., None].flatten(2)[..., None]
        return self.norm(maps).reshape(x.shape).movedim(1, self.channel_axis)
