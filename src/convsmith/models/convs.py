"""The `conv` group: what becomes of a backbone's convolutions larger than 1×1."""

import math
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator
from torch import nn

from convsmith.core.errors import UserError
from convsmith.core.registry import PluginConfig, register_kind
from convsmith.core.schema import Schema
from convsmith.layers.foreign import as_foreign, dry_run, require_shape
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone


class Conv(Schema):
    name: str
    kind: str

    def replacement(self, name: str, conv: nn.Conv2d) -> nn.Module:
        raise NotImplementedError

    def apply(self, backbone: Backbone, untrained: bool = False) -> None:
        """Replace the backbone's standard convolutions in place."""
        if self.kind == "standard":
            return
        layers = list(backbone.steerable_layers())
        if not layers:
            raise UserError(f"conv={self.name} finds no plain, square convolution larger than 1×1 in this model.")
        for name, conv in layers:
            assert isinstance(conv, nn.Conv2d)
            layer = self.replacement(name, conv)
            if untrained and self.kind == "steerable" and isinstance(layer, SteerableConv2d):
                with torch.no_grad():  # projecting random filters keeps m of their k² dimensions, and of their variance
                    layer.coefficients.mul_(layer.kernel_size[0] / math.sqrt(len(layer.basis)))
            backbone.set_submodule(name, layer)


@register_kind("conv")
class ConvConfig(Conv):
    kind: Literal["standard", "steerable"]
    order: NonNegativeInt | None = None
    sigma: PositiveFloat | Literal["narrow"] | None = None
    layer_orders: dict[str, NonNegativeInt] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind == "standard" and (self.order is not None or self.sigma or self.layer_orders):
            raise UserError("conv.order and conv.sigma need conv=steerable.")
        return self

    def replacement(self, name: str, conv: nn.Conv2d) -> SteerableConv2d:
        sigma = max(1.0, (conv.kernel_size[0] - 1) / 6) if self.sigma == "narrow" else self.sigma
        return SteerableConv2d(conv, self.layer_orders.get(name, self.order), sigma)


@register_kind("conv")
class PluginConv(Conv, PluginConfig):
    group: ClassVar[str] = "conv"
    kind: Literal["plugin"]

    def replacement(self, name: str, conv: nn.Conv2d) -> nn.Module:
        side = 4 * conv.kernel_size[0] * conv.dilation[0]
        given = conv.in_channels, side, side
        wanted = tuple(dry_run(conv, given).shape[1:])
        layer = as_foreign(self.create(conv), f"conv={self.name}")
        require_shape(layer, given, wanted, f"conv={self.name}, in place of {name},")
        return layer
