"""A BoW head's vocabulary: the words that weigh most in each class, and the patches that excite them most."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from convsmith.analysis.evidence import Evidence

WORDS_PER_CLASS = 5
PATCHES_PER_WORD = 8


class Patch(NamedTuple):
    image: int
    activation: float
    row: int  # of the word's map
    column: int


class Vocabulary:
    """Takes batch after batch, and keeps only each word's best patches and each class's sums."""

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
