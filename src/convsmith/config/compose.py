"""From a request to a validated config: defaults, then what a checkpoint or run carries, then the command line."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from convsmith.config.callbacks import is_harmless, monitors_validation
from convsmith.config.files import read_config
from convsmith.config.hydra_bridge import STORED, compose_values, with_stored
from convsmith.config.request import GROUPS, Request, quoted
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.core.schema import validate
from convsmith.weights.files import Weights, read_weights
from convsmith.weights.layouts import is_resnet50

_NETWORK = ("model", "conv", "head")
_METHOD = (*_NETWORK, "data", "recipe")
_PREPROCESSING = ("image_size", "test_crop", "mean", "std", "class_names")
_ONLY_TRAINING = "resume= continues training runs only. Other tasks read a run through checkpoint=."


@dataclass(frozen=True)
class Job:
    """What a task is given."""

    request: Request
    config: Config
    composed: Request  # what Hydra was given: with the recipe chosen and the stored groups
    first_weights: Weights | None = None  # composing had to read them, and no task reads them again

    def weights(self) -> Weights:
        """Those of the one checkpoint."""
        if len(self._sources()) > 1:
            task = self.config.task["name"]
            raise UserError(f"task={task} takes one checkpoint. With -m, checkpoint=a,b runs it on each.")
        return self.first_weights or read_weights(self._sources()[0])

    def per_checkpoint(self) -> list["Job"]:
        """One job for each of the checkpoints, which may hold different networks."""
        first, *others = self._sources()
        jobs = [replace(self, config=self.config.changed(checkpoint=first))]
        return jobs + [compose(self.request.then(f"checkpoint={quoted(source)}")) for source in others]

    def _sources(self) -> list[str]:
        if not self.config.checkpoints:
            task = self.config.task["name"]
            raise UserError(f"task={task} needs checkpoint=: a run folder, a weights file or hf:OWNER/NAME.")
        return self.config.checkpoints


def compose(request: Request) -> Job:
    if request.has("model.alpha") and request.value("model.parameters") not in (None, "null"):
        raise UserError("model.alpha and model.parameters exclude each other: the budget decides α.")
    if request.has("resume") and request.value("task") not in (None, "train") and request.value("resume") != "null":
        raise UserError(_ONLY_TRAINING)
    if request.value("task") == "sweep":  # these overrides are for the rows, and are checked there
        for_rows = [key for group in (*_METHOD, "callbacks") for key in (group, f"{group}.")]
        return _job(request, request.without(*for_rows))
    if not (request.has("resume") or request.has("checkpoint")):
        return _job(request, request)

    top = compose_values(request.only("task", "resume", "checkpoint"))
    if top["resume"] is not None:
        return _resumed(request, Path(str(top["resume"])).expanduser().absolute())
    sources = top["checkpoint"] if isinstance(top["checkpoint"], list) else [top["checkpoint"]]
    if not sources or not sources[0]:
        return _job(request, request)
    weights = read_weights(str(sources[0]))
    composed = request
    if weights.config is not None:
        carried = Config.from_stored(weights.config, weights.source).plain()
        composed = _from_checkpoint(request, carried, fine_tuning=top["task"]["name"] == "train")
    elif is_resnet50(weights.tensors):
        composed = Request(("model=resnet50_a", "data=imagenet"), request.config_dirs).then(*request.overrides)
    return replace(_job(request, composed), first_weights=weights)


def _job(request: Request, composed: Request) -> Job:
    """Adds the defaults that follow from other keys."""
    if not composed.has("recipe"):
        composed = composed.then(f"recipe={_default_recipe(composed)}")
    values = compose_values(composed)
    if monitors_validation(values["callbacks"]) and not (values["data"].get("val_fraction") or request.has("resume")):
        if request.has("data.val_fraction"):
            raise UserError("A callback watches validation images, and data.val_fraction=0 leaves none.")
        values["data"]["val_fraction"] = "auto"
    return Job(request, validate(Config, values), composed)


def _default_recipe(request: Request) -> object:
    """The model's recipe for this data, or else the data's own."""
    deciding = request.only("model", "model.recipes", "model.recipes.", "data", "data.name", "data.recipe")
    may_change = deciding.config_dirs or any(override.endswith(STORED) for override in deciding.overrides)
    values = compose_values(deciding) if may_change else _compose_our_files(deciding)
    by_data = values["model"].get("recipes")
    data = values["data"]
    if isinstance(by_data, dict) and data.get("name") in by_data:
        return by_data[data["name"]]
    return data.get("recipe")


_compose_our_files = cache(compose_values)  # a sweep asks the same for each of its jobs


def _still_chosen(request: Request, stored: dict[str, Any], groups: tuple[str, ...]) -> dict[str, Any]:
    """The stored groups, except where the command line makes another choice."""
    return {group: stored[group] for group in groups if request.value(group) in (None, stored[group].get("name"))}


def _from_checkpoint(request: Request, carried: dict[str, Any], fine_tuning: bool) -> Request:
    stored = _still_chosen(request, carried, (*_NETWORK, "data") if fine_tuning else _METHOD)
    if not fine_tuning and request.has("data.image_size"):  # the network stays the one that was trained
        size = request.value("data.test_size") or request.value("data.image_size")
        request = request.without("data.image_size").then(f"data.test_size={size}")
    if "data" not in stored:
        inherited = ("image_size",) if fine_tuning else _PREPROCESSING
        chosen = compose_values(request.only(*GROUPS))["data"]
        stored["data"] = chosen | {key: carried["data"][key] for key in inherited}
    return with_stored(request, stored)


def _resumed(request: Request, folder: Path) -> Job:
    if folder.name == "last.ckpt" and folder.is_file():
        folder = folder.parents[1]
    before = read_config(folder)
    if before.task["name"] != "train":
        raise UserError(_ONLY_TRAINING)
    carried = before.plain()
    for group in _METHOD:
        if request.value(group) not in (None, carried[group]["name"]):
            raise _refusal(group, request.value(group), carried[group]["name"])

    kept = [f"seed={before.seed}"]
    if before.checkpoint:
        kept.append(f"checkpoint={quoted(before.checkpoint)}")
    # A stored callback may be typed again, which + alone would refuse.
    typed = [f"+{text}" if text.startswith("+callbacks.") else text for text in request.overrides]
    stored = _still_chosen(request, carried, tuple(group for group in GROUPS if group != "callbacks"))
    if not request.has("callbacks"):
        stored["callbacks"] = {name: spec for name, spec in before.callbacks.items() if is_harmless(spec)}
    job = _job(request, with_stored(Request(tuple(kept), request.config_dirs).then(*typed), stored))

    config = job.config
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
            config = config.changed(recipe={"schedule_epochs": before.recipe.schedule_epochs or old})
        elif not key.startswith("callbacks."):
            raise _refusal(key, new, old)
    return replace(job, config=config)


def _refusal(key: str, new: Any, old: Any) -> UserError:
    return UserError(
        f"A resumed run cannot change {key} from {old} to {new}. It may change the hardware or add epochs. "
        "To start from its weights with another method, use checkpoint= in place of resume=."
    )
