"""The method: optimiser, schedule, augmentation and regularisers."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from convsmith.core.console import counted
from convsmith.core.errors import UserError
from convsmith.core.schema import Fraction, ProperFraction, Schema
from convsmith.data.datasets.base import DataConfig
from convsmith.data.transforms import Crop, Policy, TrainTransform


class RecipeConfig(Schema):
    name: str
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    lr: NonNegativeFloat
    momentum: ProperFraction
    nesterov: bool
    weight_decay: NonNegativeFloat | None  # None leaves it to a registered optimizer
    decay_bn_and_bias: bool
    clip_grad_norm: PositiveFloat | None

    schedule: Literal["step", "geometric", "cosine", "linear"]
    milestones: list[Fraction]
    decay: Annotated[float, Field(gt=0, le=1)]
    warmup: ProperFraction
    schedule_epochs: PositiveInt | None

    crop: Crop
    padding: Annotated[NonNegativeInt, Field(le=256)]
    crop_fraction: Annotated[float, Field(gt=0, le=1)]
    flip: bool

    policy: Policy
    cutout: NonNegativeInt
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    mix_probability: Fraction
    label_smoothing: ProperFraction
    shakedrop: ProperFraction
    stochastic_depth: ProperFraction
    ema: ProperFraction
    sam: NonNegativeFloat
    sync_batchnorm: bool

    ema_warmup: bool = True
    share_last_batch: bool = True
    restarts: list[PositiveInt] = Field(default_factory=list)
    color_jitter: ProperFraction = 0.0
    lighting: NonNegativeFloat = 0.0
    lr_steps: PositiveInt | None = None
    alternate_flips: bool = False
    full_epochs: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.nesterov and not self.momentum:
            raise UserError("recipe.momentum=0 needs recipe.nesterov=false.")
        if self.shakedrop and self.stochastic_depth:
            raise UserError("recipe.shakedrop and recipe.stochastic_depth exclude each other. Set one of them to 0.")
        return self

    def train_transform(self, data: DataConfig) -> TrainTransform:
        center = data.eval_transform(data.image_size)
        return TrainTransform(
            center, self.crop, self.padding, self.crop_fraction, self.flip, self.policy, self.color_jitter
        )

    def describe(self) -> str:
        parts = [counted(self.epochs, "epoch"), f"batch {self.batch_size}", f"rate {self.lr:g} ({self.schedule})"]
        augmentations = "color_jitter", "lighting", "cutout", "mixup", "cutmix"
        switches = *augmentations, "label_smoothing", "shakedrop", "stochastic_depth", "ema", "sam"
        parts += [f"{name} {getattr(self, name):g}" for name in switches if getattr(self, name)]
        if self.policy != "none":
            parts.append(self.policy)
        if self.sync_batchnorm:
            parts.append("synchronised BatchNorm")
        return f"{self.name}: {', '.join(parts)}"
