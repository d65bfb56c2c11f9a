"""The base of every data set: how its images are shared among training, validation and test."""

from dataclasses import replace
from typing import Any

import numpy as np

from convsmith.core.messages import NoTrainingImages, UserError, counted
from convsmith.data.copies import with_copies
from convsmith.data.datasets.keys import DataKeys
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


class DataConfig(DataKeys):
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
