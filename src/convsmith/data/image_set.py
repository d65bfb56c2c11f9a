"""Labelled images, wherever their pixels are kept."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from PIL import Image

from convsmith.core.errors import UserError


class Source(Protocol):
    def name(self, row: int) -> str:
        """What identifies an image, wherever its data set is moved."""

    def open(self, row: int) -> Image.Image:
        """The image as RGB. Raises `BrokenImage`."""


@dataclass(frozen=True)
class ArraySource:
    pixels: np.ndarray  # (images, side, side, 3), uint8

    def name(self, row: int) -> str:
        return str(row)

    def open(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row])


@dataclass(frozen=True)
class ImageSet:
    """Some rows of a source, and their labels."""

    source: Source
    rows: np.ndarray
    labels: np.ndarray

    @classmethod
    def whole(cls, source: Source, labels: Sequence[int] | np.ndarray) -> Self:
        return cls(source, np.arange(len(labels)), np.asarray(labels, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return self.source.name(int(self.rows[index]))

    def open(self, index: int) -> Image.Image:
        return self.source.open(int(self.rows[index]))

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])

    def fingerprint(self) -> str:
        """A digest of the names and labels, in order."""
        digest = hashlib.blake2b(self.labels.tobytes(), digest_size=16)
        for index in range(len(self)):
            digest.update(ascii(self.name(index)).encode())
        return digest.hexdigest()

    def split(self, fraction: float, seed: int, purpose: str) -> tuple[Self, Self]:
        """What is kept and what is held out: `fraction` of each class, and one image at least for either side.

        An image's place in the draw depends on its name alone, so adding files moves few others across.
        """
        salted = (ascii((purpose, seed, self.name(index))).encode() for index in range(len(self)))
        draws = np.fromiter((hashlib.blake2b(text, digest_size=8).digest() for text in salted), "S8", len(self))
        order = np.lexsort((draws, self.labels))
        held = np.zeros(len(self), bool)
        for members in np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1):
            count = min(max(1, round(fraction * len(members))), len(members) - 1) if fraction < 1 else len(members)
            held[members[:count]] = True
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


@dataclass(frozen=True)
class Splits:
    """A data set as a task sees it. `train` and `val` are absent where only evaluation was asked for."""

    classes: list[str]
    train: ImageSet | None
    test: ImageSet
    val: ImageSet | None = None
    named: bool = True  # false where the label files give numbers only
    held_out: bool = False  # whether `test` was cut from the training images
    packed: bool = False
    departures: tuple[str, ...] = ()  # why errors on these images cannot be compared with published ones

    def fingerprint(self) -> str:
        return "-".join(images.fingerprint() for images in (self.train, self.test) if images is not None)

    def describe(self) -> str:
        parts = {
            "training": self.train,
            "validation": self.val,
            "held-out test" if self.held_out else "test": self.test,
        }
        counts = ", ".join(f"{len(images):,} {name}" for name, images in parts.items() if images is not None)
        return f"{counts} images in {len(self.classes):,} classes"

    def labelled_for(self, classes: Sequence[str] | None, count: int) -> ImageSet:
        """The test images with the labels of a network that has `count` outputs, named `classes` if it knows them."""
        if classes is None or not self.named:
            if len(self.classes) != count:
                raise UserError(
                    f"The checkpoint has {count} classes and the data has {len(self.classes)}, and there are no names "
                    "to match them by. Check data and data.root, or fine-tune with task=train."
                )
            return self.test
        places = {name: place for place, name in enumerate(classes)}
        labels = np.array([places.get(name, -1) for name in self.classes])[self.test.labels]
        if (labels < 0).any():
            unknown = self.classes[self.test.labels[labels.argmin()]]
            raise UserError(
                f"The checkpoint was not trained on the class '{unknown}'. Its classes begin {', '.join(classes[:3])}. "
                "Check data and data.root, or fine-tune with task=train."
            )
        return replace(self.test, labels=labels)
