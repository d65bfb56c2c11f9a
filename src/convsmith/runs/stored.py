"""Finding the runs in a folder, and reading what they have stored."""

import csv
from dataclasses import dataclass
from pathlib import Path

from convsmith.config.request import Request
from convsmith.config.root import CONFIG, Config, read_config
from convsmith.core.errors import UserError
from convsmith.core.signals import STOP_EXIT_CODES
from convsmith.runs.folder import METRICS, RESULT
from convsmith.runs.notes import NOTE, JobNote, read_note
from convsmith.runs.result import Result, read_result

_STOPPED = (None, 0, *STOP_EXIT_CODES)


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    status: str  # a result's, or else missing, damaged or repeated
    result: Result | None = None
    config: Config | None = None
    note: JobNote | None = None
    fault: str | None = None

    def curve(self, column: str) -> list[float]:
        """A column of metrics.csv, by epoch; empty if it cannot be read."""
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


def find_runs(folder: Path) -> list[StoredRun]:
    found = {path.parent for name in (RESULT, CONFIG, NOTE) for path in (*folder.glob(name), *folder.glob(f"*/{name}"))}
    return [read_run(path) for path in sorted(found, key=_numbers_in_order)]


def _numbers_in_order(path: Path) -> tuple[str, Path]:
    return path.name.zfill(8) if path.name.isdigit() else path.name, path
