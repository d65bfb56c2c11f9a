"""Labelled images, wherever their pixels are kept: one set of them, all that a data set holds, and its splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from PIL import Image

from convsmith.core.messages import UserError
from convsmith.data.class_names import match_names
from convsmith.data.groups import Groups, held_out_groups, join, places_in_classes
from convsmith.data.identity import MOST_BYTES_READ_WHOLE, key_of, no_keys
from convsmith.data.seen import SeenImages


class Source(Protocol):
    def name(self, row: int) -> str:
        """What a person knows an image by."""

    def open(self, row: int) -> Image.Image:
        """The image as RGB. Raises `BrokenImage`."""

    def preview(self, row: int) -> Image.Image:
        """The same, but perhaps smaller, if that is quicker to decode."""
        return self.open(row)

    def draw(self, row: int, seed: int) -> Image.Image:
        """The same for a batch. If the source makes random choices, they follow from `seed`."""
        return self.open(row)

    def num_bytes(self) -> int:
        """What `keys` would have to read, unless it samples."""
        return 0

    def keys(self, sampled: bool) -> np.ndarray:
        """The key of each row's content."""


@dataclass(frozen=True)
class ArraySource(Source):
    pixels: np.ndarray  # (images, side, side, 3), uint8
    known_keys: np.ndarray | None = None

    def name(self, row: int) -> str:
        return str(row)

    def open(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row])

    def copy_of(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.pixels[rows])

    def keys(self, sampled: bool) -> np.ndarray:
        if self.known_keys is not None:
            return self.known_keys
        return np.array([key_of(image.tobytes()) for image in self.pixels], np.uint64)


@dataclass(frozen=True)
class ImageSet:
    """Some rows of a source, and their labels."""

    source: Source
    rows: np.ndarray
    labels: np.ndarray
    keys: np.ndarray = field(default_factory=no_keys)  # empty until `identified`
    groups: Groups = field(default_factory=dict)  # for each kind of group, a key for each image
    copies: np.ndarray = field(default_factory=no_keys)  # a key that near copies share; empty until they are sought
    mentioned: Groups = field(default_factory=dict)  # groups that cannot be split by here, and that a network may know

    @classmethod
    def whole(cls, source: Source, labels: Sequence[int] | np.ndarray, groups: Groups | None = None) -> Self:
        return cls(source, np.arange(len(labels)), np.asarray(labels, np.int64), groups=groups or {})

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return self.source.name(int(self.rows[index]))

    def open(self, index: int) -> Image.Image:
        return self.source.open(int(self.rows[index]))

    def identified(self, sampled: bool) -> Self:
        return replace(self, keys=self.source.keys(sampled)[self.rows])

    def take(self, indices: np.ndarray) -> Self:
        """The images at these places, or those that a mask marks."""
        keys, copies = (values[indices] if len(values) else values for values in (self.keys, self.copies))
        groups, mentioned = (
            {kind: keys[indices] for kind, keys in each.items()} for each in (self.groups, self.mentioned)
        )
        return replace(
            self,
            rows=self.rows[indices],
            labels=self.labels[indices],
            keys=keys,
            groups=groups,
            copies=copies,
            mentioned=mentioned,
        )

    def without(self, keys: np.ndarray) -> Self:
        return self.take(~np.isin(self.keys, keys))

    @property
    def pictures(self) -> np.ndarray:
        """A key for what each image shows, which its copies share."""
        return self.copies if len(self.copies) else self.keys

    def units(self) -> np.ndarray:
        """A number for each image. Those with the same are tied by groups or copies, and stay on one side."""
        return join([self.pictures, *self.groups.values()], len(self))

    def tied_to(self, marked: np.ndarray) -> np.ndarray:
        """The `marked` images, and all that are tied to one of them."""
        if not marked.any():
            return marked
        units = self.units()
        return np.isin(units, units[marked])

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
        """What is kept, and the `fraction` of each class that is held out. Each `seed` and `purpose` has its own draw.

        Copies of an image count as one and stay together, as groups do.
        """
        if self.groups and fraction < 1:
            return self.parted(held_out_groups(self.labels, self.keys, self.units(), fraction, (purpose, seed)))
        by_label = np.argsort(self.labels, kind="stable")  # copies under two labels go with the lower
        _, firsts, copy_of = np.unique(self.pictures[by_label], return_index=True, return_inverse=True)
        distinct, copy_of = self.take(by_label[firsts]), copy_of[np.argsort(by_label)]
        # An array's rows cannot be renamed, so their numbers identify them.
        identities = distinct.names() if isinstance(self.source, ArraySource) else distinct.pictures.tolist()
        return self.parted(draw_held_out(distinct.labels, identities, fraction, (purpose, seed))[copy_of])

    def fraction(self, share: float, seed: int) -> Self:
        """About this share of each class, with whole groups and copies. It lies inside that of any larger share."""
        return self.take(places_in_classes(self.labels, self.keys, self.units(), ("fraction", seed)) < share)

    def names(self) -> list[str]:
        return [self.name(index) for index in range(len(self))]

    def parted(self, held: np.ndarray) -> tuple[Self, Self]:
        return self.take(~held), self.take(held)


def draw_held_out(labels: np.ndarray, identities: Sequence[Any], fraction: float, salt: tuple[str, int]) -> np.ndarray:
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


@dataclass(frozen=True)
class FileIndex:
    classes: list[str]
    train: ImageSet | None
    test: ImageSet | None
    val: ImageSet | None = None
    named: bool = True  # false where the label files give numbers only
    bare: bool = False  # class folders with neither train/ nor val/ above them
    official: bool = False  # a benchmark's own split, which is scored whole even where it repeats a training image
    pack: dict[str, Any] | None = None  # the settings that it was packed with
    sampled: bool | None = None  # how its keys are made, once that is decided
    skipped: tuple[str, ...] = ()  # the unreadable images that packing left out
    departures: tuple[str, ...] = ()  # why errors on these images cannot be compared with published ones
    notes: tuple[str, ...] = ()  # for the header: what was inferred, and what is not used
    columns: dict[str, str] = field(default_factory=dict)  # of the table that labels it, by role

    @property
    def parts(self) -> dict[str, ImageSet]:
        parts = {"test": self.test, "val": self.val, "train": self.train}
        return {name: images for name, images in parts.items() if images is not None}

    def identified(self, sampled: bool | None = None) -> Self:
        """With each image's key. Unless `sampled` says otherwise, a small data set is read whole."""
        if self.sampled is not None:
            sampled = self.sampled
        elif sampled is None:
            sampled = sum(images.source.num_bytes() for images in self.parts.values()) > MOST_BYTES_READ_WHOLE
        parts: dict[str, Any] = {name: images.identified(sampled) for name, images in self.parts.items()}
        return replace(self, sampled=sampled, **parts)


@dataclass(frozen=True)
class Splits:
    """`train` and `val` are absent where only evaluation was asked for."""

    index: FileIndex
    train: ImageSet | None
    test: ImageSet
    val: ImageSet | None = None
    left_out: int = 0  # test images that are not scored, because the network has learned from them
    near_copies: tuple[tuple[str, str], ...] = ()  # in the user's split: a held-out image, and the one that it repeats
    seen: SeenImages = field(default_factory=SeenImages)  # by a network that is trained on these splits
    departures: tuple[str, ...] = ()  # why errors on these images cannot be compared with published ones
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> list[str]:
        return self.index.classes

    @property
    def training_images(self) -> ImageSet:
        assert self.train is not None
        return self.train

    @property
    def held_out(self) -> bool:
        """Whether `test` was cut from the training images."""
        return self.index.test is None

    def fingerprint(self) -> str:
        """The identity of this data: equal for a moved, copied or renamed folder, and for nothing else."""
        parts = [self.train, *(images and images.in_content_order() for images in (self.val, self.test))]
        about = self.classes, self.index.pack, [images and images.fingerprint() for images in parts]
        return hashlib.blake2b(ascii(about).encode(), digest_size=16).hexdigest()

    def describe(self) -> str:
        parts = {
            "training": self.train,
            "validation": self.val,
            "held-out test" if self.held_out else "test": self.test,
        }
        counts = ", ".join(f"{len(images):,} {name}" for name, images in parts.items() if images is not None)
        return "; ".join([f"{counts} images in {len(self.classes):,} classes", *self.notes])

    def labelled_for(self, outputs: Sequence[str]) -> ImageSet:
        """The test images with the labels of a network whose `outputs` are these classes."""
        places = {name: place for place, name in enumerate(outputs)}
        matches = match_names(self.classes, outputs)
        labels = np.array([places[matches[name]] if name in matches else -1 for name in self.classes])[self.test.labels]
        if (labels < 0).any():
            unknown = self.classes[self.test.labels[labels.argmin()]]
            raise UserError(
                f"The checkpoint was not trained on the class '{unknown}'. Its classes begin {', '.join(outputs[:3])}. "
                "Check data and data.root, or fine-tune with task=train."
            )
        return replace(self.test, labels=labels)
