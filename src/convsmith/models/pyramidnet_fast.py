"""A PyramidNet for the lowest error in little time, after the ideas of Keller Jordan's cifar10-airbench."""

from collections import OrderedDict
from functools import partial
from typing import Literal

import torch
from torch import nn

from convsmith.core.errors import UserError
from convsmith.core.registry import register_kind
from convsmith.layers.blocks import HalvingPool
from convsmith.layers.whitening import WHITENED_CHANNELS, PatchComponents
from convsmith.models.backbone import Backbone, BuildFor
from convsmith.models.pyramidnet import PyramidNet, PyramidNetConfig, layout, unit_widths


class FastPyramidNet(PyramidNet):
    first_stage_halves = True
    bn_eps = 5e-4  # or whitening would amplify the finest colour patterns, which are mostly noise

    def build_stem(self, small: bool) -> tuple[nn.Module, int, int]:
        layers = OrderedDict(components=PatchComponents(), bn=nn.BatchNorm2d(WHITENED_CHANNELS), gelu=nn.GELU())
        return nn.Sequential(layers), WHITENED_CHANNELS, 1

    @torch.no_grad()
    def initialize(self, layer: nn.Module) -> None:
        """A 3×3 layer begins by passing its input on. Its further filters keep PyTorch's small random values."""
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            nn.init.dirac_(layer.weight[: layer.in_channels])
        elif not isinstance(layer, PatchComponents):
            super().initialize(layer)


@register_kind("model")
class FastPyramidNetConfig(PyramidNetConfig):
    kind: Literal["pyramidnet_fast"]  # type: ignore[assignment]

    def plan(self, small: bool) -> tuple[int, str, tuple[int, ...]]:
        return WHITENED_CHANNELS, *layout(self.depth, self.unit, small=True)

    def build(self, target: BuildFor) -> Backbone:
        if self.shortcut == "preactivated":
            raise UserError("model.shortcut=preactivated is for model=preact_resnet.")
        stem, unit, counts = self.plan(target.small)
        widths = unit_widths(self.growth, self.alpha or 0, stem, counts)
        expansion = 4 if unit == "bottleneck" else 1
        network = FastPyramidNet(widths, True, partial(self.branch, unit), expansion, self.shortcut)
        network.tail.relu = nn.GELU()
        if self.is_own:  # the stem has just normalised and rectified
            first = network.stages.get_submodule("0.0")
            layers = first.get_submodule("branch").named_children()
            first.branch = nn.Sequential(OrderedDict(named for named in layers if named[0] not in ("bn1", "gelu1")))
        return network

    def branch(self, unit: str, in_channels: int, width: int, stride: int) -> nn.Module:
        """The paper's, with GELU for ReLU, and with a max-pool after the convolution that would have had a stride."""
        usual = super().branch(unit, in_channels, width, stride)
        if not self.is_own:
            return usual
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for name, layer in usual.named_children():
            layers[name.replace("relu", "gelu")] = nn.GELU() if isinstance(layer, nn.ReLU) else layer
            if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2):
                layer.stride = 1, 1
                layers["pool"] = HalvingPool()
        return nn.Sequential(layers)
