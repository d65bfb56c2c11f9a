"""From a request to a validated config: defaults, then what a checkpoint or run carries, then the command line."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from convsmith.config.callbacks import monitors_validation
from convsmith.config.defaults import (
    default_recipe,
    fit_recipe_to_optimizer,
    recipe_for_weights,
    resolve_sizes,
    without_unfit_defaults,
)
from convsmith.config.hydra_bridge import STORED, check_parts, compose_values, fill_named_parts, offer_parts
from convsmith.config.request import METHOD_GROUPS, Request, quoted
from convsmith.config.root import Config, read_config
from convsmith.core.files import file_digest
from convsmith.core.messages import UserError, suggest
from convsmith.core.plugins import where_they_are
from convsmith.core.registry import REGISTRY, parse_part
from convsmith.core.schema import as_list, validate
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.folders import FilesConfig, FoldersConfig
from convsmith.data.datasets.plugin import PluginData
from convsmith.data.seen import KnownImages, SeenImages
from convsmith.methods.losses import DistillationConfig
from convsmith.models.configs import LARGEST_SMALL_IMAGE

if TYPE_CHECKING:  # reading weights takes PyTorch, which no other command waits for here
    from convsmith.weights.files import Weights

_ONLY_TRAINING = "resume= continues training runs only. Other tasks read a run through checkpoint=."


@dataclass(frozen=True)
class Job:
    """What a task is given."""

    request: Request
    config: Config
    composed: Request  # what Hydra was given: with the recipe chosen and the stored groups
    first_weights: "Weights | None" = None  # those that composing had to read

    def weights(self) -> "Weights":
        """Those of the one checkpoint."""
        from convsmith.weights.files import read_weights

        if len(self._sources()) > 1:
            task = self.config.task["name"]
            raise UserError(f"task={task} takes one checkpoint. With -m, checkpoint=a,b runs it on each.")
        return self.first_weights or read_weights(self._sources()[0], self.config.checkpoint_key)

    def per_checkpoint(self) -> list["Job"]:
        """One job for each of the checkpoints, which may hold different networks."""
        first, *others = self._sources()
        jobs = [replace(self, config=self.config.changed(checkpoint=first))]
        return jobs + [compose(self.request.then(f"checkpoint={quoted(source)}")) for source in others]

    def seen(self) -> SeenImages | None:
        """What the checkpoint has learned from. If this job reads other files, also its own, where they still are."""
        weights = self.weights()
        if weights.seen is None or not len(weights.seen.train.keys):
            return weights.seen
        seen, its_data = weights.seen, Config.from_stored(weights.config, weights.source).data
        if not isinstance(its_data, FilesConfig):
            return seen
        if its_data.location == self.config.data.location:
            return replace(seen, same_place=True)
        with suppress(UserError):  # they have moved, or are on another machine
            if images := its_data.read(training=True).identified(seen.sampled).train:
                originals = images.take(seen.train.holds(images))
                return replace(seen, train=seen.train | KnownImages.of(originals), originals=(originals,))
        return seen

    def data_for_prediction(self) -> DataConfig:
        """ImageNet ignores EXIF orientation for its published figures' sake, which new photographs need not."""
        data = self.config.data
        if isinstance(data, FoldersConfig) and data.official_counts and not self.request.has("data.upright"):
            return data.model_copy(update={"upright": True})
        return data

    def _sources(self) -> list[str]:
        if not self.config.checkpoints:
            task = self.config.task["name"]
            raise UserError(f"task={task} needs checkpoint=: a run folder, a weights file or hf:OWNER/NAME.")
        return self.config.checkpoints


def compose(request: Request) -> Job:
    """Merges the defaults, what a run or checkpoint has stored, and what was typed. Each wins over the one before."""
    request = offer_parts(request)
    if request.value("resume") not in (None, "null") and request.value("task") not in (None, "train"):
        raise UserError(_ONLY_TRAINING)
    if request.value("task") == "sweep":  # these overrides are for the rows, and are checked there
        return _job(request, request.without_groups(*METHOD_GROUPS, "callbacks", "metrics", "metric"))
    if request.value("task") == "compare":  # any other key may have a value for each row
        return _job(
            request, request.only("task", "task.", "logger", "logger.", "plugins", "run_dir", "experiment", "input")
        )
    if request.value("task") == "evaluate" and request.has("input"):  # each run there has its own data
        return _job(request, request.without_groups(*METHOD_GROUPS, "checkpoint"))
    if request.value("task") == "runs":  # it reads no other key, and any named recipe saves choosing one
        return _job(request, request.only("task", "task.", "input", "run_dir").then("recipe=cifar"))
    if not any(map(request.has, ("resume", "rerun", "checkpoint"))):
        return _job(request, request)
    top = compose_values(request.only("task", "resume", "rerun", "checkpoint", "checkpoint_key"))
    if top["resume"] is not None:
        return _resumed_job(request, Path(str(top["resume"])).expanduser().absolute())
    if top["rerun"] is not None and top["task"]["name"] == "train":
        return _repeated_job(request, Path(str(top["rerun"])).expanduser().absolute())
    if top["checkpoint"] and (source := as_list(top["checkpoint"])[0]):
        return _job_with_weights(request, str(source), top["checkpoint_key"], top["task"]["name"])
    return _job(request, request)


def _resumed_job(request: Request, folder: Path) -> Job:
    from convsmith.config.stored import as_resumed, with_stored_run

    if folder.name == "last.ckpt" and folder.is_file():
        folder = folder.parents[1]
    before = read_config(folder)
    if before.task["name"] != "train":
        raise UserError(_ONLY_TRAINING)
    job = _job(request, with_stored_run(request, before), where_they_are(before.plugins, folder))
    return replace(job, config=as_resumed(job.config, before, request, folder))


def _repeated_job(request: Request, folder: Path) -> Job:
    from convsmith.config.repeated import with_run_to_repeat
    from convsmith.config.stored import require_its_callbacks
    from convsmith.weights.files import read_weights

    before = read_config(folder)
    if before.task["name"] != "train":
        raise UserError(f"rerun= repeats training runs only, and {folder} is one of task={before.task['name']}.")
    merged = with_run_to_repeat(request, before)
    start = compose_values(merged.only("checkpoint", "checkpoint_key"))
    weights = (
        read_weights(str(as_list(start["checkpoint"])[0]), start["checkpoint_key"]) if start["checkpoint"] else None
    )
    job = _job(request, merged, where_they_are(before.plugins, folder), weights)
    require_its_callbacks(job.config, before, request)
    return job


def _job_with_weights(request: Request, source: str, key: str | None, task: str) -> Job:
    from convsmith.config.stored import with_checkpoint
    from convsmith.weights.files import read_weights

    weights = read_weights(source, key)
    merged = with_checkpoint(request, weights, task)
    return _job(request, merged, (weights.config or {}).get("plugins", ()), weights)


def _job(
    typed: Request, merged: Request, was_trained_with: Sequence[str] = (), weights: "Weights | None" = None
) -> Job:
    """Composes `merged`, which is `typed` with any stored groups, fills in what follows from it, and validates."""
    if merged.value("data") in REGISTRY.choices("data"):
        merged = _fitted_to_the_images(merged)
    if merged.value("recipe") in (None, "finetune"):
        merged = merged.then(f"recipe={_chosen_recipe(typed, merged, was_trained_with, weights)}")
    return _job_with_recipe(typed, merged, was_trained_with, weights)


def _chosen_recipe(
    typed: Request, merged: Request, was_trained_with: Sequence[str], weights: "Weights | None"
) -> object:
    """Whether weights can be tuned gently depends on the whole config, which is first composed with another recipe."""
    otherwise = "retrain" if merged.has("recipe") else default_recipe(merged)
    if weights is None or merged.value("task") not in (None, "train"):
        return otherwise
    if not merged.has("optimizer"):  # its keys may be those of finetune's
        merged = merged.without("optimizer.")
    trial = _job_with_recipe(typed, merged.then(f"recipe={otherwise}"), was_trained_with, weights)
    return recipe_for_weights(trial.config, typed, weights.config or {}) or otherwise


def _job_with_recipe(
    typed: Request, merged: Request, was_trained_with: Sequence[str], weights: "Weights | None"
) -> Job:
    values = compose_values(merged)
    fill_named_parts(values)
    if merged.value("recipe") != STORED or merged.value("optimizer") != STORED:
        fit_recipe_to_optimizer(typed, values["recipe"], values["optimizer"])
    if merged.value("recipe") != STORED and merged.has("recipe.epochs"):
        values["recipe"]["full_epochs"] = compose_values(merged.only("recipe"))["recipe"].get("epochs")
    if monitors_validation(values["callbacks"]) and not (values["data"].get("val_fraction") or typed.has("resume")):
        if typed.has("data.val_fraction"):
            raise UserError("A callback watches validation images, and data.val_fraction=0 leaves none.")
        values["data"]["val_fraction"] = "auto"

    has_default_sizes = resolve_sizes(typed, values["recipe"], values["data"].get("image_size"))
    config = validate(Config, values)
    check_parts(config, was_trained_with)
    config = _with_teacher_digest(config.changed(model={"form": "small" if config.network.small else "large"}))
    _check_typed_keys(config, typed, merged)
    if merged.value("recipe") != STORED and config.task["name"] in ("train", "benchmark", "summary"):
        config = without_unfit_defaults(config, typed, has_default_sizes)
    return Job(typed, config, merged, weights)


def _check_typed_keys(config: Config, typed: Request, merged: Request) -> None:
    """These checks leave stored values alone, since what a run has stored must go on loading."""
    model = config.model
    for budget in ("parameters", "flops"):
        if getattr(model, budget) and model.width_key and typed.has(key := f"model.{model.width_key.name}"):
            raise UserError(f"{key} and model.{budget} exclude each other: the budget decides the width.")
    is_known = config.data.is_loaded  # or else its keys may be a plugin's own
    if is_known and config.data.subsets.folds and typed.has("data.folds") and typed.has("data.test_fraction"):
        raise UserError("data.folds and data.test_fraction exclude each other: a fold is the test set.")
    if merged.value("data") != STORED or typed.only("data.mean", "data.std").overrides:
        config.data.check_scale()
    orders = getattr(config.conv, "layer_orders", {}) if config.conv.kind == "steerable" else {}
    if orders and (merged.value("conv") != STORED or typed.only("conv.layer_orders", "conv.layer_orders.").overrides):
        from convsmith.models.classifier import build_on_meta

        layers = dict(build_on_meta(config.network.with_edits(())).backbone.steerable_layers())
        if unknown := orders.keys() - layers.keys():
            advice = suggest(min(unknown), layers, 0.5, f"They begin {', '.join(list(layers)[:3])}.")
            raise UserError(f"conv.layer_orders: {min(unknown)} is not one of the steerable layers. {advice}")


def _with_teacher_digest(config: Config) -> Config:
    loss = config.part("loss")
    if not isinstance(loss, DistillationConfig) or config.task["name"] not in ("train", "benchmark"):
        return config
    from convsmith.weights.files import locate

    if loss.teacher is None:
        raise UserError("loss=distillation needs loss.teacher=: a run folder, a weights file or hf:OWNER/NAME.")
    digest = file_digest(locate(loss.teacher))[:32]
    if loss.teacher_digest not in (None, digest):
        raise UserError(f"{loss.teacher} is not the teacher that this run began with. Name that one as loss.teacher=.")
    return config.changed(loss={"teacher_digest": digest})


def _fitted_to_the_images(request: Request) -> Request:
    """A registered data set has no YAML file to give its size and classes."""
    values = compose_values(request.only("data", "data."))["data"]
    part = REGISTRY.choices("data")[str(request.value("data"))]
    side, classes = _survey(json.dumps(values), id(part))
    own = part.defaults
    size = values["image_size"] if request.has("data.image_size") or "image_size" in own else None
    size = size or (side if side <= LARGEST_SMALL_IMAGE else 224)
    fitted = {"image_size": size, "num_classes": classes}
    if isinstance(size, int) and size > LARGEST_SMALL_IMAGE:
        fitted |= {"recipe": "folder", "test_crop": 0.875}
    overrides = (f"data.{key}={value}" for key, value in fitted.items() if key not in own)
    return request.then(*overrides).then(*request.only("data.").overrides)


@cache
def _survey(values: str, _part: int) -> tuple[int, int]:
    """The side of the first test image, and the number of classes. `_part` changes when the plugin does."""
    index = parse_part("data", validate(PluginData, json.loads(values), "data.").model_dump()).read(training=False)
    assert index.test is not None
    return min(index.test.open(0).size), len(index.classes)
