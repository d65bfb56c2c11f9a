"""What a run's folder says of it: result.json, a sweep's job.json, and finding the runs in a folder."""

import csv
import hashlib
import json
import os
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from convsmith import __version__
from convsmith.analysis.complexity import totals
from convsmith.config.request import Request, key_of
from convsmith.config.root import CONFIG, Config, read_config
from convsmith.core.devices import device_name
from convsmith.core.files import HOME, numbers_in_order, write_json
from convsmith.core.fingerprint import Code
from convsmith.core.messages import UserError, damaged_on, require_format
from convsmith.core.registry import OUR_METRICS, REGISTRY
from convsmith.core.schema import validate
from convsmith.core.signals import STOP_EXIT_CODES
from convsmith.data.image_set import Splits
from convsmith.distributed.ranks import Ranks
from convsmith.formats import FORMAT_VERSION
from convsmith.runs.folder import METRICS, RESULT

Status = Literal["finished", "interrupted", "failed"]
NOTE = "job.json"
DIVERGED = "The loss became NaN or infinite"  # begins the error of such a run
_NO_RUNS_INSIDE = ("wandb", "checkpoints", "plugins", "tensorboard")
_STOPPED = (None, 0, *STOP_EXIT_CODES)


def _digest_of_source() -> str:
    """Of the packages that decide a run's numbers. A commit says too little of a checkout that is being edited."""
    packages = "layers", "models", "data", "methods", "evaluation", "training"
    files = sorted(file for name in packages for file in (Path(__file__).parents[1] / name).rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


SOURCE = _digest_of_source()  # as it was imported


class Best(BaseModel):
    epoch: int
    selected_on: Literal["validation", "last", "test"]  # a stored result may say "test"
    top1_error: float  # on the test images, whichever set chose the epoch
    top5_error: float


class Result(BaseModel):
    """The errors are in percent, from the last epoch. A run is `interrupted` until it ends in some other way."""

    model_config = ConfigDict(allow_inf_nan=False, strict=True)

    format_version: int = FORMAT_VERSION
    status: Status
    error: str | None = None
    top1_error: float | None = None
    top5_error: float | None = None
    mean_class_error: float | None = None
    guessing_error: float | None = None  # of always answering with the test images' commonest class
    loss: float | None = None
    samples: int = 0
    metrics: dict[str, float] = Field(default_factory=dict)  # the registered ones
    higher_is_better: list[str] = Field(default_factory=list)  # those of them that are scores, and not errors
    epochs: int | None
    parameters: int
    flops: int
    test_size: int
    other_sizes: dict[str, dict[str, int | float]] = Field(default_factory=dict)
    validation: dict[str, int | float] | None = None
    best: Best | None = None
    schedule_epochs: int | None = None
    batchnorm_images: list[int] = Field(default_factory=list)  # one entry for each layout that the run has had
    skipped_images: int = 0
    skipped: list[str] = Field(default_factory=list)
    left_out_images: int = 0  # test images that the network had learned from
    near_copies: list[list[str]] = Field(default_factory=list)  # scored images, each with the training image it repeats
    packed_data: bool
    data_fingerprint: str | None = None
    checkpoint_digest: str | None = None
    test_fingerprint: str | None = None  # of the scored images and their labels alone
    plugins: dict[str, str] = Field(default_factory=dict)  # each file's SHA-256
    code: Code | None = None  # the fingerprint of the user's parts and callbacks
    departures: list[str]  # why the errors cannot be compared with published ones; empty if they can
    seed: int
    seconds: float | None = None
    provenance: dict[str, Any]
    earlier_provenance: list[dict[str, Any]] = Field(default_factory=list)  # before each resume=

    def scores(self, size: int | None = None) -> dict[str, float]:
        """Every metric that it has, by name: at the usual size, or at one of `other_sizes`."""
        if size is not None:
            return {name: value for name, value in self.other_sizes.get(str(size), {}).items() if name != "samples"}
        return {name: value for name in OUR_METRICS if (value := getattr(self, name)) is not None} | self.metrics

    @property
    def diverged(self) -> bool:
        return (self.error or "").startswith(DIVERGED)

    @property
    def no_better_than_guessing(self) -> bool:
        return self.guessing_error is not None and (self.top1_error or 0) >= self.guessing_error


def fields_of_setup(config: Config, splits: Splits) -> dict[str, Any]:
    """The fields of a result that follow from the config and the images alone."""
    size = config.data.evaluation_size
    metrics = REGISTRY.choices("metric")
    return {
        **totals(config.network, size),
        "test_size": size,
        "seed": config.seed,
        "higher_is_better": [name for name in config.metric if name in metrics and metrics[name].higher_is_better],
        "packed_data": splits.index.pack is not None,
        "left_out_images": splits.left_out,
        "near_copies": list(map(list, splits.near_copies)),
        "data_fingerprint": splits.fingerprint(),
        "test_fingerprint": splits.test.in_content_order().fingerprint(),
    }


def fields_of_scores(numbers: Mapping[str, Any]) -> dict[str, Any]:
    """Our own metrics have a field each, and registered ones share `metrics`."""
    ours = {name: numbers[name] for name in (*OUR_METRICS, "samples") if name in numbers}
    return {**ours, "metrics": {name: value for name, value in numbers.items() if name not in ours}}


def write_result(folder: Path, result: Result) -> None:
    write_json(folder / RESULT, result.model_dump())


def read_result(folder: Path) -> Result:
    path = folder / RESULT
    with damaged_on(path, OSError, ValueError, KeyError, TypeError, RecursionError):
        values = json.loads(path.read_bytes())
        version = values["format_version"]
    require_format(path, version, FORMAT_VERSION)
    with damaged_on(path, UserError):
        result = validate(Result, values)
    if result.status == "finished" and None in (result.top1_error, result.top5_error):
        raise UserError(f"{path} is damaged: it is finished, and has no errors.")
    return result


def has_finished(folder: Path) -> bool:
    try:
        return read_result(folder).status == "finished"
    except UserError:  # resuming writes it again from the checkpoint
        return False


def provenance(ranks: Ranks, precision: str) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {
            "convsmith": __version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in ("torch", "torchvision", "lightning", "numpy", "pillow")},
        },
        "commit": _commit(),
        "source": SOURCE,
        "hardware": {
            "device": device_name(ranks.device),
            "ranks": ranks.world_size,
            "nodes": ranks.world_size // ranks.per_node,
            "threads": torch.get_num_threads(),
            "precision": precision,
        },
    }


@cache
def _commit() -> str | None:
    """convsmith's own commit, never that of a project that it is installed in. `-dirty` marks edited files."""
    with suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError, KeyError):
        if (HOME / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=HOME, capture_output=True, text=True, check=True).stdout.strip()
        origin = metadata.distribution("convsmith").read_text("direct_url.json")
        return str(json.loads(origin or "{}")["vcs_info"]["commit_id"])
    return None


class JobNote(BaseModel):
    """job.json: what a sweep knows about one of its folders, even if the job never got as far as a result."""

    row: str  # shared by the jobs that differ in their seed alone
    seed: int
    command: list[str]
    sweep: str  # tells one call of a sweep from another in the same folder
    exit_code: int | None = None
    replaced_files: list[str] = []  # those of conf/ for which --config-dir had others
    inputs: list[str] | None = None  # digests of what a task other than training reads

    @property
    def name(self) -> str:
        return f"{self.row} seed={self.seed}".strip()

    def swept_keys(self) -> list[str]:
        """Those that its -m varied, but for the seed."""
        return [key_of(override) for override in self.command if override.removeprefix("++") in self.row]


def write_note(folder: Path, note: JobNote) -> None:
    write_json(folder / NOTE, note.model_dump())


def read_note(folder: Path) -> JobNote | None:
    try:
        return JobNote.model_validate_json((folder / NOTE).read_bytes())
    except (OSError, ValidationError):
        return None


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    status: str  # a result's, or else missing, damaged or repeated
    result: Result | None = None
    config: Config | None = None
    note: JobNote | None = None
    fault: str | None = None
    folds: tuple["StoredRun", ...] = ()  # if it stands for the runs of one seed on several folds

    def curve(self, column: str) -> list[float]:
        """A column of metrics.csv, by epoch; empty if it cannot be read."""
        if self.folds:
            return list(map(fmean, zip(*(fold.curve(column) for fold in self.folds), strict=False)))
        try:
            with (self.folder / METRICS).open(encoding="utf-8-sig", newline="") as file:
                return [float(row[column]) for row in csv.DictReader(file)]
        except (OSError, ValueError, KeyError, TypeError, csv.Error):
            return []

    def at_best_test_epoch(self, metric: str) -> float | None:
        """As some papers report. No checkpoint and no other figure of ours is chosen so."""
        errors, values = self.curve("test_top1_error"), self.curve(f"test_{metric}")
        return values[errors.index(min(errors))] if errors and values else None

    @property
    def trains(self) -> bool:
        if self.config:
            return bool(self.config.task["name"] == "train")
        return self.note is None or Request(tuple(self.note.command)).value("task") in (None, "train")

    @property
    def data_identity(self) -> str | None:
        return self.config.data.identity(self.result.data_fingerprint) if self.config and self.result else None


def read_run(folder: Path) -> StoredRun:
    note, config, result = read_note(folder), None, None
    has_result = (folder / RESULT).exists()  # some tasks write none
    try:
        config = read_config(folder) if has_result or (folder / CONFIG).exists() else None
        result = read_result(folder) if has_result else None
    except UserError as error:
        return StoredRun(folder, "damaged", config=config, note=note, fault=str(error))
    status = result.status if result else "finished" if note and note.exit_code == 0 else "missing"
    crashed = note is not None and note.exit_code not in _STOPPED
    return StoredRun(folder, "failed" if crashed and status != "finished" else status, result, config, note)


def find_runs(folder: Path, at_any_depth: bool = False) -> list[StoredRun]:
    """The runs in `folder` and directly below it, or `at_any_depth`. Links are followed, but to each folder once."""
    found, visited = [], set()
    for place, below, files in os.walk(folder, followlinks=True):
        depth, real = len(Path(place).relative_to(folder).parts), os.path.realpath(place)
        below.sort()
        is_run = not {RESULT, CONFIG, NOTE}.isdisjoint(files) and (depth < 2 or _is_ours(Path(place), files))
        if is_run and real not in visited:
            found.append(Path(place))
        if real in visited or (depth and not at_any_depth):
            below.clear()
        below[:] = [name for name in below if not name.startswith(".") and not (is_run and name in _NO_RUNS_INSIDE)]
        visited.add(real)
    return [read_run(path) for path in sorted(found, key=lambda path: numbers_in_order(str(path)))]


def _is_ours(folder: Path, files: list[str]) -> bool:
    """Deep in a tree, other programs keep files of the same names."""
    with suppress(OSError):
        return NOTE in files or any(
            b"format_version" in (folder / name).read_bytes() for name in {RESULT, CONFIG} & {*files}
        )
    return False
