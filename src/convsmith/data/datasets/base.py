"""The settings that every data set has."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from convsmith.core.errors import UserError
from convsmith.core.machine import default_workers
from convsmith.core.schema import PathText, ProperFraction, Schema
from convsmith.data.batch_transforms import Normalize
from convsmith.data.image_set import Splits
from convsmith.data.transforms import EvalTransform

Side = Annotated[int, Field(ge=1, le=4096)]


class DataConfig(Schema):
    name: str
    recipe: str
    root: PathText | None
    image_size: Side
    test_size: Side | None
    extra_test_sizes: list[Side]
    test_crop: Annotated[float, Field(ge=0.1, le=1)]
    num_classes: PositiveInt
    class_names: list[str] | Literal["ilsvrc2012"] | None
    mean: Annotated[list[float], Field(min_length=3, max_length=3)]
    std: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)]
    val_fraction: ProperFraction | Literal["auto"]
    split_seed: NonNegativeInt
    upright: bool
    workers: Annotated[int, Field(ge=0, le=256)] | None

    @property
    def evaluation_size(self) -> int:
        return self.test_size or self.image_size

    @property
    def usual_training_images(self) -> int | None:
        """For estimates, where it is known without reading any data."""
        return None

    def eval_transform(self, size: int | None = None) -> EvalTransform:
        return EvalTransform(size or self.evaluation_size, self.test_crop)

    def normalizer(self) -> Normalize:
        return Normalize(self.mean, self.std)

    def num_workers(self, ranks_per_node: int = 1) -> int:
        return default_workers(ranks_per_node) if self.workers is None else self.workers

    def read(self, training: bool) -> Splits:
        """Find the images. The training ones may be left out unless `training`."""
        raise NotImplementedError

    def load(self, training: bool) -> Splits:
        splits = self.read(training)
        if not training:
            return replace(splits, train=None)
        assert splits.train is not None
        fraction = 0.1 if self.val_fraction == "auto" else self.val_fraction
        if fraction:
            train, val = splits.train.split(fraction, self.split_seed, "validation")
            if not len(val):
                raise UserError("data.val_fraction needs a class with at least two training images.")
            reason = f"{len(val):,} training images were held out for validation"
            splits = replace(splits, train=train, val=val, departures=(*splits.departures, reason))
        return splits

    def readable_names(self, classes: list[str] | None, count: int) -> list[str]:
        """What to call a network's `count` outputs, given the classes that it was trained on, if it knows them."""
        names = self.class_names
        if names == "ilsvrc2012":
            from torchvision.models import ResNet50_Weights

            names = ResNet50_Weights.DEFAULT.meta["categories"]
        if isinstance(names, list) and len(names) == count:
            return names
        return classes or [str(label) for label in range(count)]
