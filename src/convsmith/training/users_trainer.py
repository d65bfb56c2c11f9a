"""The settings of a user's own Trainer that the module cannot train with."""

import warnings

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, StochasticWeightAveraging

from convsmith.config.sections import RecipeConfig
from convsmith.core.messages import UserError
from convsmith.methods.schedules import BY_EPOCH


def check_settings(trainer: Trainer) -> None:
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise UserError(
            f"The Trainer has precision={trainer.precision}, and convsmith keeps its weights and evaluates in fp32. "
            "Use 32-true, bf16-mixed or 16-mixed."
        )
    if any(isinstance(callback, StochasticWeightAveraging) for callback in trainer.callbacks):  # type: ignore[attr-defined]
        raise UserError(
            "StochasticWeightAveraging replaces a scheduler, and here the recipe sets the rate. "
            "Use Lightning's WeightAveraging, or recipe.ema."
        )


def check_sizes(trainer: Trainer, recipe: RecipeConfig) -> None:
    if len(recipe.sizes) > 1 and isinstance(trainer.early_stopping_callback, EarlyStopping):
        warnings.warn(
            "EarlyStopping may end the run before its last size. recipe.sizes=[] trains at one.", stacklevel=1
        )


def check_length(trainer: Trainer, recipe: RecipeConfig) -> None:
    """Past its end, a schedule that falls to zero would train nothing."""
    scheduled = recipe.epochs * trainer.num_training_batches
    length = f"max_steps={trainer.max_steps}" if trainer.max_steps != -1 else f"max_epochs={trainer.max_epochs}"
    mismatch = (
        f"The Trainer has {length}, and the learning rate follows a schedule of {recipe.epochs} epochs "
        f"({scheduled:,} steps). Pass recipe.epochs= to convsmith.configure to make them agree."
    )
    steps = trainer.estimated_stepping_batches
    if recipe.schedule not in BY_EPOCH and (steps > scheduled or steps == -1):
        raise UserError(mismatch)
    if trainer.max_steps == -1 and trainer.max_epochs != recipe.epochs:
        warnings.warn(mismatch, stacklevel=1)
