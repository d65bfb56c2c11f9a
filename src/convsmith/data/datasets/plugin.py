"""A data set that a user registered: map-style data sets of (PIL image, integer label)."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from convsmith.core.messages import UserError, progress
from convsmith.core.registry import AROUND_PARTS, register
from convsmith.data.datasets.base import DataConfig
from convsmith.data.identity import key_of
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet, Source
from convsmith.models.configs import LARGEST_SMALL_IMAGE


@dataclass
class DatasetSource(Source):
    """Each rank calls the plugin itself, since a user's data set need not survive pickling."""

    config: "PluginData"
    split: str
    content_keys: np.ndarray
    dataset: Any = field(repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"dataset": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.dataset = self.config.create()[self.split]

    def name(self, row: int) -> str:
        return f"{self.split}[{row}]"

    def open(self, row: int) -> Image.Image:
        return self.config.decoder().to_rgb(self.dataset[row][0])

    def keys(self, sampled: bool) -> np.ndarray:
        return self.content_keys


@register("data", AROUND_PARTS)
class PluginData(DataConfig):
    settings: ClassVar[dict[str, Any]] = {  # composing fits the size, the classes and the recipe to the images
        "defaults": ["_base", "_self_"],
        "recipe": "cifar",
        "image_size": 32,
        "fit": "auto",
        "num_classes": 2,
        "mean": [123.675, 116.28, 103.53],
        "std": [58.395, 57.12, 57.375],
    }

    def read(self, training: bool) -> FileIndex:
        """Every image is read once, for its label and its key."""
        datasets = self.create()
        if not (isinstance(datasets, Mapping) and {"train", "test"} <= set(datasets) <= {"train", "test", "val"}):
            raise UserError(f'data={self.name} must give a dictionary of "train", "test" and optionally "val".')
        parts = {split: self._read_split(split, dataset) for split, dataset in datasets.items()}
        count = 1 + max(int(images.labels.max()) for images in parts.values())
        names = [str(name) for name in getattr(datasets["train"], "classes", ())]
        if len(names) < count > 1 + sum(map(len, parts.values())):
            raise UserError(f"data={self.name} has the label {count - 1}. Number its classes from 0, without gaps.")
        classes = names if len(set(names)) == len(names) >= count else [str(label) for label in range(count)]
        if not training:
            return FileIndex(classes, None, parts["test"])
        return FileIndex(classes, parts["train"], parts["test"], parts.get("val"))

    def _read_split(self, split: str, dataset: Any) -> ImageSet:
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
            raise UserError(f'"{split}" of data={self.name} must be a map-style data set with at least one image.')
        labels, keys = [], []
        small: list[np.ndarray] = []  # kept while all are small and of one size
        for row in progress(range(len(dataset)), f"Reading the {split} images"):
            pixels, label = self._checked(dataset[row], f"{split}[{row}]")
            labels.append(label)
            keys.append(key_of(pixels.tobytes()))
            like_the_first = not small or pixels.shape == small[0].shape
            if len(small) == row and like_the_first and max(pixels.shape) <= LARGEST_SMALL_IMAGE:
                small.append(pixels)
        if len(small) == len(labels):
            return ImageSet.whole(ArraySource(np.stack(small)), labels)
        return ImageSet.whole(DatasetSource(self, split, np.array(keys, np.uint64), dataset), labels)

    def _checked(self, item: Any, place: str) -> tuple[np.ndarray, int]:
        wanted = f"{place} of data={self.name} must be (PIL image, integer label from 0)"
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise UserError(f"{wanted}, and is a {type(item).__name__}.")
        image, label = item
        if not isinstance(image, Image.Image):
            raise UserError(f"{wanted}, and its image is a {type(image).__name__}. Image.fromarray makes one.")
        try:
            number = operator.index(label)
        except TypeError:
            number = -1
        if number < 0:
            raise UserError(f"{wanted}, and its label is {label!r}.")
        try:
            return np.asarray(self.decoder().to_rgb(image)), number
        except ValueError as error:
            raise UserError(f"{place} of data={self.name} cannot be used: {error}.") from error
