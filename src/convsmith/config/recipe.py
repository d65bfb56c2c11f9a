"""The method: optimiser, schedule, augmentation and regularisers."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from convsmith.core.errors import UserError
from convsmith.core.schema import Fraction, ProperFraction, Schema
from convsmith.data.transforms import Crop, Policy


class RecipeConfig(Schema):
    name: str
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    lr: NonNegativeFloat
    momentum: ProperFraction
    nesterov: bool
    weight_decay: NonNegativeFloat
    decay_bn_and_bias: bool
    clip_grad_norm: PositiveFloat | None

    schedule: Literal["step", "geometric", "cosine"]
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

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.nesterov and not self.momentum:
            raise UserError("recipe.momentum=0 needs recipe.nesterov=false.")
        if self.shakedrop and self.stochastic_depth:
            raise UserError("recipe.shakedrop and recipe.stochastic_depth exclude each other. Set one of them to 0.")
        return self

    def learning_rate(self, step: int, steps_per_epoch: int) -> float:
        """The rate of a step, counted from 0. Past the schedule's end it stays at the final one."""
        epochs = self.schedule_epochs or self.epochs
        steps = epochs * steps_per_epoch
        step = min(step, steps - 1)
        epoch, warmup = step // steps_per_epoch, round(self.warmup * steps)
        if self.schedule == "step":
            factor = self.decay ** sum(epoch / epochs >= milestone for milestone in self.milestones)
        elif self.schedule == "geometric":
            factor = self.decay ** (epoch / max(1, epochs - 1))
        else:
            factor = (1 + math.cos(math.pi * max(0, step - warmup) / max(1, steps - warmup))) / 2
        return self.lr * factor * min(1, (step + 1) / max(1, warmup))

    def describe(self) -> str:
        switches = "cutout", "mixup", "cutmix", "label_smoothing", "shakedrop", "stochastic_depth", "ema", "sam"
        extras = [f"{name} {getattr(self, name):g}" for name in switches if getattr(self, name)]
        extras += [self.policy] * (self.policy != "none") + ["synchronised BatchNorm"] * self.sync_batchnorm
        basics = (
            f"{self.epochs} epoch{'s' * (self.epochs > 1)}",
            f"batch {self.batch_size}",
            f"rate {self.lr:g} ({self.schedule})",
        )
        return f"{self.name}: {', '.join((*basics, *extras))}"
