"""The settings that every data set has, and how its images are shared among training, validation and test."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from convsmith.core.messages import NoTrainingImages, UserError, counted
from convsmith.core.processes import cores
from convsmith.core.registry import PartConfig
from convsmith.core.schema import Fraction, Incidental, PathText, ProperFraction
from convsmith.data.decoding import Decoder
from convsmith.data.identity import SeenImages, no_keys
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet, Splits

if TYPE_CHECKING:
    from convsmith.data.transforms import EvalTransform

Fit = Literal["crop", "pad", "squash", "squash_and_crop"]  # the last is what some of timm's networks expect
_RESIZING = ("image_size", "test_crop", "interpolation", "fit", "auto_fit")
Side = Annotated[int, Field(ge=1, le=4096)]


class DataConfig(PartConfig):
    recipe: Incidental[str]
    root: Incidental[PathText | None]
    image_size: Side
    test_size: Side | None
    extra_test_sizes: list[Side]
    test_crop: Annotated[float, Field(ge=0.1, le=1)]
    num_classes: PositiveInt
    class_names: Incidental[list[str] | Literal["ilsvrc2012"] | None]
    mean: Annotated[list[float], Field(min_length=3, max_length=3)]
    std: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)]
    val_fraction: ProperFraction | Literal["auto"]
    split_seed: NonNegativeInt
    upright: bool
    workers: Incidental[Annotated[int, Field(ge=0, le=256)] | None]
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    fit: Fit | Literal["auto"] = "crop"
    auto_fit: Incidental[Fit | None] = None
    bit_depth: Annotated[int, Field(ge=1, le=32)] | None = None
    max_unreadable: Incidental[Fraction] = 0.01

    preprocessing_keys: ClassVar[tuple[str, ...]] = (*_RESIZING, "mean", "std", "class_names", "bit_depth")
    folder_keys: ClassVar[tuple[str, ...]] = ()  # these hold for this root alone
    usual_sizes: ClassVar[Sequence[int] | None] = None  # the numbers of training and test images, for estimates

    @property
    def place(self) -> str:
        """Where the images are, for messages."""
        return self.root or f"data={self.name}"

    @property
    def evaluation_size(self) -> int:
        return self.test_size or self.image_size

    @property
    def chosen_fit(self) -> Fit:
        return (self.auto_fit or "crop") if self.fit == "auto" else self.fit

    def eval_transform(self, size: int | None = None) -> "EvalTransform":
        from convsmith.data.transforms import EvalTransform

        red, green, blue = map(round, self.mean)
        fill = red, green, blue  # which normalising turns to zero
        return EvalTransform(size or self.evaluation_size, self.test_crop, self.interpolation, self.chosen_fit, fill)

    def describe(self, splits: Splits) -> str:
        if (self.fit, self.auto_fit) == ("auto", "pad"):
            return f"{self.name}: {splits.describe()}; most are long, so they are padded and not cropped"
        return f"{self.name}: {splits.describe()}"

    def num_workers(self, rank_cores: int | None = None) -> int:
        """By default one for each of the rank's cores, and no more than one GPU can use."""
        return min(16, rank_cores or cores()) if self.workers is None else self.workers

    def decoder(self) -> Decoder:
        return Decoder(self.upright, self.bit_depth)

    def check_scale(self) -> None:
        mean, std = max(self.mean), max(self.std)
        if 0 < mean <= 1 or std < 1 or (mean, std) == (0, 1):
            raise UserError("data.mean and data.std are on the scale of pixels, 0 to 255. Multiply these by 255.")

    def read(self, training: bool) -> FileIndex:
        """Find the images. Unless `training`, those that no test needs may be left out."""
        raise NotImplementedError

    def test_share(self, index: FileIndex, training: bool) -> float:
        """How much of each class to hold out of a data set that has no test images."""
        return 0.2

    def hold_out(self, images: ImageSet, fraction: float, purpose: str) -> tuple[ImageSet, ImageSet]:
        return images.split(fraction, self.split_seed, purpose)

    def identity(self, fingerprint: str | None) -> str | None:
        """What a report knows this data by, given a result's fingerprint. None matches any."""
        return fingerprint

    def load(self, training: bool, seen: SeenImages | None = None, whole: bool = False) -> Splits:
        """Finds the images and shares them out.

        Args:
            training: Whether training and validation images are needed.
            seen: The images that the network learned from. They are left out of any test set but a benchmark's.
            whole: Whether a data set without test images of its own is all for testing.
        """
        index = self.read(training)
        lost_keys = index.pack is not None and index.sampled is None  # a pack may lack its original files' hashes
        index = index.identified(seen.sampled if seen and not training else None)
        train, test = index.train, index.test
        if test is None:
            assert train is not None
            share = self.test_share(index, training)
            train, test = self.hold_out(train, 1 if whole else share, "test")
            if not len(test):
                raise UserError(f"{_too_few(train)} None in {self.place} can be held out to test.")
        splits = Splits(index, None, test, departures=index.departures, notes=index.notes)

        seen = seen or SeenImages()
        learned = np.concatenate([seen.train, seen.earlier])
        if training:
            assert train is not None
            splits = self._with_validation(replace(splits, train=train))
            own = no_keys() if index.official else splits.training_images.keys
            val = splits.val.keys if splits.val and not index.official else no_keys()
            splits = replace(splits, seen=SeenImages(bool(index.sampled), own, val, learned))
            return self.for_training(splits, np.concatenate([learned, train.keys]))
        if whole and splits.held_out:  # then only the keys keep training images out of the score
            if not seen.recorded:
                raise UserError(
                    f"The checkpoint does not record its training images, and {self.place} is not the folder that it "
                    "knew. If it learned from none of these images, add data.test_fraction=1."
                )
            hashed_otherwise = seen.sampled != index.sampled or (lost_keys and not np.isin(test.keys, seen.train).any())
            if hashed_otherwise and len(seen.train):
                raise UserError(f"The pack {self.place} cannot be checked for training images. Use the original files.")
        return self._without(np.concatenate([learned, seen.val]), splits)

    def for_training(self, splits: Splits, learned: np.ndarray) -> Splits:
        """With the training images in an order that no renaming changes, and no `learned` key among the test images."""
        if not isinstance(splits.training_images.source, ArraySource):
            splits = replace(splits, train=splits.training_images.in_content_order())
        return self._without(learned, splits)

    def load_all(self) -> Splits:
        """The splits as training would make them; the test images alone if there are no others."""
        try:
            return self.load(training=True)
        except NoTrainingImages:
            return self.load(training=False)

    def _with_validation(self, splits: Splits) -> Splits:
        own = splits.index.val
        if own is not None:
            if self.val_fraction not in (0, "auto"):
                raise UserError(f"{self.place} has validation images of its own. Leave data.val_fraction out.")
            val = own.without(np.concatenate([splits.training_images.keys, splits.test.keys]))
            if not len(val):
                raise UserError(f"Every validation image in {self.place} is also a training or test image.")
            repeats = len(own) - len(val)
            notes = [f"{counted(repeats, 'validation image')} also in another split, and left out"] if repeats else []
            return replace(splits, val=val, notes=(*splits.notes, *notes))

        fraction = 0.1 if self.val_fraction == "auto" else self.val_fraction
        if not fraction:
            return splits
        train, val = self.hold_out(splits.training_images, fraction, "validation")
        if not len(val):
            raise UserError(f"{_too_few(train)} None can be held out for data.val_fraction.")
        reason = f"{len(val):,} training images were held out for validation"
        return replace(splits, train=train, val=val, departures=(*splits.departures, reason))

    def _without(self, learned: np.ndarray, splits: Splits) -> Splits:
        test = splits.test
        if not splits.index.official:
            test = test.without_groups_of(learned) if splits.held_out else test.without(learned)
        left_out = len(splits.test) - len(test)
        if not left_out:
            return splits
        if not len(test):
            grouped = " or in the group of one" if len(splits.test.groups) else ""
            raise UserError(f"Every test image in {self.place} is also a training image{grouped}, so none is scored.")
        text = f"{counted(left_out, 'image')} that the network learns from left out of the score"
        # Where the test images are all that the run did not train on, this is the split itself and no departure.
        departures = splits.departures if splits.held_out and splits.train is None else (*splits.departures, text)
        return replace(splits, test=test, left_out=left_out, departures=departures, notes=(*splits.notes, text))

    def readable_names(self, classes: list[str] | None, count: int) -> list[str]:
        """What to call a network's `count` outputs, given the classes that it was trained on, if it knows them."""
        names = self.class_names
        if names == "ilsvrc2012":
            from torchvision.models import ResNet50_Weights

            names = ResNet50_Weights.DEFAULT.meta["categories"]
        if isinstance(names, list) and len(names) == count:
            return names
        return classes or [str(label) for label in range(count)]


def _too_few(images: ImageSet) -> str:
    if len(images.groups):
        return "Every group holds all the images of some class."
    return "No class has two different images."
