"""Finding the runs in a folder."""

import csv
from dataclasses import dataclass
from pathlib import Path

from convsmith.config.files import CONFIG, read_config
from convsmith.config.request import Request
from convsmith.config.root import Config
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
        """Format version 1 stored no fingerprint, so there the folder's path has to do."""
        if self.config is None or self.result is None:
            return None
        if self.config.data.kind == "folders":
            return self.result.data_fingerprint or self.config.data.root
        return self.result.data_fingerprint if self.config.data.split_version > 1 else None


def read_run(folder: Path) -> StoredRun:
    note = read_note(folder)
    crashed = note is not None and note.exit_code not in _STOPPED
    if not (folder / RESULT).exists():  # some tasks write none
        if crashed:
            return StoredRun(folder, "failed", note=note)
        return StoredRun(folder, "finished" if note and note.exit_code == 0 else "missing", note=note)
    try:
        result, config = read_result(folder), read_config(folder)
    except UserError as error:
        return StoredRun(folder, "damaged", note=note, fault=str(error))
    return StoredRun(
        folder, "failed" if crashed and result.status != "finished" else result.status, result, config, note
    )


def find_runs(folder: Path) -> list[StoredRun]:
    found = {path.parent for name in (RESULT, CONFIG, NOTE) for path in (*folder.glob(name), *folder.glob(f"*/{name}"))}
    return [read_run(path) for path in sorted(found, key=_numbers_in_order)]


def _numbers_in_order(path: Path) -> tuple[str, Path]:
    return path.name.zfill(8) if path.name.isdigit() else path.name, path
