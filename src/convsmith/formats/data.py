"""The images of a run that an earlier release began: how that release listed, split and decoded them.

A stored data config that has one of the keys below becomes a subclass that finds and reads its images so.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import create_model

from convsmith.core.messages import UserError
from convsmith.core.registry import parse_part
from convsmith.core.schema import Incidental
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.cifar import CifarConfig
from convsmith.data.datasets.class_folders import ClassFinder
from convsmith.data.datasets.layout import Layout, without_kaggle_nesting
from convsmith.data.datasets.matching import FileFinder
from convsmith.data.decoding import Decoder, to_8_bits
from convsmith.data.image_set import FileIndex, ImageSet, Splits, draw_held_out
from convsmith.data.index import contents
from convsmith.data.seen import KnownImages, SeenImages

SPLIT_BY_NAME, FIRST_DECODER = "split_by_name", "first_decoder"  # format version 1
AS_LISTED, VALIDATES_ON_LEARNED = "as_listed", "validates_on_learned"  # versions 1 and 2
_KEYS = SPLIT_BY_NAME, FIRST_DECODER, AS_LISTED, VALIDATES_ON_LEARNED


class _FirstFileFinder(FileFinder):
    def find_all(self, cells: Sequence[str]) -> list[list[str]]:
        """From the root alone. What leads up to the root's own part of a path was never looked at."""
        return list(map(self.find, cells))

    def _may_lead_to_the_root(self, folders: str, from_elsewhere: bool) -> bool:
        return True


class _FirstDecoder(Decoder):
    def as_it_looks(self, image: Image.Image, storage: str) -> Image.Image:
        """Transparency is dropped, and every deep file is taken for 16-bit."""
        return to_8_bits(np.asarray(image), 65535) if image.mode.startswith("I") else image


class _NamedSplits(Splits):
    def fingerprint(self) -> str:
        return "-".join(part.fingerprint_of_names() for part in (self.train, self.test) if part)


@dataclass(frozen=True)
class _SeenByName(SeenImages):
    fingerprint: str | None = None  # of the run's names. best.ckpt and exports have none.

    def may_be_from(self, splits: Splits) -> bool:
        """Whether the test split has the file names that the checkpoint recorded. True if it recorded none."""
        names = splits.test.fingerprint_of_names()
        return self.fingerprint is None or self.fingerprint.endswith(names)


class _EarlierData(DataConfig):
    split_by_name: Incidental[bool] = False  # reports tell such runs apart by `identity`
    first_decoder: Incidental[bool] = False
    as_listed: Incidental[bool] = False  # every folder counts, labels are numbers, and CIFAR has its archive's order
    validates_on_learned: Incidental[bool] = False
    preprocessing_keys = (*DataConfig.preprocessing_keys, FIRST_DECODER)

    def for_fine_tuning(self, same_images: bool) -> dict[str, Any]:
        """On its own images a network keeps its split, since it has learned from the rest."""
        values = {
            key: value for key, value in super().for_fine_tuning(same_images).items() if key != VALIDATES_ON_LEARNED
        }
        if same_images and (self.kind != "cifar" or self.val_fraction):
            return values
        unnamed = {key: "auto" for key in ("split_column", "group_column") if values.get(key, "") is None}
        today = {"near_copies": True, **unnamed, **({"combined_labels": False} if self.kind == "table" else {})}
        return {key: value for key, value in values.items() if key not in _KEYS} | (today if self.as_listed else {})

    def read(self, training: bool) -> FileIndex:
        if (
            self.as_listed
            and isinstance(self, CifarConfig)
            and (source := self.find(may_be_copy=not training)).is_dir()
        ):
            return self.read_archive(source, training, in_its_order=True)
        return super().read(training)

    @property
    def is_public_and_here(self) -> bool:
        """Hugging Face's copy of CIFAR numbers the images otherwise than the archive that such a run read."""
        is_here = super().is_public_and_here
        return is_here and not (self.as_listed and isinstance(self, CifarConfig) and self.find(True).is_file())

    @property
    def infers(self) -> bool:
        return not self.as_listed

    def file_finder(self, root: Path, files: list[str]) -> Any:
        return _FirstFileFinder(root, files, root) if self.as_listed else super().file_finder(root, files)  # type: ignore[misc]

    def with_shared_classes(self, parts: Any, datasets: Any) -> Any:
        if self.as_listed:
            return self.classes_by_number(parts, datasets), parts  # type: ignore[attr-defined]
        return super().with_shared_classes(parts, datasets)  # type: ignore[misc]

    def with_validation(self, splits: Splits, learned: KnownImages, seen: SeenImages) -> Splits:
        return super().with_validation(splits, KnownImages() if self.validates_on_learned else learned, seen)

    def decoder(self) -> Decoder:
        return _FirstDecoder(self.upright) if self.first_decoder else super().decoder()

    def find_layout(self, root: Path, finder: ClassFinder) -> Any:
        return _find_layout(root) if self.split_by_name else super().find_layout(root, finder)  # type: ignore[misc]

    def hold_out(self, images: ImageSet, fraction: float, purpose: str) -> tuple[ImageSet, ImageSet]:
        if not self.split_by_name or images.groups:
            return super().hold_out(images, fraction, purpose)
        return images.parted(draw_held_out(images.labels, images.names(), fraction, (purpose, self.split_seed)))

    def for_training(self, splits: Splits, learned: KnownImages, seen: SeenImages) -> Splits:
        return _NamedSplits(**vars(splits)) if self.split_by_name else super().for_training(splits, learned, seen)

    def identity(self, fingerprint: str | None) -> str | None:
        if self.kind == "folders":  # version 1 stored no fingerprint in its results, so the path has to do
            return fingerprint or self.root
        return None if self.split_by_name else fingerprint

    def load(self, training: bool, seen: SeenImages | None = None, whole: bool = False) -> Splits:
        """Where its test images still have their names, a network is scored on them. Elsewhere today's rules hold."""
        if training or not (self.split_by_name and isinstance(seen, _SeenByName)):
            return super().load(training, seen, whole)
        with suppress(UserError):
            own = super().load(training=False)
            if seen.may_be_from(own):
                return super().load(False, seen, whole) if whole and own.held_out and seen.recorded else own
        return self.model_copy(update={SPLIT_BY_NAME: False}).load(False, seen, whole)


def with_earlier_rules(data: DataConfig) -> DataConfig:
    """The config that reads the images as its run did. One of a later run comes back as it is."""
    if set(_KEYS).isdisjoint(data.model_extra or ()):
        return data
    earlier = _earlier_class(type(data)).model_validate(dict(data))
    earlier._group = "data"
    return earlier


@cache
def _earlier_class(today: type[DataConfig]) -> type[DataConfig]:
    earlier = create_model(f"Earlier{today.__name__}", __base__=(_EarlierData, today), __module__=__name__)
    globals()[earlier.__name__] = earlier  # pickle looks for it there
    return earlier


def seen_by(checkpoint: dict[str, Any], recorded: SeenImages | None) -> SeenImages | None:
    """What a checkpoint has learned from. If it has `recorded` nothing, its folder tells, if that is unchanged."""
    values = checkpoint["config"]["data"]
    if not (values.get(SPLIT_BY_NAME) and values["kind"] == "folders"):
        return recorded
    names = checkpoint.get("history", {}).get("data_fingerprint")
    if recorded is None and not values["official_counts"]:
        recorded = SeenImages(recorded=False)
        with suppress(UserError):
            splits = with_earlier_rules(parse_part("data", values)).load(training=True)
            if _SeenByName(fingerprint=names).may_be_from(splits):
                recorded = splits.seen
    return _SeenByName(**vars(recorded or SeenImages()), fingerprint=names)


def _find_layout(root: Path) -> Layout:
    """The splits' folders, by a few names alone."""
    base = without_kaggle_nesting(root)
    folders, loose = contents(base)
    by_name = {name.lower(): base / name for name in folders}
    train = next((by_name[name] for name in ("train", "training") if name in by_name), None)
    test_names = "val", "valid", "validation", "ilsvrc2012_img_val"
    test = next((by_name[name] for name in test_names if name in by_name), None)
    if test is None and "test" in by_name and contents(by_name["test"])[0]:
        test = by_name["test"]
    if train and test is None and not contents(train)[0] and len(set(by_name) - {"test"}) > 1:
        train = None
    if train or test:
        return Layout(base, train, test=test)
    return Layout(base, test=base) if loose and not folders else Layout(base, base)
