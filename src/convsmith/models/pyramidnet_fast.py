"""A PyramidNet for the lowest error in little time, after the ideas of Keller Jordan's cifar10-airbench."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn

from convsmith.models.configs import PyramidNetConfig
from convsmith.models.pyramidnet import PyramidNet, PyramidUnit, plan_widths
from convsmith.models.spec import NetworkSpec

WHITENED_CHANNELS = 24


class PatchComponents(nn.Conv2d):
    """Fixed 2×2 filters: Haar's four patterns in brightness and two opponent colours, and their negatives.

    In photographs these are close to a patch's principal components, so a BatchNorm after them whitens it. With both
    signs, a rectifier after that loses nothing.
    """

    def __init__(self) -> None:
        super().__init__(3, WHITENED_CHANNELS, 2, padding="same", padding_mode="replicate", bias=False)
        haar = F.normalize(torch.tensor([[1.0, 1], [1, -1]]))
        colors = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
        filters = torch.einsum("ac,bh,dw->abdchw", colors, haar, haar).reshape(12, 3, 2, 2)
        del self.weight
        self.register_buffer("weight", torch.cat([filters, -filters]))


class FastPyramidNet(PyramidNet):
    """The paper's units, with GELU for ReLU and max-pools for strides, after a stem that whitens."""

    first_stage_halves = True
    bn_eps = 5e-4  # a smaller one would let whitening amplify the finest colour patterns, which are mostly noise

    def __init__(self, config: PyramidNetConfig, spec: NetworkSpec) -> None:
        stem = OrderedDict(components=PatchComponents(), bn=nn.BatchNorm2d(WHITENED_CHANNELS), gelu=nn.GELU())
        super().__init__(nn.Sequential(stem), WHITENED_CHANNELS, stem_stride=1)
        widths, bottleneck = plan_widths(config, WHITENED_CHANNELS, small=True)

        def make_unit(in_channels: int, width: int, stride: int) -> PyramidUnit:
            is_first = not self.units()
            return PyramidUnit(config, in_channels, width, stride, bottleneck, normalized_input=is_first)

        self.add_stages(widths, make_unit)
        self.tail = nn.Sequential(OrderedDict(bn=nn.BatchNorm2d(self.out_channels), gelu=nn.GELU()))

    @torch.no_grad()
    def initialize(self, layer: nn.Module) -> None:
        """A 3×3 layer begins by passing its input on. Its further filters keep PyTorch's small random values."""
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            nn.init.dirac_(layer.weight[: layer.in_channels])
        elif not isinstance(layer, PatchComponents):
            super().initialize(layer)
