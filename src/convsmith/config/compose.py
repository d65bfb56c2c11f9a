"""From a request to a validated config: defaults, then what a checkpoint or run carries, then the command line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from convsmith.config.hydra_bridge import compose_values
from convsmith.config.request import GROUPS, Request, key_of, quoted
from convsmith.config.root import Config
from convsmith.core.errors import UserError, first_line
from convsmith.core.schema import validate
from convsmith.weights.files import read_weights
from convsmith.weights.layouts import is_resnet50

_NETWORK = ("model", "conv", "head")
_METHOD = (*_NETWORK, "data", "recipe")
_PREPROCESSING = ("image_size", "test_crop", "mean", "std", "class_names")


@dataclass(frozen=True)
class Job:
    """What a task is given."""

    request: Request
    config: Config

    def per_checkpoint(self) -> list[Config]:
        """One config for each of the checkpoints, which may hold different networks."""
        if not self.config.checkpoints:
            raise missing_checkpoint(self.config)
        return [compose(self.request.then(f"checkpoint={quoted(source)}")) for source in self.config.checkpoints]


def missing_checkpoint(config: Config) -> UserError:
    return UserError(f"task={config.task['name']} needs checkpoint=: a run folder, a weights file or hf:OWNER/NAME.")


def compose(request: Request) -> Config:
    if request.has("model.alpha") and _typed(request, "model.parameters") not in (None, "null"):
        raise UserError("model.alpha and model.parameters exclude each other: the budget decides α.")
    if _typed(request, "task") == "sweep":  # the method's overrides are for the rows, and are checked there
        return _with_recipe(request.without(*_METHOD, *(f"{group}." for group in _METHOD)), {})
    if not (request.has("resume") or request.has("checkpoint")):
        return _with_recipe(request, {})
    outer = tuple(override for override in request.overrides if key_of(override) in ("task", "resume", "checkpoint"))
    top = compose_values(Request(outer, request.config_dirs))
    if top["resume"] is not None:
        return _resumed(request, Path(str(top["resume"])).expanduser().absolute())
    sources = top["checkpoint"] if isinstance(top["checkpoint"], list) else [top["checkpoint"]]
    if not sources or not sources[0]:
        return _with_recipe(request, {})
    weights = read_weights(str(sources[0]))
    if weights.config is not None:
        return _from_checkpoint(request, weights.config, fine_tuning=top["task"]["name"] == "train")
    if is_resnet50(weights.tensors):
        request = Request(("model=resnet50_a", "data=imagenet"), request.config_dirs).then(*request.overrides)
    return _with_recipe(request, {})


def _typed(request: Request, key: str) -> str | None:
    return next((o.partition("=")[2] for o in reversed(request.overrides) if key_of(o) == key), None)


def _still_chosen(request: Request, stored: dict[str, Any], groups: tuple[str, ...]) -> dict[str, Any]:
    """The stored groups, except where the command line makes another choice."""
    return {group: stored[group] for group in groups if _typed(request, group) in (None, stored[group].get("name"))}


def _with_recipe(request: Request, stored: dict[str, Any]) -> Config:
    if not (request.has("recipe") or "recipe" in stored):
        values = compose_values(request.without("recipe."), stored)
        data = values["data"]
        recipes = values["model"].get("recipes")
        recipe = (recipes if isinstance(recipes, dict) else {}).get(data.get("name"), data.get("recipe"))
        request = request.then(f"recipe={recipe}")
    return validate(Config, compose_values(request, stored))


def _from_checkpoint(request: Request, carried: dict[str, Any], fine_tuning: bool) -> Config:
    stored = _still_chosen(request, carried, (*_NETWORK, "data") if fine_tuning else _METHOD)
    inherited = {key: carried["data"][key] for key in (("image_size",) if fine_tuning else _PREPROCESSING)}
    if not fine_tuning and (size := _typed(request, "data.image_size")):  # the network stays the one that was trained
        request = request.without("data.image_size").then(f"data.test_size={_typed(request, 'data.test_size') or size}")
    if "data" not in stored:
        chosen = compose_values(request.without(*(f"{group}." for group in GROUPS)))["data"]
        stored["data"] = chosen | inherited
    return _with_recipe(request, stored)


def read_config(folder: Path) -> Config:
    """The config that a run folder holds."""
    path = folder / "config.yaml"
    if not path.is_file():
        raise UserError(f"There is no run in {folder}: it has no config.yaml.")
    try:
        return validate(Config, yaml.safe_load(path.read_bytes()))
    except (OSError, yaml.YAMLError, UserError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error


def _resumed(request: Request, folder: Path) -> Config:
    if folder.name == "last.ckpt" and folder.is_file():
        folder = folder.parents[1]
    before = read_config(folder)
    if before.task["name"] != "train" or _typed(request, "task") not in (None, "train"):
        raise UserError("resume= continues training runs only. Other tasks read a run through checkpoint=.")
    carried = before.plain()
    for group in _METHOD:
        if _typed(request, group) not in (None, carried[group]["name"]):
            raise _refusal(group, _typed(request, group), carried[group]["name"])
    kept = (f"seed={before.seed}", *([f"checkpoint={quoted(before.checkpoint)}"] if before.checkpoint else []))
    request = Request(kept, request.config_dirs).then(*request.overrides)
    config = validate(Config, compose_values(request, _still_chosen(request, carried, GROUPS)))
    if config.run_dir not in (None, str(folder)):
        raise UserError("A resumed run stays in its folder. Leave run_dir out, or copy the folder first.")
    config = config.with_num_classes(before.data.num_classes).changed(run_dir=str(folder), resume=str(folder))
    for key, (new, old) in config.differences(before).items():
        if not (key == "recipe.epochs" and new > old):
            raise _refusal(key, new, old)
        config = config.changed(recipe={"schedule_epochs": before.recipe.schedule_epochs or old})
    return config


def _refusal(key: str, new: Any, old: Any) -> UserError:
    return UserError(
        f"A resumed run cannot change {key} from {old} to {new}. It may change the hardware or add epochs. "
        "To start from its weights with another method, use checkpoint= in place of resume=."
    )
