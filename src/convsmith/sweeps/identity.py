"""Which stored job is the one that a command asks for.

A job is known by what was typed for it. All else is a default, and a sweep keeps the defaults that it began with.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from convsmith.config.request import GROUPS, Request, key_of
from convsmith.config.root import Config

_ALWAYS_TYPED = ("task", "seed", "checkpoint", "checkpoint_key", "callbacks", "loss.teacher_digest")


def typed_keys(request: Request) -> set[str]:
    """The keys that a command sets. Each stands for all keys below it too."""
    keys = set(_ALWAYS_TYPED)
    for override in request.overrides:
        key, choice = key_of(override), override.partition("=")[2]
        if key in ("model.parameters", "model.flops"):  # a stored config has the width in the budget's place
            keys.add("model")
        elif key not in GROUPS or any(Path(folder, key, f"{choice}.yaml").is_file() for folder in request.config_dirs):
            keys.add(key)  # a user's own file counts as typed, so that editing it makes another job
        else:
            keys.add(f"{key}.name")
    return keys


def is_among(key: str, keys: Collection[str]) -> bool:
    words = key.split(".")
    return any(".".join(words[:count]) in keys for count in range(1, len(words) + 1))


def conflicts(wanted: Config, stored: Config, typed: Collection[str]) -> dict[str, tuple[Any, Any]]:
    """The `typed` keys of the method in which the two configs differ, each with the wanted and the stored value."""
    typed = {*typed, *(f"recipe.{key}" for key in ("milestones", "decay") if f"schedule.{key}" in typed)}
    new, old = wanted.method(), stored.method()
    differing = (key for key in new | old if new.get(key) != old.get(key) and is_among(key, typed))
    return {key.removesuffix(".name"): (new.get(key), old.get(key)) for key in differing}


def essentials(overrides: Iterable[str], config: Config, hardware: Collection[str] = ()) -> frozenset[str]:
    """What a job without a training config is known by: the overrides that matter, in any order."""
    kept = (text for text in overrides if config.decides_numbers(key_of(text)) or key_of(text) in ("input", *hardware))
    return frozenset(text.lstrip("+") for text in kept if text not in ("seed=0", "task=train"))
