"""Where in an image a network finds the evidence for its answer.

Evidence is a map's activations times the gradient of the winning logit (HiResCAM: Draelos and Carin, 2020). Before a
global average and a linear classifier, its sum over the channels is Zhou et al.'s class activation map.
"""

import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import colormaps
from torch import Tensor, nn

from convsmith.core.messages import UserError
from convsmith.models.classifier import Classifier

_LEAST_SIDE = 224
WORDS_PER_CLASS = 5
PATCHES_PER_WORD = 8


@dataclass(frozen=True)
class Evidence:
    logits: Tensor
    maps: Tensor  # (images, height, width)
    words: Tensor | None  # a BoW head's activations: (images, words, height, width)
    word_evidence: Tensor | None  # (images, words)


def find_evidence(network: Classifier, images: Tensor) -> Evidence:
    """For the class that the network, in evaluation mode, gives each image."""
    maps: list[Tensor] = []
    words: list[Tensor] = []

    def keep_last_map(_: nn.Module, __: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim > 2 and output.shape[2:].numel() > 1:
            maps[:] = [output]

    whole = network.spec.head.kind == "own"  # a library's model, which pools and classifies by itself
    with ExitStack() as hooks, torch.enable_grad():
        if whole:
            for layer in network.backbone.modules():
                hooks.enter_context(layer.register_forward_hook(keep_last_map))
        else:
            hooks.enter_context(network.backbone.register_forward_hook(lambda _, __, output: maps.append(output)))
        if network.spec.head.kind in ("bow", "bow_resnet"):
            layer = network.head.get_submodule("words")
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: words.append(output)))
        logits = network(images.detach().requires_grad_().clone())
        if not (maps and maps[0].ndim == 4 and maps[0].shape[2] == maps[0].shape[3]):
            raise UserError(f"task.heatmaps needs a feature map, and {network.spec.model.describe()} has none.")
        gradients = torch.autograd.grad(logits.topk(1).values.sum(), [*maps, *words])
    heat = (maps[0].detach() * gradients[0]).sum(1)
    if not words:
        return Evidence(logits.detach(), heat, None, None)
    return Evidence(logits.detach(), heat, words[0].detach(), (words[0].detach() * gradients[1]).sum((2, 3)))


def overlay(pixels: Tensor, evidence: Tensor) -> Tensor:
    """(side, side, 3) uint8 pixels, enlarged if they are few, and coloured where the evidence is positive."""
    factor = math.ceil(_LEAST_SIDE / len(pixels))
    image = pixels.cpu().repeat_interleave(factor, 0).repeat_interleave(factor, 1).numpy()
    heat = F.interpolate(evidence.cpu()[None, None], image.shape[:2], mode="bilinear")[0, 0].relu()
    shares = (heat / heat.max().clamp_min(1e-12)).numpy()
    colors = colormaps["inferno"](shares, bytes=True)[..., :3]
    return torch.from_numpy(np.rint(0.45 * image + 0.55 * colors).astype(np.uint8))


class Patch(NamedTuple):
    image: int
    activation: float
    row: int  # of the word's map
    column: int


class Vocabulary:
    """The words of a BoW head that weigh most in each class, and the patches that excite them most."""

    def __init__(self) -> None:
        self.images_per_class: Counter[int] = Counter()
        self._evidence: dict[int, Tensor] = {}
        self._best: list[Tensor] = []  # activations, images and cells, each (patches, words)
        self._side = 0

    def add(self, evidence: Evidence, images: Tensor, classes: list[int]) -> None:
        """`images` are their indices, and `classes` what they were taken for."""
        assert evidence.words is not None and evidence.word_evidence is not None
        for label, by_word in zip(classes, evidence.word_evidence.cpu(), strict=True):
            self._evidence[label] = self._evidence.get(label, 0) + by_word
        self.images_per_class.update(classes)
        self._side = evidence.words.shape[3]
        activations, cells = evidence.words.cpu().flatten(2).max(2)  # one patch an image
        found = [activations, images[:, None].expand_as(cells), cells]
        if self._best:
            found = [torch.cat(pair) for pair in zip(self._best, found, strict=True)]
        best = found[0].topk(min(PATCHES_PER_WORD, len(found[0])), dim=0).indices
        self._best = [values.gather(0, best) for values in found]

    def words_of(self, label: int) -> dict[int, float]:
        """Each with what it adds to the logit, on average over the images that were given this class."""
        means = self._evidence[label] / self.images_per_class[label]
        values, words = means.topk(min(WORDS_PER_CLASS, len(means)))
        return dict(zip(words.tolist(), values.tolist(), strict=True))

    def patches_of(self, word: int) -> list[Patch]:
        rows = zip(*(values[:, word].tolist() for values in self._best), strict=True)
        return [Patch(image, activation, *divmod(cell, self._side)) for activation, image, cell in rows]

    def cut(self, pixels: Tensor, patch: Patch) -> Tensor:
        """The patch's cell and its neighbours, which is less than all that the word can see."""
        size = len(pixels)
        side = min(size, max(round(size / 4), round(2 * size / self._side)))
        centers = ((cell + 0.5) * size / self._side for cell in (patch.row, patch.column))
        top, left = (min(max(0, round(center - side / 2)), size - side) for center in centers)
        return pixels[top : top + side, left : left + side]
