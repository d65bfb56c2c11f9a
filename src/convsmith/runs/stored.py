"""A run as its folder has it, with a sweep's job.json, and finding the runs below a folder. It needs no PyTorch."""

import csv
import os
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, ValidationError

from convsmith.config.request import Request, key_of
from convsmith.config.root import CONFIG, Config, read_config
from convsmith.core.files import numbers_in_order, write_json
from convsmith.core.messages import UserError
from convsmith.core.registry import OUR_METRICS
from convsmith.core.signals import STOP_EXIT_CODES
from convsmith.runs.added import read_added, with_added
from convsmith.runs.folder import METRICS, RESULT
from convsmith.runs.result import Result, read_result

NOTE = "job.json"
_NO_RUNS_INSIDE = ("wandb", "checkpoints", "plugins", "tensorboard")
_STOPPED = (None, 0, *STOP_EXIT_CODES)


class JobNote(BaseModel):
    """job.json: what a sweep knows about one of its folders, even if the job never got as far as a result."""

    row: str  # shared by the jobs that differ in their seed alone
    seed: int
    command: list[str]
    sweep: str  # tells one call of a sweep from another in the same folder
    exit_code: int | None = None
    replaced_files: list[str] = []  # those of conf/ for which --config-dir had others
    config_dirs: list[str] = []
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
        """An error or a loss of metrics.csv, by epoch; empty if it cannot be read."""
        if self.folds:
            return list(map(fmean, zip(*(fold.curve(column) for fold in self.folds), strict=False)))
        return list(self._curves.get(column, ()))

    @cached_property
    def _curves(self) -> dict[str, Sequence[float]]:
        curves: dict[str, Sequence[float]] = {}
        with suppress(OSError, ValueError, csv.Error), (self.folder / METRICS).open(encoding="utf-8-sig") as file:
            for name, *cells in zip(*filter(None, csv.reader(file)), strict=True):
                if name.endswith(OUR_METRICS):
                    with suppress(ValueError):  # an epoch lacks it
                        curves[name] = array("d", map(float, cells))  # a report may hold thousands
        return curves

    def at_best_test_epoch(self, metric: str) -> float | None:
        """As some papers report. No checkpoint and no other figure of ours is chosen so."""
        errors, values = self.curve("test_top1_error"), self.curve(f"test_{metric}")
        return values[errors.index(min(errors))] if errors and values else None

    @property
    def state(self) -> str:
        """The status as a person is told it."""
        return "diverged" if self.result and self.result.diverged else self.status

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
    if result and result.status == "finished":
        result = with_added(result, read_added(folder, result))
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
