"""Labelled images, wherever their pixels are kept."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from PIL import Image

from convsmith.data.groups import held_out_groups
from convsmith.data.identity import key_of, no_keys


class Source(Protocol):
    def name(self, row: int) -> str:
        """What a person knows an image by."""

    def open(self, row: int) -> Image.Image:
        """The image as RGB. Raises `BrokenImage`."""

    def num_bytes(self) -> int:
        """What `keys` would have to read, unless it samples."""
        return 0

    def keys(self, sampled: bool) -> np.ndarray:
        """The key of each row's content."""


@dataclass(frozen=True)
class ArraySource(Source):
    pixels: np.ndarray  # (images, side, side, 3), uint8

    def name(self, row: int) -> str:
        return str(row)

    def open(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row])

    def keys(self, sampled: bool) -> np.ndarray:
        return np.array([key_of(image.tobytes()) for image in self.pixels], np.uint64)


@dataclass(frozen=True)
class ImageSet:
    """Some rows of a source, and their labels."""

    source: Source
    rows: np.ndarray
    labels: np.ndarray
    keys: np.ndarray = field(default_factory=no_keys)  # empty until `identified`
    groups: np.ndarray = field(default_factory=no_keys)  # a key for each image's group, where there are groups

    @classmethod
    def whole(cls, source: Source, labels: Sequence[int] | np.ndarray, groups: Sequence[int] = ()) -> Self:
        return cls(source, np.arange(len(labels)), np.asarray(labels, np.int64), groups=np.array(groups, np.uint64))

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return self.source.name(int(self.rows[index]))

    def open(self, index: int) -> Image.Image:
        return self.source.open(int(self.rows[index]))

    def identified(self, sampled: bool) -> Self:
        return replace(self, keys=self.source.keys(sampled)[self.rows])

    def take(self, indices: np.ndarray) -> Self:
        keys, groups = (values[indices] if len(values) else values for values in (self.keys, self.groups))
        return replace(self, rows=self.rows[indices], labels=self.labels[indices], keys=keys, groups=groups)

    def without(self, keys: np.ndarray) -> Self:
        return self.take(np.flatnonzero(~np.isin(self.keys, keys)))

    def without_groups_of(self, keys: np.ndarray) -> Self:
        """Without these images, and without any other of their groups."""
        if not len(self.groups):
            return self.without(keys)
        return self.take(np.flatnonzero(~np.isin(self.groups, self.groups[np.isin(self.keys, keys)])))

    def in_content_order(self) -> Self:
        """The same order whatever the files are called."""
        return self.take(np.lexsort((self.keys, self.labels)))

    def fingerprint(self) -> str:
        """A digest of the contents and labels, in order."""
        return hashlib.blake2b(self.labels.tobytes() + self.keys.tobytes(), digest_size=16).hexdigest()

    def fingerprint_of_names(self) -> str:
        names = "".join(map(ascii, self.names())).encode()
        return hashlib.blake2b(self.labels.tobytes() + names, digest_size=16).hexdigest()

    def split(self, fraction: float, seed: int, purpose: str) -> tuple[Self, Self]:
        """What is kept and what is held out. Copies of an image count as one, and stay together, as groups do.

        Args:
            fraction: The share of each class that is held out.
            seed: Decides which images those are.
            purpose: Such as "test". Each purpose gets a draw of its own.
        """
        if len(self.groups) and fraction < 1:
            return self.parted(held_out_groups(self.labels, self.keys, self.groups, fraction, (purpose, seed)))
        by_label = np.argsort(self.labels, kind="stable")  # copies under two labels go with the lower
        _, firsts, copy_of = np.unique(self.keys[by_label], return_index=True, return_inverse=True)
        distinct, copy_of = self.take(by_label[firsts]), copy_of[np.argsort(by_label)]
        # An array's rows cannot be renamed, so their numbers identify them.
        identities = distinct.names() if isinstance(self.source, ArraySource) else distinct.keys.tolist()
        return self.parted(draw_held_out(distinct.labels, identities, fraction, (purpose, seed))[copy_of])

    def names(self) -> list[str]:
        return [self.name(index) for index in range(len(self))]

    def parted(self, held: np.ndarray) -> tuple[Self, Self]:
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


def draw_held_out(
    labels: np.ndarray, identities: Sequence[object], fraction: float, salt: tuple[str, int]
) -> np.ndarray:
    """Which images are held out: `fraction` of each class, and one image at least for either side.

    An image's place in the draw depends on its identity and the `salt` alone, so adding files moves few others across.
    """
    salted = (ascii((*salt, identity)).encode() for identity in identities)
    draws = np.fromiter((hashlib.blake2b(text, digest_size=8).digest() for text in salted), "S8", len(labels))
    order = np.lexsort((draws, labels))
    held = np.zeros(len(labels), bool)
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        count = min(max(1, round(fraction * len(members))), len(members) - 1) if fraction < 1 else len(members)
        held[members[:count]] = True
    return held
