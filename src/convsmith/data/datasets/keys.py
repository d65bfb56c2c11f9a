"""The keys that every data set has, and what follows from them without reading an image."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from convsmith.core.messages import UserError
from convsmith.core.processes import cores
from convsmith.core.registry import PartConfig
from convsmith.core.schema import Fraction, Incidental, PathText, ProperFraction, Schema, validate
from convsmith.data.class_names import are_numbers, in_trainers_order, match_names
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import FileIndex, Splits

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


class DataKeys(PartConfig):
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
