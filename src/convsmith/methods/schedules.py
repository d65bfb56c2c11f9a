"""The learning rate, and our parts of the `schedule` group. The rate is a function of the step, and has no state."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from convsmith.core.registry import register
from convsmith.core.schema import Fraction

if TYPE_CHECKING:
    from convsmith.config.sections import RecipeConfig

Decay = Annotated[float, Field(gt=0, le=1)]
BY_EPOCH = ("step", "geometric")  # added epochs keep their last rate. Any other schedule begins a new cycle.
_MOST_GAIN = 2.5


class Progress(float):
    """From 0 when the warm-up ends to 1 when the schedule does. `epoch` counts from 0, the warm-up included."""

    epoch: int
    epochs: int


@register("schedule")
def step(progress: Progress, milestones: list[Fraction], decay: Decay) -> float:
    return decay ** sum(progress.epoch / progress.epochs >= milestone for milestone in milestones)


@register("schedule")
def geometric(progress: Progress, decay: Decay) -> float:
    return math.pow(decay, progress.epoch / max(1, progress.epochs - 1))


@register("schedule")
def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


@register("schedule")
def linear(progress: float) -> float:
    return 1 - progress


@register("schedule")
def level_linear(progress: float) -> float:
    """Level for the first half, which leaves more of the rate to the later and larger of `recipe.sizes`."""
    return min(1.0, 2 * (1 - progress))


def gain(recipe: "RecipeConfig", epochs: int, steps_per_epoch: int) -> float:
    """The multiple of `recipe.lr` for a run of this length, on this many images."""
    multiple = 1.0
    if recipe.lr_steps:  # n random steps of size 1/√n go equally far for any n
        multiple *= min(_MOST_GAIN, math.sqrt(recipe.lr_steps / (epochs * steps_per_epoch)))
    if recipe.lr_images:  # few images can do more harm than good to trained features
        multiple *= min(1.0, steps_per_epoch * recipe.batch_size / recipe.lr_images) ** 2
    return multiple


def learning_rate(recipe: "RecipeConfig", schedule: Callable[..., float], step: int, steps_per_epoch: int) -> float:
    """The rate of a step, counted from 0 over the whole run. Past the schedule's end it stays at the final one."""
    epochs = recipe.schedule_epochs or recipe.epochs
    for start, end in pairwise([*recipe.restarts, recipe.epochs]):  # added epochs are a new cycle, as in SGDR
        if start <= min(step // steps_per_epoch, recipe.epochs - 1) < end:
            epochs, step = end - start, step - start * steps_per_epoch
            break
    steps = epochs * steps_per_epoch
    step = min(step, steps - 1)
    warmup_steps = round(recipe.warmup * steps)
    progress = Progress(max(0, step - warmup_steps) / max(1, steps - warmup_steps))
    progress.epoch, progress.epochs = step // steps_per_epoch, epochs
    factor = schedule(progress) * gain(recipe, epochs, steps_per_epoch)
    return recipe.lr * factor * min(1, (step + 1) / max(1, warmup_steps))
