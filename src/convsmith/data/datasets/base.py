"""The settings that every data set has, and how its images are shared among training, validation and test."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from convsmith.core.messages import NoTrainingImages, UserError, counted
from convsmith.core.processes import cores
from convsmith.core.registry import PartConfig
from convsmith.core.schema import Fraction, Incidental, PathText, ProperFraction, Schema, validate
from convsmith.data.class_names import are_numbers, in_trainers_order, match_names
from convsmith.data.copies import with_copies
from convsmith.data.decoding import Decoder
from convsmith.data.groups import folds_of
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet, Splits
from convsmith.data.leaks import (
    note_on_copies,
    require_known_training_images,
    seen_in_training,
    too_few,
    with_all_tied_to,
    with_overlaps,
    without_learned,
)
from convsmith.data.seen import KnownImages, SeenImages

if TYPE_CHECKING:
    from convsmith.data.transforms import EvalTransform

Fit = Literal["crop", "pad", "squash", "squash_and_crop"]  # the last is what some of timm's networks expect
_RESIZING = ("image_size", "test_crop", "interpolation", "fit", "auto_fit")
Side = Annotated[int, Field(ge=1, le=4096)]


class Subsets(Schema):
    train_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    fold: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_fold(self) -> Self:
        if self.fold and not self.folds:
            raise UserError("data.fold needs data.folds, the number of folds.")
        if self.folds and self.fold >= self.folds:
            raise UserError(f"There is no data.fold={self.fold}: {self.folds} folds go from 0 to {self.folds - 1}.")
        return self


class DataConfig(PartConfig):
    recipe: Incidental[str]
    root: Incidental[PathText | None]
    image_size: Side
    test_size: Side | None
    extra_test_sizes: list[Side]
    test_crop: Annotated[float, Field(ge=0.1, le=2)]  # above 1, a black margin surrounds the image
    num_classes: PositiveInt
    class_names: Incidental[list[str] | Literal["ilsvrc2012"] | None]
    mean: Annotated[list[float], Field(min_length=3, max_length=3)]
    std: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)]
    val_fraction: ProperFraction | Literal["auto"]
    split_seed: NonNegativeInt
    upright: bool
    workers: Incidental[Annotated[int, Field(ge=0, le=256)] | None]
    test_views: Literal[1, 2, 6] = 1
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    fit: Fit | Literal["auto"] = "crop"
    auto_fit: Incidental[Fit | None] = None
    bit_depth: Annotated[int, Field(ge=1, le=32)] | None = None
    max_unreadable: Incidental[Fraction] = 0.01
    near_copies: bool = True
    class_order: Literal["text", "number"] | None = None
    # These three are read through `subsets`, which checks them. A typed 1 is stored as the default is.
    train_fraction: Annotated[Any, AfterValidator(lambda share: 1.0 if share == 1 else share)] = 1.0
    folds: Any = None
    fold: Any = 0
    preprocessing_keys: ClassVar[tuple[str, ...]] = (*_RESIZING, "mean", "std", "class_names", "bit_depth")
    numbers_are_outputs: ClassVar[bool] = False  # whether the label 7 is the output 7 of weights without class names
    usual_sizes: ClassVar[Sequence[int] | None] = None  # the numbers of training and test images, for estimates

    @property
    def subsets(self) -> Subsets:
        """Without those of these keys that a registered data set has as its own arguments."""
        theirs = self.registered.defaults if self.needs_plugin and self.is_loaded else {}
        return validate(
            Subsets, {key: getattr(self, key) for key in Subsets.model_fields if key not in theirs}, "data."
        )

    @property
    def place(self) -> str:
        """Where the images are, for messages."""
        return self.root or f"data={self.name}"

    @property
    def location(self) -> object:
        """Equal for two configs that read the same files."""
        return self.root

    @property
    def infers(self) -> bool:
        """Whether it looks for masks, unlabelled images and annotations. A stored run may have been made without."""
        return True

    @property
    def is_benchmark(self) -> bool:
        return False

    @property
    def is_public_and_here(self) -> bool:
        """Whether its images are public and on this machine, so that a report may hold some unasked."""
        return False

    def for_fine_tuning(self, same_images: bool) -> dict[str, Any]:
        """The values that a new run takes from its starting weights' data."""
        all_images = {} if same_images or self.needs_plugin else Subsets().model_dump()
        return self.model_dump(mode="json") | all_images | ({} if same_images else {"test_views": 1})

    @property
    def evaluation_size(self) -> int:
        return self.test_size or self.image_size

    @property
    def departures(self) -> list[str]:
        """Those of the way that it tests. They belong to a result, and are not among a checkpoint's departures."""
        return [f"data.test_views: the mean of {self.test_views} views of each image"] if self.test_views > 1 else []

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

    def hold_out_fold(self, images: ImageSet) -> tuple[ImageSet, ImageSet]:
        """The other folds, and `data.fold`."""
        count = self.subsets.folds or 1
        folds = folds_of(images.labels, images.keys, images.units(), count, ("fold", self.split_seed))
        if len(np.unique(folds)) < count:
            raise UserError(f"{self.place} has too few images or groups for data.folds={count}.")
        return images.parted(folds == self.subsets.fold)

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
        index = self.with_copies(index.identified(seen.sampled if seen and not training else None))
        seen = seen or SeenImages()
        train, test = index.train, index.test
        if test is None and self.subsets.folds and not whole:
            assert train is not None
            train, test = self.hold_out_fold(train)
        elif test is None:
            assert train is not None
            share = self.test_share(index, training)
            train, test = self.hold_out(train, 1 if whole else share, "test")
            if not len(test):
                raise UserError(f"{too_few(train)} None in {self.place} can be held out to test.")
        splits = Splits(index, None, test, departures=index.departures, notes=(*index.notes, *note_on_copies(index)))
        if not training:
            # Then only the keys keep training images out of the score. Changed files fall into other folds.
            if splits.held_out and index.train and (whole or self.subsets.folds):
                require_known_training_images(replace(splits, test=index.train), seen, self.place, lost_keys)
            known = with_all_tied_to(seen.learned | seen.val, index, seen, self.near_copies)
            return with_overlaps(without_learned(splits, known, seen, self.place), seen, self.near_copies)
        assert train is not None
        learned = with_all_tied_to(seen.learned, index, seen, self.near_copies)
        # The draw may have missed all that is unseen. A fold cannot be drawn again, since folds must be disjoint.
        if splits.held_out and index.train and not self.subsets.folds and learned.holds(test).all():
            unseen = index.train.take(~learned.holds(index.train))
            if len(unseen) and len(test := self.hold_out(unseen, self.test_share(index, training), "test")[1]):
                train, splits = index.train.without(test.keys), replace(splits, test=test)
        splits = self.with_validation(replace(splits, train=train), learned, seen)
        splits, unused = self._with_subsets(splits)
        splits = replace(splits, seen=seen_in_training(splits, unused, learned, seen))
        splits = self.for_training(splits, learned | KnownImages(train.keys), seen)
        return with_overlaps(splits, seen, self.near_copies)

    def _with_subsets(self, splits: Splits) -> tuple[Splits, ImageSet | None]:
        """With the `train_fraction`, and the images that it leaves unused. Validation and test images stay the same."""
        images, share = splits.training_images, self.subsets.train_fraction
        if self.subsets.folds and len(lost := np.setdiff1d(np.arange(len(splits.classes)), images.labels)):
            note = f"the other folds have no image of '{splits.classes[lost[0]]}' to train on"
            splits = replace(splits, notes=(*splits.notes, note))
        if share == 1:
            return splits, None
        kept = images.fraction(share, self.split_seed)
        reason = f"data.train_fraction={share:g}: {len(kept):,} of {len(images):,} training images"
        return replace(splits, train=kept, departures=(*splits.departures, reason)), images.without(kept.keys)

    def with_copies(self, index: FileIndex) -> FileIndex:
        """The identified images with their near copies, unless a pack knows them or the split is a benchmark's."""
        if index.official or not self.near_copies or all(len(images.copies) for images in index.parts.values()):
            return index
        parts: dict[str, Any] = dict(zip(index.parts, with_copies(list(index.parts.values())), strict=True))
        return replace(index, **parts)

    def for_training(self, splits: Splits, learned: KnownImages, seen: SeenImages) -> Splits:
        """With the training images in an order that no renaming changes, and no `learned` test image."""
        if not isinstance(splits.training_images.source, ArraySource):
            splits = replace(splits, train=splits.training_images.in_content_order())
        return without_learned(splits, learned, seen, self.place)

    def load_all(self) -> Splits:
        """The splits as training would make them; the test images alone if there are no others."""
        try:
            return self.load(training=True)
        except NoTrainingImages:
            return self.load(training=False)

    def with_validation(self, splits: Splits, learned: KnownImages, seen: SeenImages) -> Splits:
        """With validation images, none of which the starting weights or a teacher have `learned` from."""
        images, own = splits.training_images, splits.index.val
        all_learned = (
            f"The starting weights or the teacher have learned from every image in {self.place} that could serve for "
            "validation. Train them with the same data.val_fraction or fold, add new images, or do without validation."
        )
        is_fold = bool(self.subsets.folds) and not splits.held_out
        if is_fold and self.val_fraction not in (0, "auto"):
            raise UserError(
                f"{self.place} has its own test images, so the fold validates. Leave data.val_fraction out."
            )
        if is_fold and own is not None:
            splits = replace(splits, notes=(*splits.notes, "the fold validates, and not the data's own images"))
        elif own is not None:
            if self.val_fraction not in (0, "auto"):
                raise UserError(f"{self.place} has validation images of its own. Leave data.val_fraction out.")
            val = own.without(np.concatenate([images.keys, splits.test.keys]))
            if not len(val):
                raise UserError(f"Every validation image in {self.place} is also a training or test image.")
            if not len(val := val.take(~seen.covers(learned, val))):
                raise UserError(all_learned)
            repeats = counted(len(own) - len(val), "validation image")
            notes = [f"{repeats} also in another split, or learned from, and left out"] if len(val) < len(own) else []
            return replace(splits, val=val, notes=(*splits.notes, *notes))
        fraction = 0.1 if self.val_fraction == "auto" else self.val_fraction
        if not (fraction or is_fold):
            return splits
        train, val = self.hold_out_fold(images) if is_fold else self.hold_out(images, fraction, "validation")
        if not len(val):
            raise UserError(f"{too_few(train)} None can be held out for data.val_fraction.")
        if learned.holds(val).any():
            # The usual draw comes first, since it finds the validation images of the earlier run again.
            val, unseen = val.take(~learned.holds(val)), images.take(~learned.holds(images))
            if len(unseen) and not (len(val) or is_fold):
                val = self.hold_out(unseen, fraction, "validation")[1]
            if not len(val):
                raise UserError(all_learned)
            train = images.without(val.keys)
        held = f"one of {self.subsets.folds} folds was" if is_fold else f"{len(val):,} training images were"
        reason = f"{held} held out for validation"
        return replace(splits, train=train, val=val, departures=(*splits.departures, reason))

    def output_classes(self, index: FileIndex, known: list[str] | None, count: int) -> list[str]:
        """The class that each of a network's `count` outputs stands for. `known` are those that its weights name."""
        names = index.classes
        if known and (index.named or are_numbers(known)):
            return known
        listed = self.class_names if isinstance(self.class_names, list) else []
        if len(listed) == count and len(match_names(names, listed)) == len(names):
            return listed
        if count == 1000 and len(names) < count and all(re.fullmatch(r"n\d{8}", name) for name in names):
            from timm.data import ImageNetInfo

            return list(ImageNetInfo("imagenet-1k").label_names())  # ImageNet weights, on some of its WordNet ids
        outputs = list(map(str, range(count)))
        by_number = (self.numbers_are_outputs or self.is_benchmark or not index.named) and not self.class_order
        if by_number and len(match_names(names, outputs)) == len(names) and (len(names) == count or self.is_benchmark):
            return outputs
        if len(names) != count:
            raise UserError(
                f"The checkpoint has {count} classes and the data has {len(names)}, and there are no names "
                "to match them by. Check data and data.root, or fine-tune with task=train."
            )
        if by_number and self.is_benchmark and are_numbers(names):
            raise UserError(f"The class folders are numbers, but not the network's outputs 0 to {count - 1}.")
        return in_trainers_order(names, self.class_order)

    def readable_names(self, classes: list[str] | None, count: int) -> list[str]:
        """What to call a network's `count` outputs, given the classes that it was trained on, if it knows them."""
        names = self.class_names
        if names == "ilsvrc2012":
            from torchvision.models import ResNet50_Weights

            names = ResNet50_Weights.DEFAULT.meta["categories"]
        if isinstance(names, list) and len(names) == count:
            return names
        return classes or [str(label) for label in range(count)]
