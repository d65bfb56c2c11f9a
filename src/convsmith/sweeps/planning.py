"""The one list of jobs, for -m and task=sweep: the folder of each, and what it still needs. Planning writes nothing.

A job is known by what was typed for it. All else is a default, and a sweep keeps the defaults that it began with.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from convsmith.config.callbacks import create_callbacks
from convsmith.config.compose import Job, compose
from convsmith.config.request import GROUPS, METHOD_GROUPS, Request, key_of, literal, quoted
from convsmith.config.root import Config
from convsmith.config.sections import ServiceConfig
from convsmith.core.fingerprint import KEY, changed_code, changes_in, describe, differences
from convsmith.core.messages import UserError, info
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import FileIndex
from convsmith.data.index import unlabelled_images
from convsmith.formats.plugins import changed_plugins
from convsmith.runs.folder import LAST
from convsmith.runs.result import Result
from convsmith.runs.stored import JobNote, StoredRun, find_runs
from convsmith.sweeps.jobs import SweepJob
from convsmith.training.inputs import load_training_splits
from convsmith.weights.files import read_weights

Check = Callable[[Request, bool], Job]  # composes and checks a job; the flag says whether it runs on this machine
_ALWAYS_TYPED = ("task", "seed", "checkpoint", "checkpoint_key", "callbacks", "loss.teacher_digest")
_READ_IMAGES = ("evaluate", "compress", "lesion", "check_data", "pack")


class Planner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stored = {run.folder.name: run for run in find_runs(folder)}
        self._inputs = Inputs()
        self._compared: list[tuple[dict[str, Any], dict[str, Any]]] | None = None
        self._kept_defaults: set[str] = set()

    def number(self, jobs: Sequence[Job], swept: Collection[str]) -> list[str]:
        """The numbered folder of each job of a -m: the one that holds it already, or else the next free one.

        Args:
            jobs: They have been checked.
            swept: The keys that the command varies. Those that are no part of the method tell jobs apart only then.
        """
        unclaimed = [run for name, run in self._stored.items() if name.isdecimal()]
        taken = (int(path.name) for path in self.folder.iterdir() if path.name.isdecimal())
        free, names = count(max(taken, default=-1) + 1), []
        for job in jobs:
            hardware = [key for key in swept if not job.config.decides_numbers(key)]
            place = next((place for place, run in enumerate(unclaimed) if _holds(run, job, hardware)), None)
            names.append(str(next(free)) if place is None else unclaimed.pop(place).folder.name)
        return names

    def plan(self, job: Job, name: str, note: JobNote) -> SweepJob:
        """What a checked `job` still needs in the folder `name`, where `note` will be written."""
        folder = self.folder / name
        stored = self._stored.get(name) or StoredRun(folder, "missing")
        replaced = stored.note.replaced_files if stored.note and stored.config else job.request.replaced_files()
        note = note.model_copy(update={"replaced_files": replaced, "config_dirs": list(job.request.config_dirs)})
        if job.config.task["name"] != "train":
            return self._plan_task(job, stored, note)
        if stored.config is None:
            if stored.fault:
                raise UserError(stored.fault)
            request = job.request.then(*self._stored_defaults(job), f"run_dir={quoted(folder)}")
        else:
            for key, (new, old) in _conflicts(stored, job).items():
                raise UserError(f"{folder} holds a run with {key} {old}, not {new}. Choose another sweep folder.")
            self._say_kept(job.config.with_num_classes(stored.config.data.num_classes).differences(stored.config))
            if stored.result and stored.result.status == "finished":
                self._inputs.require_as_trained(job, stored)
                return SweepJob(folder, note, None)
            request = job.request.then(f"resume={quoted(folder)}")
        return SweepJob(folder, note, request.then(*logger_names(job.config, self.folder.name, note)).arguments())

    def _plan_task(self, job: Job, stored: StoredRun, note: JobNote) -> SweepJob:
        folder, before = stored.folder, stored.note
        note = note.model_copy(update={"inputs": self._inputs.digests(job)})
        if before is None or before.exit_code != 0:
            return SweepJob(folder, note, job.request.then(f"run_dir={quoted(folder)}").arguments())
        if essentials(before.command, job.config) != essentials(note.command, job.config):
            raise UserError(f"{folder} holds the output of another command. Choose another sweep folder.")
        if before.inputs not in (None, note.inputs):
            raise UserError(f"{folder} holds the output for other images or weights. Choose another sweep folder.")
        return SweepJob(folder, note, None)

    def _stored_defaults(self, job: Job) -> list[str]:
        """The overrides that give a new job the defaults of the stored ones, wherever today's are others."""
        wanted, typed = job.config.flat(), typed_keys(job.request)
        kept: dict[str, tuple[Any, Any]] = {}
        pinned: dict[str, Any] = {}
        if self._compared is None:
            self._compared = self._compare_stored_jobs(job.request.only("plugins"))
        for today, stored in self._compared:
            trains_alike = all(today[key] == wanted[key] for key in ("recipe.name", "optimizer.name"))
            for key, value in stored.items():
                choice = f"{key.partition('.')[0]}.name"
                same_default = wanted.get(key) == today.get(key) and wanted.get(choice) == today.get(choice)
                changed = value != today.get(key) or stored.get(choice) != today.get(choice)
                if changed and same_default and not is_among(key, typed):
                    kept[key.removesuffix(".name")] = wanted.get(key), value
                    if key.startswith(("recipe.", "optimizer.")) and trains_alike:
                        pinned = _choices_of_recipe(stored, typed)
        if pinned.get("optimizer", wanted["optimizer.name"]) != "sgd":  # which would refuse SGD's keys
            kept = {key: values for key, values in kept.items() if key not in ("recipe.momentum", "recipe.nesterov")}
        self._say_kept({key: (new, old) for key, (new, old) in kept.items() if new not in (old, None)})
        precisions = {run.result.provenance["hardware"]["precision"] for run in self._stored.values() if run.result}
        if precisions == {"fp32"} and wanted["trainer.precision"] == "auto" and not job.config.trainer.on_gpu:
            kept["trainer.precision"] = "auto", "fp32"  # on this CPU, auto may mean bf16
        overrides = {key: old for key, (_, old) in kept.items()} | pinned
        return [f"++{key}={literal(old)}" if "." in key else f"{key}={old}" for key, old in overrides.items()]

    def _compare_stored_jobs(self, plugins: Request) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """For one stored job of each kind: the keys that its command gives today, and its stored method."""
        examples, pairs = {}, []
        for run in self._stored.values():
            config = run.config
            # Epochs that resume= has added to one job are no default of the sweep.
            if config and run.note and run.trains and not config.recipe.schedule_epochs:
                examples[_deciding_the_defaults(config)] = config, run.note.command
        for config, command in examples.values():
            overrides = [text for text in Request(tuple(command)).without_code().overrides if config.has(key_of(text))]
            with suppress(UserError):  # its files may be gone
                today = compose(plugins.then(*overrides)).config.with_num_classes(config.data.num_classes).flat()
                # A stored data config may have keys of its own, which say how its images were split and read.
                own_keys = {f"data.{key}": value for key, value in config.data if f"data.{key}" not in today}
                pairs.append((today, config.method() | own_keys | {"recipe.begun_without": None}))
        return pairs

    def _say_kept(self, differences: dict[str, tuple[Any, Any]]) -> None:
        for key in sorted(differences.keys() - self._kept_defaults):
            info(f"This sweep keeps its {key}={differences[key][1]}. Today's default is {differences[key][0]}.")
        self._kept_defaults |= differences.keys()


def _deciding_the_defaults(config: Config) -> tuple[object, ...]:
    """Jobs that agree in this get the same defaults."""
    recipe, parts = config.recipe, (part.name for part in config.parts)
    return recipe.name, recipe.freeze, recipe.flip, config.data.image_size, config.checkpoint, *config.callbacks, *parts


def _choices_of_recipe(stored: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """A kept key must not make composing choose another recipe or optimizer than the stored ones."""
    choices = {
        group: stored[f"{group}.name"] for group in ("recipe", "optimizer") if not is_among(f"{group}.name", typed)
    }
    return choices | {"recipe.name": stored["recipe.name"]}


def logger_names(config: Config, group: str, note: JobNote) -> list[str]:
    """The overrides that name a job and its sweep in a logger, where the user has not."""
    if not isinstance(logger := config.logger, ServiceConfig):
        return []
    return [f"logger.group={quoted(logger.group or group)}", f"logger.run_name={quoted(logger.run_name or note.name)}"]


def _conflicts(run: StoredRun, job: Job) -> dict[str, tuple[Any, Any]]:
    """The keys, typed for either, in which a job and a stored run differ, with the wanted and the stored value."""
    assert run.config is not None
    wanted = job.config.with_num_classes(run.config.data.num_classes)
    if run.note is None:  # nothing says which of its keys were defaults
        return wanted.differences(run.config)
    typed = typed_keys(job.request) | typed_keys(replace(job.request, overrides=tuple(run.note.command)))
    typed |= {f"recipe.{key}" for key in ("milestones", "decay") if f"schedule.{key}" in typed}
    if job.request.value("recipe") == run.config.recipe.name:  # although finetune may stand for retrain today
        typed.discard("recipe.name")
    new, old = wanted.method(), run.config.method()
    differing = (key for key in new | old if new.get(key) != old.get(key) and is_among(key, typed))
    return {key.removesuffix(".name"): (new.get(key), old.get(key)) for key in differing}


def _holds(run: StoredRun, job: Job, hardware: Collection[str]) -> bool:
    command = Request(tuple(run.note.command if run.note else ()))
    if run.config is None or not run.trains:
        mine, its = (essentials(one.overrides, job.config, hardware) for one in (job.request, command))
        return run.note is not None and mine == its
    if run.config.seed != job.config.seed or _conflicts(run, job):
        return False
    # The stored config has what `auto` came to, so what was typed counts first.
    return all(
        command.value(key) == job.request.value(key)
        if command.has(key)
        else run.config.flat().get(key) == job.config.flat().get(key)
        for key in hardware
    )


def typed_keys(request: Request) -> set[str]:
    """The keys that a command sets. Each stands for all keys below it too."""
    keys = {f"{key}.name" if key in GROUPS else key for key in map(key_of, request.overrides)} | {*_ALWAYS_TYPED}
    if keys & {"model.parameters", "model.flops"}:  # a stored config has the width in the budget's place
        keys |= {f"model.{key}" for key in ("alpha", "width", "width_multiplier", "parameters", "flops")}
    if request.has("rerun"):  # all comes from that run, and nothing is a default
        keys |= {*METHOD_GROUPS}
    # A group that has files of the user's own counts as typed, so that editing one makes another job.
    return keys | {group for group in GROUPS for folder in request.config_dirs if Path(folder, group).is_dir()}


def is_among(key: str, keys: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{above}.") for above in keys)


def essentials(overrides: Iterable[str], config: Config, hardware: Collection[str] = ()) -> frozenset[str]:
    """What a job without a training config is known by: the overrides that matter, in any order."""
    kept = (text for text in overrides if config.decides_numbers(key_of(text)) or key_of(text) in ("input", *hardware))
    return frozenset(text.lstrip("+") for text in kept if text not in ("seed=0", "task=train"))


class Inputs:
    """Whether a finished job read the data and weights that it would now. Most jobs share theirs, so it remembers."""

    def __init__(self) -> None:
        self._fingerprints: dict[str, str] = {}

    def require_as_trained(self, job: Job, run: StoredRun) -> None:
        config, result, folder = job.config, run.result, run.folder
        assert result is not None
        assert run.config is not None
        if not config.allow_changed_code and (changes := _changed_code(config, result, folder)):
            raise changed_code(changes, folder, f"choose another sweep folder, or add {KEY} to keep the run as it is")
        digest = job.weights().digest() if config.checkpoint else None
        if result.checkpoint_digest not in (None, digest):
            raise UserError(f"{folder} began from another file than {config.checkpoint} is now. Choose another folder.")
        stored = result.data_fingerprint
        if stored is None:  # the checkpoint has it too
            if not (folder / LAST).is_file():
                return
            stored = read_weights(folder / LAST).checkpoint["history"]["data_fingerprint"]
        # The run's own split, of the files where they lie now.
        places = {key: value for key, value in config.data if not config.data.decides_numbers(key)}
        config = config.changed(data=run.config.data.model_copy(update=places))
        key = f"{config.data.model_dump_json()} {digest} {config.part('loss').model_dump_json()}"
        if key not in self._fingerprints:
            self._fingerprints[key] = load_training_splits(replace(job, config=config)).fingerprint()
        if self._fingerprints[key] != stored:
            raise UserError(f"{folder} holds a run on other images than {config.data.place}. Choose another folder.")

    def digests(self, job: Job) -> list[str]:
        """For a task other than training."""
        config = job.config
        found = [one.weights().digest() for one in job.per_checkpoint()] if config.checkpoint else []
        if config.task["name"] in _READ_IMAGES or (config.task["name"] == "features" and not config.inputs):
            key = config.data.model_dump_json()
            if key not in self._fingerprints:
                self._fingerprints[key] = _fingerprint(config.data.read(config.task["name"] in ("pack", "features")))
            found.append(self._fingerprints[key])
        if config.task["name"] in ("predict", "features") and config.inputs:
            images = unlabelled_images(config.inputs, Decoder())
            found.append(_fingerprint(FileIndex([], None, images)))
        return found


def _changed_code(config: Config, result: Result, folder: Path) -> str:
    """Only the parts that the run used count, so a baseline stays valid when the idea beside it is edited."""
    if result.code is None:
        return changed_plugins(config.plugins, result.plugins, folder, needs_all=True) if config.needs_plugins else ""
    changes = changes_in([part for part in config.parts if part.its_group != "metric"], result.code)
    if changes or not config.callbacks:
        return changes
    from convsmith.training.callback_code import code_of_callbacks  # Lightning takes seconds to import

    now = code_of_callbacks(create_callbacks(config.callbacks), config.parts)
    return describe(differences({label: result.code.get(label, {}) for label in now}, now))


def _fingerprint(index: FileIndex) -> str:
    return "-".join(images.in_content_order().fingerprint() for images in index.identified().parts.values())
