"""A data set: all that it holds, and the splits that a task sees."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from convsmith.core.messages import UserError
from convsmith.data.identity import MOST_BYTES_READ_WHOLE, SeenImages
from convsmith.data.image_set import ImageSet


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
    notes: tuple[str, ...] = ()  # on folders that are not used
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

    @property
    def packed(self) -> bool:
        return self.index.pack is not None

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

    def labelled_for(self, classes: Sequence[str] | None, count: int) -> ImageSet:
        """The test images with the labels of a network that has `count` outputs, named `classes` if it knows them."""
        names = self.classes
        if classes is None and count == 1000 > len(names) and all(re.fullmatch(r"n\d{8}", name) for name in names):
            from timm.data import ImageNetInfo

            classes = ImageNetInfo("imagenet-1k").label_names()  # ImageNet weights, on some of its WordNet ids
        if classes is not None and not self.index.named and _are_numbers(classes):  # the label 10 means the class 10
            classes, names = ([str(int(name)) for name in each] for each in (classes, names))
        elif classes is None or not self.index.named:
            if len(names) != count:
                raise UserError(
                    f"The checkpoint has {count} classes and the data has {len(names)}, and there are no names "
                    "to match them by. Check data and data.root, or fine-tune with task=train."
                )
            if not _are_numbers(names):
                return self.test
            if sorted(map(int, names)) != list(range(count)):
                raise UserError(f"The class folders are numbers, but not the network's outputs 0 to {count - 1}.")
            classes, names = list(map(str, range(count))), [str(int(name)) for name in names]

        places = {name: place for place, name in enumerate(classes)}
        labels = np.array([places.get(name, -1) for name in names])[self.test.labels]
        if (labels < 0).any():
            unknown = names[self.test.labels[labels.argmin()]]
            raise UserError(
                f"The checkpoint was not trained on the class '{unknown}'. Its classes begin {', '.join(classes[:3])}. "
                "Check data and data.root, or fine-tune with task=train."
            )
        return replace(self.test, labels=labels)


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names)
