"""A data set that a user registered: map-style data sets of (PIL image, integer label)."""

import operator
import threading
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from convsmith.core.messages import UserError, progress
from convsmith.core.registry import AROUND_PARTS, register
from convsmith.core.seeding import seed_generators, seeded
from convsmith.data.class_names import match_names
from convsmith.data.datasets.base import DataConfig
from convsmith.data.identity import key_of
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet, Source
from convsmith.models.configs import LARGEST_SMALL_IMAGE

Parts = dict[str, ImageSet]  # by split

_SEEDED = threading.Lock()  # threads share the generators that a data set draws from
_ROWS_CHECKED = 32  # on each further rank, and in a wrapper


@dataclass
class DatasetSource(Source):
    """Each rank calls the plugin itself, since a user's data set need not survive pickling."""

    config: "PluginData"
    split: str
    content_keys: np.ndarray
    datasets: Mapping[str, Any] = field(repr=False)
    places: list[tuple[str, int]] | None = None  # each row's split and row on this rank, where they are others

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"datasets": None, "places": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A split that no seed decides, such as a set's order, comes out otherwise here. Rank 0's then holds."""
        vars(self).update(state)
        self.datasets = self.config.create_datasets()
        count = len(self.content_keys)
        if len(self.datasets[self.split]) == count and all(
            key_of(self.open(row).tobytes()) == self.content_keys[row] for row in _rows_to_check(count)
        ):
            return
        everywhere = ((split, row) for split, dataset in self.datasets.items() for row in range(len(dataset)))
        by_key = {key_of(self._image(*place, seed=0).tobytes()): place for place in everywhere}
        if not by_key.keys() >= set(self.content_keys.tolist()):
            raise UserError(f"data={self.config.name} gives other images in each process. Seed what it draws from.")
        self.places = [by_key[key] for key in self.content_keys.tolist()]

    def name(self, row: int) -> str:
        return f"{self.split}[{row}]"

    def open(self, row: int) -> Image.Image:
        return self.draw(row, seed=0)

    def draw(self, row: int, seed: int) -> Image.Image:
        split, row = self.places[row] if self.places else (self.split, int(row))
        return self._image(split, row, seed)

    def _image(self, split: str, row: int, seed: int) -> Image.Image:
        with _SEEDED, seeded(self.config.seed_of(split, row, seed)):
            return self.config.decoder().to_rgb(self.datasets[split][row][0])

    def keys(self, sampled: bool) -> np.ndarray:
        return self.content_keys


def _rows_to_check(count: int) -> list[int]:
    return list(np.unique(np.linspace(0, count - 1, _ROWS_CHECKED, dtype=int)).tolist())


def class_names_by_row(dataset: Any, labels: set[int]) -> list[dict[int, str]]:
    """What each row's `labels` mean, through Subset, ConcatDataset and wrappers. Empty where they are plain numbers."""
    from torch.utils.data import ConcatDataset, Subset

    if getattr(dataset, "target_transform", None):  # its labels are no longer places among its classes
        return [{}] * len(dataset)
    if isinstance(places := getattr(dataset, "class_to_idx", None), Mapping):
        return [{label: str(name) for name, label in places.items()}] * len(dataset)
    if hasattr(dataset, "classes"):
        return [dict(enumerate(_listed_classes(dataset, labels)))] * len(dataset)
    if isinstance(dataset, Subset):
        names = class_names_by_row(dataset.dataset, labels)
        return [names[row] for row in dataset.indices]
    if isinstance(dataset, ConcatDataset):
        return [names for part in dataset.datasets for names in class_names_by_row(part, labels)]
    inner = _wrapped_by(dataset)
    return [{}] * len(dataset) if inner is None else class_names_by_row(inner, labels)


def _listed_classes(dataset: Any, labels: set[int]) -> list[str]:
    """None if its `classes` are a count, or the labels themselves, as `np.unique(labels)` is."""
    classes = getattr(dataset, "classes", None)
    classes = list(classes) if isinstance(classes, Iterable) else []
    numbers = {int(name) for name in classes if not isinstance(name, str) and hasattr(name, "__index__")}
    names = [str(name) for name in classes]
    return [] if labels <= numbers or len(set(names)) < len(names) else names


def _wrapped_by(dataset: Any) -> Any:
    """The data set whose rows and labels this one passes on, as a wrapper that adds a transform does."""
    from torch.utils.data import Dataset

    held = (value for value in getattr(dataset, "__dict__", {}).values() if isinstance(value, Dataset))
    rows = _rows_to_check(len(dataset))
    for inner in held:
        if isinstance(inner, Sized) and len(inner) == len(dataset):
            items = (inner[row] for row in rows)
            if all(
                isinstance(item, tuple) and item[1:] == (dataset[row][1],)
                for item, row in zip(items, rows, strict=True)
            ):
                return inner
    return None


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

    def create_datasets(self) -> Mapping[str, Any]:
        """Calls the registered function. As with our own splits, its draws follow from `data.split_seed`."""
        with seeded(self.split_seed):
            datasets = self.create()
        if not (isinstance(datasets, Mapping) and {"train", "test"} <= set(datasets) <= {"train", "test", "val"}):
            raise UserError(f'data={self.name} must give a dictionary of "train", "test" and optionally "val".')
        return datasets

    def seed_of(self, split: str, row: int, draw: int = 0) -> int:
        return key_of(f"{self.split_seed} {split} {row} {draw}".encode())

    def read(self, training: bool) -> FileIndex:
        """Every image is read once, for its label and its key."""
        datasets = self.create_datasets()
        with seeded(self.split_seed):  # which puts the caller's random state back
            parts = {split: self._read_split(split, datasets) for split in datasets}
            classes, parts = self.with_shared_classes(parts, datasets)
        if not training:
            return FileIndex(classes, None, parts["test"])
        return FileIndex(classes, parts["train"], parts["test"], parts.get("val"))

    def with_shared_classes(self, parts: Parts, datasets: Mapping[str, Any]) -> tuple[list[str], Parts]:
        """The training split's classes, and each split's labels as places among them, matched by name."""
        meanings = {split: class_names_by_row(datasets[split], set(parts[split].labels.tolist())) for split in parts}
        names = {
            split: [meaning.get(label) for meaning, label in zip(meanings[split], images.labels.tolist(), strict=True)]
            for split, images in parts.items()
        }
        if None in names["train"]:
            return self.classes_by_number(parts, datasets), parts
        tables = {id(meaning): meaning for meaning in meanings["train"]}.values()
        classes = list(dict.fromkeys(name for meaning in tables for _, name in sorted(meaning.items())))
        places = {name: place for place, name in enumerate(classes)}
        matched = {}
        for split, images in parts.items():
            # A split without names numbers its classes as the training split does.
            own = zip(names[split], images.labels.tolist(), strict=True)
            found = [name or meanings["train"][0].get(label, f"number {label}") for name, label in own]
            matches = match_names(found, classes)
            if unknown := set(found) - matches.keys():
                raise UserError(f'"{split}" of data={self.name} has the class {min(unknown)}, and "train" does not.')
            matched[split] = replace(images, labels=np.array([places[matches[name]] for name in found], np.int64))
        return classes, matched

    def classes_by_number(self, parts: Parts, datasets: Mapping[str, Any]) -> list[str]:
        """The classes of splits that all use the same numbers."""
        count = 1 + max(int(images.labels.max()) for images in parts.values())
        names = _listed_classes(datasets["train"], set(parts["train"].labels.tolist()))
        if len(names) < count > 1 + sum(map(len, parts.values())):
            raise UserError(f"data={self.name} has the label {count - 1}. Number its classes from 0, without gaps.")
        return names if len(names) >= count else [str(label) for label in range(count)]

    def _read_split(self, split: str, datasets: Mapping[str, Any]) -> ImageSet:
        dataset = datasets[split]
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
            raise UserError(f'"{split}" of data={self.name} must be a map-style data set with at least one image.')
        labels, keys = [], []
        small: list[np.ndarray] = []  # kept while all are small and of one size
        for row in progress(range(len(dataset)), f"Reading the {split} images"):
            seed_generators(self.seed_of(split, row))
            pixels, label = self._checked(dataset[row], f"{split}[{row}]")
            labels.append(label)
            keys.append(key_of(pixels.tobytes()))
            like_the_first = not small or pixels.shape == small[0].shape
            if len(small) == row and like_the_first and max(pixels.shape) <= LARGEST_SMALL_IMAGE:
                small.append(pixels)
        if len(small) == len(labels):
            return ImageSet.whole(ArraySource(np.stack(small)), labels)
        return ImageSet.whole(DatasetSource(self, split, np.array(keys, np.uint64), datasets), labels)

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
