"""The `conv` group: what becomes of a backbone's convolutions larger than 1×1."""

import math

import torch
from torch import nn

from convsmith.core.errors import UserError
from convsmith.layers.foreign import as_foreign, dry_run, require_shape
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone
from convsmith.models.spec import ConvConfig, SteerableConfig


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
    layer = as_foreign(config.create(conv), config.label)
    require_shape(layer, given, wanted, f"{config.label}, in place of {name},")
    return layer
