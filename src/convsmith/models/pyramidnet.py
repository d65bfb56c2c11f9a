"""PyramidNets (Han, Kim and Kim, CVPR 2017), their stagewise baseline, and ours for little time."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.core.messages import UserError
from convsmith.core.registry import OUR_UNITS
from convsmith.layers.blocks import HalvingPool, bare_conv, bn_relu, conv_bn, imagenet_stem
from convsmith.layers.norm import CpuSyncBatchNorm
from convsmith.layers.padded import Padded, PaddingPlan, padded_width, run_padded
from convsmith.layers.shortcuts import Shortcut, add_leading, add_widened, widen
from convsmith.models.backbone import Execution, ResidualNet, ResidualUnit, registered_branch, units_per_stage
from convsmith.models.configs import LARGEST_SMALL_IMAGE, FastPyramidNetConfig, Growth, PyramidNetConfig
from convsmith.models.resnet import PreActResNet
from convsmith.models.spec import NetworkSpec

LARGE_DEPTHS: dict[int, tuple[str, tuple[int, ...]]] = {
    18: ("basic", (2, 2, 2, 2)),
    34: ("basic", (3, 4, 6, 3)),
    50: ("bottleneck", (3, 4, 6, 3)),
    101: ("bottleneck", (3, 4, 23, 3)),
    152: ("bottleneck", (3, 8, 36, 3)),
    200: ("bottleneck", (3, 24, 36, 3)),
}
WHITENED_CHANNELS = 24


def layout(depth: int, unit: str | None, small: bool) -> tuple[str, tuple[int, ...]]:
    """The unit type and the units per stage. With no `unit`, small networks are basic; large ones follow the depth.

    A registered unit counts as two layers in a small network, and goes with any depth of a large one.
    """
    if small:
        unit = unit or "basic"
        return unit, (units_per_stage(depth, 3 if unit == "bottleneck" else 2, 2, f"{unit} units"),) * 3
    depths = [key for key, (usual_unit, _) in LARGE_DEPTHS.items() if unit == usual_unit or unit not in OUR_UNITS]
    if depth not in depths:
        raise UserError(
            f"model.depth={depth} does not fit{f' {unit} units on' if unit else ''} images larger than "
            f"{LARGEST_SMALL_IMAGE} pixels. Use one of {', '.join(map(str, depths))}."
        )
    return unit or LARGE_DEPTHS[depth][0], LARGE_DEPTHS[depth][1]


def unit_widths(growth: Growth, alpha: float, stem: int, counts: Sequence[int]) -> list[list[int]]:
    """Each unit's width, stage by stage. The last is `alpha` more than the `stem`'s, or `alpha` times it."""
    total = sum(counts)

    def width(stage: int, j: int) -> int:
        if growth == "stagewise":
            return stem << stage
        if growth == "additive":  # in exact arithmetic, so that a half always rounds up
            return math.floor(stem + Fraction(str(alpha)) * j / total + Fraction(1, 2))
        return math.floor(stem * alpha ** (j / total) + 0.5)

    numbers = itertools.count(1)
    return [[width(stage, next(numbers)) for _ in range(count)] for stage, count in enumerate(counts)]


def plan_widths(config: PyramidNetConfig, stem: int, small: bool) -> tuple[list[list[int]], bool]:
    """Each unit's width after `model.width_multiplier`, stage by stage, and whether the units are bottlenecks."""
    unit, counts = layout(config.depth, config.unit, small)
    stages = unit_widths(config.growth, config.alpha or 0, stem, counts)
    return [[config.scaled(width) for width in stage] for stage in stages], unit == "bottleneck"


def pyramid_branch(
    config: PyramidNetConfig, in_channels: int, width: int, stride: int, bottleneck: bool, normalized_input: bool
) -> nn.Sequential:
    """BatchNorm, ReLU and a convolution, two or three times. A `normalized_input` needs no first BatchNorm and ReLU.

    The fast network has GELU for ReLU, and a max-pool after the convolution that would have had a stride.
    """
    fast = isinstance(config, FastPyramidNetConfig)
    convs = [(width, 3, stride), (width, 3, 1)]
    if bottleneck:
        convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = in_channels
    for n, (out_channels, kernel, conv_stride) in enumerate(convs, 1):
        if n > 1 or not normalized_input:
            layers[f"bn{n}"] = nn.BatchNorm2d(channels)
            if n > 1 or config.first_relu:
                layers[f"relu{n}"] = nn.GELU() if fast else nn.ReLU(inplace=True)
        layers[f"conv{n}"] = bare_conv(channels, out_channels, kernel, 1 if fast else conv_stride)
        if fast and conv_stride > 1:
            layers["pool"] = HalvingPool()
        channels = out_channels
    if config.final_bn:
        layers[f"bn{len(convs) + 1}"] = nn.BatchNorm2d(channels)
    return nn.Sequential(layers)


class PyramidUnit(ResidualUnit):
    def __init__(
        self,
        config: PyramidNetConfig,
        in_channels: int,
        width: int,
        stride: int,
        bottleneck: bool,
        normalized_input: bool = False,
    ) -> None:
        super().__init__(in_channels, 4 * width if bottleneck else width, stride)
        branch = registered_branch(config, in_channels, self.out_channels, stride)
        if branch is None:
            branch = pyramid_branch(config, in_channels, width, stride, bottleneck, normalized_input)
        self.branch = branch
        self.padded: Padded = {}  # during a pass, the padded tensors of the whole network
        narrows = self.out_channels < in_channels  # after a stem whose width is fixed
        self.shortcut = Shortcut("projection" if narrows else config.shortcut, in_channels, self.out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        multiple = self.execution.pad_widths_to
        if self.deleted:
            return widen(self.shortcut(x), padded_width(self.out_channels, multiple))
        if multiple == 1:
            branch = self.branch(x)
        else:
            branch = x
            for layer in self.branch.children():
                branch = run_padded(layer, branch, multiple, self.padded)
        fuse = self.execution.fuse_shortcuts and not torch.compiler.is_compiling()
        return (add_leading if fuse else add_widened)(self.noise(branch), self.shortcut(x))


class PyramidNet(ResidualNet):
    is_padded = False
    _multiple = 1  # to which `_plan` pads; 1 if every layer pads itself
    _plan: PaddingPlan | None = None
    _planned: Sequence[object] = ()  # the layers that it was made for, and their shapes

    def forward(self, x: Tensor) -> Tensor:
        self.step_aside_for_hooks()
        x = self.stem(x)
        plan = None if torch.compiler.is_compiling() or x.is_meta else self._current_plan()
        with plan.filling(self._padded) if plan else nullcontext():
            x = self.stages(x)
        if self.is_padded and x.shape[1] > self.out_channels:
            x = x[:, : self.out_channels].contiguous(memory_format=torch.channels_last)
        return self.tail(x)

    def apply_execution(self, execution: Execution) -> None:
        # Projections and synchronised BatchNorm have no padded form.
        projects = any(isinstance(layer, Shortcut) and layer.kind != "identity_zeros" for layer in self.modules())
        if projects or any(isinstance(layer, nn.SyncBatchNorm | CpuSyncBatchNorm) for layer in self.modules()):
            execution = replace(execution, pad_widths_to=1)
        self.is_padded = execution.pad_widths_to > 1
        super().apply_execution(execution)
        self._padded: Padded = {}
        self._multiple, self._planned = 1 if execution.recompute_activations else execution.pad_widths_to, ()

    def _current_plan(self) -> PaddingPlan | None:
        """It is made anew if a layer has been replaced or reshaped since the last pass."""
        if self._multiple == 1:
            return None
        units = [unit for stage in self.stages for unit in stage.children() if isinstance(unit, PyramidUnit)]
        if any(unit.deleted for unit in units):
            return None
        layers = (layer for unit in units for layer in unit.branch._modules.values() if layer is not None)
        present = [(layer, [p.shape for p in layer._parameters.values() if p is not None]) for layer in layers]
        if present != self._planned:
            for unit in units:
                unit.padded = self._padded
            widths = (padded_width(unit.out_channels, self._multiple) for unit in units[:-1])
            branches = zip((unit.branch.children() for unit in units), [units[0].in_channels, *widths], strict=True)
            self._plan, self._planned = PaddingPlan(branches, self._multiple), present
        return self._plan


def pyramidnet(config: PyramidNetConfig, spec: NetworkSpec) -> ResidualNet:
    base = 16 if spec.small else 64
    widths, bottleneck = plan_widths(config, base, spec.small)
    if config.shortcut == "preactivated":
        return PreActResNet(config, widths, spec.small, bottleneck)
    width = config.scaled(base)
    stem = conv_bn(3, width, 3, relu=False) if spec.small else imagenet_stem(width)
    network = PyramidNet(stem, width, 1 if spec.small else 4)
    network.add_stages(widths, partial(PyramidUnit, config, bottleneck=bottleneck))
    network.tail = bn_relu(network.out_channels)
    return network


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


class PatternGains(nn.Module):
    """Fixed gains and biases for whitened `PatchComponents`, about where training would take their BatchNorm's.

    Of each four patterns, the three edges count for more than the mean. They are a layer that `norm=` leaves alone.
    """

    gain: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("gain", [0.7, 2, 2, 2]), ("bias", [0.3, 1, 1, 1])):
            self.register_buffer(name, torch.tensor(values).repeat(WHITENED_CHANNELS // 4).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.gain.to(x.dtype)).add_(self.bias)


class FastPyramidNet(PyramidNet):
    """The paper's units, with GELU for ReLU and max-pools for strides, after a stem that whitens.

    It is for the lowest error in little time, after the ideas of Keller Jordan's cifar10-airbench.
    """

    first_stage_halves = True
    bn_eps = 5e-4  # a smaller one would let whitening amplify the finest colour patterns, which are mostly noise

    def __init__(self, config: FastPyramidNetConfig, spec: NetworkSpec) -> None:
        stem = nn.Sequential(OrderedDict(components=PatchComponents(), bn=nn.BatchNorm2d(WHITENED_CHANNELS)))
        if config.fixed_stem:  # which spares the first convolution the gradient of its input
            stem.requires_grad_(False).add_module("gains", PatternGains())
        stem.add_module("gelu", nn.GELU())
        super().__init__(stem, WHITENED_CHANNELS, stem_stride=1)
        self.first_noise = config.first_noise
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
            passing = layer.weight[: layer.in_channels]
            # Grey images leave the stem's colour channels constant. If they stayed so, each BatchNorm on their way
            # would multiply their gradient by 45, so the first layer mixes a little of the others in.
            is_first = layer is getattr(self.units()[0].branch, "conv1", None)
            noise = passing * (self.first_noise if is_first else 0.0)
            nn.init.dirac_(passing).add_(noise)
        elif not isinstance(layer, PatchComponents):
            super().initialize(layer)
