"""`recipe.mirror_filters`: each filter of `pyramidnet_fast` trains together with its mirror image.

Channels come in pairs, and one's filters are the other's, mirrored. Mirroring an image then only mirrors the maps and
swaps the pairs, so a step learns from the batch and its mirror image for the price of one. The weights stay those of an
ordinary network. A head is tied too if it is one of ours that pools the whole map.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from convsmith.core.seeding import seeded
from convsmith.layers.blocks import Blur, MaxPool
from convsmith.layers.repacking import Repacking
from convsmith.layers.shortcuts import Shortcut
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone
from convsmith.models.classifier import Classifier, create_network
from convsmith.models.pyramidnet import WHITENED_CHANNELS, PatchComponents
from convsmith.models.spec import FullyConnectedHead, LinearHead, NetworkSpec


class MirrorTies:
    """Which of a network's parameters are each other's mirror images. The network must stay on its device."""

    def __init__(self, network: Classifier) -> None:
        backbone, head = network.backbone, network.spec.head
        pools_globally = isinstance(head, LinearHead) and not isinstance(head, FullyConnectedHead)
        parameters = list(network.parameters() if pools_globally else backbone.parameters())
        # By parameter, its axes that count channels. The classes have no partners.
        axes = {parameter: range(min(2, parameter.ndim)) for parameter in parameters}
        if pools_globally:
            axes |= {parameter: range(1, parameter.ndim) for parameter in network.classifier.parameters()}
        self.partners = _partners(backbone, {tensor.shape[axis] for tensor in parameters for axis in axes[tensor]})
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]

        def mirrored(places: list[Tensor]) -> list[Tensor]:
            return [
                self._mirrored(one, axes[parameter]) for one, parameter in zip(places, self.parameters, strict=True)
            ]

        # All are mirrored in one operation, since a GPU would wait for one for each parameter.
        self._mirroring = Repacking(self.parameters, self.parameters, mirrored) if self.parameters else None
        # A steerable layer's coefficients are mirrored by a matrix, since its basis is closed under mirroring.
        self._matrices = {
            layer.coefficients: layer.basis.flip(2).flatten(1) @ layer.basis.flatten(1).T
            for layer in backbone.modules()
            if isinstance(layer, SteerableConv2d)
        }

    def _mirrored(self, tensor: Tensor, axes: range) -> Tensor:
        """With the pairs swapped along the `axes`, and with filters flipped from left to right."""
        for axis in axes:
            tensor = tensor.index_select(axis, self.partners[tensor.shape[axis]])
        return tensor.flip(3) if tensor.ndim == 4 else tensor

    def tie_weights(self) -> None:
        self._tie(self.parameters)

    def tie_gradients(self) -> None:
        self._tie([parameter.grad for parameter in self.parameters])

    @torch.no_grad()
    def _tie(self, tensors: Sequence[Tensor | None]) -> None:
        """Each becomes the mean of itself and its mirror image."""
        if self._mirroring is None:  # all are frozen
            return
        pairs = list(zip(self.parameters, tensors, strict=True))
        # A parameter stands in for a gradient that it lacks.
        images = self._mirroring.pad([parameter if tensor is None else tensor for parameter, tensor in pairs])
        present, mirrored = [], []
        for (parameter, tensor), image in zip(pairs, images, strict=True):
            if tensor is not None:
                matrix = self._matrices.get(parameter)
                present.append(tensor)
                mirrored.append(image if matrix is None else image @ matrix)
        if present:
            torch._foreach_add_(present, mirrored)
            torch._foreach_mul_(present, 0.5)


def _partners(backbone: Backbone, widths: set[int]) -> dict[int, Tensor]:
    """For each of the `widths`, the channel that each channel is paired with. Some are their own partners.

    The stem's filters say which of its channels are pairs. Shortcuts carry a map's channels into the first ones of a
    wider map, so a wider map begins with a narrower one's pairs, and its further channels pair with their neighbours.
    """
    filters = backbone.get_buffer("stem.components.weight").cpu()
    of_stem = (filters.flip(3).flatten(1) @ filters.flatten(1).T).argmax(1)
    carries_the_stem = backbone.units()[0].out_channels >= len(of_stem)
    partners, before = {len(of_stem): of_stem}, of_stem[:0]
    for width in sorted(widths - {len(of_stem)}):
        if carries_the_stem and len(before) < len(of_stem) < width:
            before = of_stem
        added = torch.arange(width - len(before))
        neighbors = torch.where(added % 2 == 0, added + 1, added - 1).clamp(max=len(added) - 1)
        partners[width] = before = torch.cat([before, len(before) + neighbors])
    return partners


@torch.no_grad()
def can_be_mirrored(spec: NetworkSpec) -> bool:
    """Whether tied parameters, whatever their values, give the mirrored maps for mirrored input.

    They do not if a part shuffles or groups channels, treats left and right differently, or keeps its filters in a form
    of its own. Tying would then only take half of its parameters away.
    """
    if spec.model.kind != "pyramidnet_fast":
        return False
    network = create_network(spec, seed=0).eval()
    if not isinstance(getattr(network.backbone.stem, "components", None), PatchComponents):  # a surgery has replaced it
        return False
    backbone, ties = network.backbone, MirrorTies(network)
    with seeded(0):
        for parameter in ties.parameters:
            inputs = math.prod(parameter.shape[1:])
            parameter.add_(torch.randn_like(parameter), alpha=0.5 / math.sqrt(inputs))
        ties.tie_weights()
        if _commutes_with_mirroring(backbone, ties, side=spec.image_size):
            return True
        # Taking every other pixel is off by one in the mirror image. That is only a small shift, and does no harm.
        _remove_subsampling(backbone)
        return _commutes_with_mirroring(backbone, ties, side=8)


def _commutes_with_mirroring(backbone: Backbone, ties: MirrorTies, side: int) -> bool:
    _, *rest_of_stem = backbone.stem.children()  # the fixed filters are of even size, and so off by a pixel too
    layers = nn.Sequential(*rest_of_stem, backbone.stages, backbone.tail)

    def mirrored(maps: Tensor) -> Tensor:
        return maps.flip(3)[:, ties.partners[maps.shape[1]]]

    maps = torch.randn(2, WHITENED_CHANNELS, side, side)
    try:
        found, wanted = layers(mirrored(maps)), mirrored(layers(maps))
    except (RuntimeError, ValueError, AssertionError, KeyError):  # a registered part has its own strides or widths
        return False
    return bool((found - wanted).norm() <= 1e-3 * wanted.norm())


def _remove_subsampling(backbone: Backbone) -> None:
    for name, layer in list(backbone.named_modules()):
        if isinstance(layer, MaxPool | nn.MaxPool2d | nn.AvgPool2d | nn.ConstantPad2d):
            backbone.set_submodule(name, nn.Identity())
        elif isinstance(layer, nn.Conv2d | SteerableConv2d):
            layer.stride = (1, 1)
        elif isinstance(layer, Blur | Shortcut):
            layer.stride = 1
