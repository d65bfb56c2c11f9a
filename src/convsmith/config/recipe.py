"""The method: optimiser, schedule, augmentation and regularisers."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from convsmith.core.messages import UserError, counted
from convsmith.core.schema import Fraction, Incidental, ProperFraction, Schema


def _frozen_part(value: Any) -> str:
    text = "none" if value is None else f"stage{value}" if type(value) is int else str(value)
    if not re.fullmatch(r"none|stem|stage[1-9]\d{0,2}|backbone", text):
        raise UserError(f"There is no recipe.freeze={value}. Choose none, stem, stage1, stage2 and so on, or backbone.")
    return text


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

    schedule: str
    milestones: list[Fraction]
    decay: Annotated[float, Field(gt=0, le=1)]
    warmup: ProperFraction
    schedule_epochs: PositiveInt | None

    crop: Literal["pad", "reflect", "resized", "aspect", "none"]
    padding: Annotated[NonNegativeInt, Field(le=256)]
    crop_fraction: Annotated[float, Field(gt=0, le=1)]
    flip: bool

    policy: Literal["none", "autoaugment_cifar10", "autoaugment_imagenet", "trivialaugment"]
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

    restarts: list[PositiveInt] = Field(default_factory=list)
    color_jitter: ProperFraction = 0.0
    lighting: NonNegativeFloat = 0.0
    lr_steps: PositiveInt | None = None
    alternate_flips: bool = False
    full_epochs: Incidental[PositiveInt | None] = None
    least_area: Annotated[float, Field(gt=0, le=1)] = 0.08
    balance: Literal["none", "sample", "loss"] = "none"
    freeze: Annotated[str, BeforeValidator(_frozen_part)] = "none"

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.nesterov and not self.momentum:
            raise UserError("recipe.momentum=0 needs recipe.nesterov=false.")
        if self.shakedrop and self.stochastic_depth:
            raise UserError("recipe.shakedrop and recipe.stochastic_depth exclude each other. Set one of them to 0.")
        return self

    def describe(self) -> str:
        parts = [counted(self.epochs, "epoch"), f"batch {self.batch_size}", f"rate {self.lr:g} ({self.schedule})"]
        augmentations = "color_jitter", "lighting", "cutout", "mixup", "cutmix"
        switches = *augmentations, "label_smoothing", "shakedrop", "stochastic_depth", "ema", "sam"
        parts += [f"{name} {getattr(self, name):g}" for name in switches if getattr(self, name)]
        if self.policy != "none":
            parts.append(self.policy)
        if self.balance != "none":
            parts.append(f"classes balanced by {self.balance}")
        if self.freeze != "none":
            parts.append("frozen backbone" if self.freeze == "backbone" else f"frozen up to {self.freeze}")
        if self.sync_batchnorm:
            parts.append("synchronised BatchNorm")
        return f"{self.name}: {', '.join(parts)}"
