"""The learning rate. It is a function of the step, so a schedule has no state to save."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convsmith.config.recipe import RecipeConfig

_MOST_GAIN = 2.5


def learning_rate(recipe: "RecipeConfig", step: int, steps_per_epoch: int) -> float:
    """The rate of a step, counted from 0. Past the schedule's end it stays at the final one."""
    epochs = recipe.schedule_epochs or recipe.epochs
    cycles = [*recipe.restarts, recipe.epochs]
    for start, end in pairwise(cycles):  # epochs added to a cosine schedule are a new cycle, as in SGDR
        if start <= min(step // steps_per_epoch, recipe.epochs - 1) < end:
            epochs, step = end - start, step - start * steps_per_epoch
            break
    steps = epochs * steps_per_epoch
    step = min(step, steps - 1)
    epoch = step // steps_per_epoch
    warmup_steps = round(recipe.warmup * steps)
    if recipe.schedule == "step":
        factor = recipe.decay ** sum(epoch / epochs >= milestone for milestone in recipe.milestones)
    elif recipe.schedule == "geometric":
        factor = recipe.decay ** (epoch / max(1, epochs - 1))
    else:
        done, length = max(0, step - warmup_steps), max(1, steps - warmup_steps)
        factor = 1 - done / length if recipe.schedule == "linear" else (1 + math.cos(math.pi * done / length)) / 2
    if recipe.lr_steps:  # n random steps of size 1/√n go equally far, whatever n is
        factor *= min(_MOST_GAIN, math.sqrt(recipe.lr_steps / steps))
    return recipe.lr * factor * min(1, (step + 1) / max(1, warmup_steps))


def average_decay(recipe: "RecipeConfig", step: int) -> float:
    """The weight average's decay at a step, counted from 0. Its warm-up lets it forget the untrained network."""
    if step == 0:
        return 0.0
    return min(recipe.ema, (1 + step) / (10 + step)) if recipe.ema_warmup else recipe.ema
