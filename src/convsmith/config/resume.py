"""The config of a resumed run: the stored one, with what may change."""

from pathlib import Path
from typing import Any

from convsmith.config.callbacks import is_harmless
from convsmith.config.from_checkpoint import carried_values, still_chosen
from convsmith.config.hydra_bridge import with_stored
from convsmith.config.request import GROUPS, METHOD_GROUPS, Request, literal
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.methods.schedules import BY_EPOCH


def as_resumed(config: Config, before: Config, request: Request, folder: Path) -> Config:
    """Refuses any change but of the hardware or to more epochs.

    Args:
        config: Composed from `with_stored_run`.
        before: The run's own.
        request: What was typed.
        folder: The run's.
    """
    if config.run_dir not in (None, str(folder)):
        raise UserError("A resumed run stays in its folder. Leave run_dir out, or copy the folder first.")
    for name, spec in before.callbacks.items():
        if spec and name not in config.callbacks and not request.has("callbacks"):
            raise UserError(
                f"This run had the callback {name} ({spec.get('_target_')}), and a stored file never imports code. "
                f"Repeat its +callbacks.{name} overrides, or go on without it by callbacks=none."
            )
    config = config.with_num_classes(before.data.num_classes).changed(run_dir=str(folder), resume=str(folder))
    for key, (new, old) in config.differences(before).items():
        if key == "recipe.epochs" and new > old:
            config = _with_added_epochs(config, old)
        elif not key.startswith("callbacks."):
            raise _refusal(key, new, old)
    return config


def with_stored_run(request: Request, before: Config) -> Request:
    """The request with the run's stored groups and keys below what was typed."""
    carried = carried_values(before)
    for group in METHOD_GROUPS:
        if request.value(group) not in (None, carried[group]["name"]):
            raise _refusal(group, request.value(group), carried[group]["name"])
    kept = [f"{key}={literal(carried[key])}" for key in ("seed", "metrics", "checkpoint", "checkpoint_key")]
    # A stored callback may be typed again, which + alone would refuse.
    typed = [f"+{text}" if text.startswith("+callbacks.") else text for text in request.overrides]
    if request.value("trainer.compile") == "auto":  # as a requeued job repeats it. The run keeps its choice.
        typed = [text for text in typed if text != "trainer.compile=auto"]
    stored = still_chosen(request, carried, tuple(group for group in GROUPS if group != "callbacks"))
    if request.only("recipe.milestones", "recipe.decay").overrides and not before.schedule.needs_plugin:
        del stored["schedule"]  # its copies of these keys would hide the change
    if not request.has("callbacks"):
        stored["callbacks"] = {name: spec for name, spec in before.callbacks.items() if is_harmless(spec)}
    return with_stored(Request(tuple(kept), request.config_dirs).then(*typed), stored)


def _with_added_epochs(config: Config, epochs_before: int) -> Config:
    """The schedule keeps its length. One that has ended near zero gets the added epochs as a new cycle."""
    recipe = config.recipe
    restarts = recipe.restarts if recipe.schedule in BY_EPOCH else [*recipe.restarts, epochs_before]
    return config.changed(recipe={"schedule_epochs": recipe.schedule_epochs or epochs_before, "restarts": restarts})


def require_same_method(config: Config, saved: Config, folder: Path) -> None:
    """`saved` is the checkpoint's. It differs from config.yaml in more than added epochs only if that was edited."""
    changes = config.differences(saved)
    added = config.recipe.epochs > saved.recipe.epochs
    if added and config.recipe.schedule_epochs == (saved.recipe.schedule_epochs or saved.recipe.epochs):
        for key in ("recipe.epochs", "recipe.schedule_epochs", "recipe.restarts"):
            changes.pop(key, None)
    for key, (new, old) in changes.items():
        if not key.startswith("callbacks."):
            raise UserError(f"{folder / 'config.yaml'} has been edited. {_refusal(key, new, old)}")


def _refusal(key: str, new: Any, old: Any) -> UserError:
    return UserError(
        f"A resumed run cannot change {key} from {old} to {new}. It may change the hardware or add epochs. "
        "To start from its weights with another method, use checkpoint= in place of resume=."
    )
