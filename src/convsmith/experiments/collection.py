"""Finding the runs in a folder, and grouping them into the rows of a table."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from convsmith.config.compose import compose
from convsmith.config.files import CONFIG, read_config
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.experiments.experiment import Experiment, Published
from convsmith.runs.folder import METRICS, RESULT
from convsmith.runs.notes import NOTE, JobNote, read_note
from convsmith.runs.result import Result, read_result

_STOPPED = (None, 0, 130, 143)


@dataclass(frozen=True)
class Run:
    folder: Path
    status: str  # a result's, or else missing or damaged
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


def read_run(folder: Path) -> Run:
    note = read_note(folder)
    crashed = note is not None and note.exit_code not in _STOPPED
    if not (folder / RESULT).exists():  # some tasks write none
        if crashed:
            return Run(folder, "failed", note=note)
        return Run(folder, "finished" if note and note.exit_code == 0 else "missing", note=note)
    try:
        result, config = read_result(folder), read_config(folder)
    except UserError as error:
        return Run(folder, "damaged", note=note, fault=str(error))
    return Run(folder, "failed" if crashed and result.status != "finished" else result.status, result, config, note)


def find_runs(folder: Path) -> list[Run]:
    found = {path.parent for name in (RESULT, CONFIG, NOTE) for path in (*folder.glob(name), *folder.glob(f"*/{name}"))}
    return [read_run(path) for path in sorted(found, key=_numbers_in_order)]


def _numbers_in_order(path: Path) -> tuple[str, Path]:
    return path.name.zfill(8) if path.name.isdigit() else path.name, path


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None  # the sample's, from two runs on

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None) if values else None


@dataclass(frozen=True)
class Group:
    """The runs of one table row."""

    name: str
    runs: list[Run]
    published: Published | None = None
    size: int | None = None  # one of data.extra_test_sizes
    departures: list[str] = field(default_factory=list)
    series: str | None = None

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "finished" and run.result]

    @property
    def results(self) -> list[Result]:
        found = [run.result for run in self.finished if run.result]
        return [result for result in found if self.size is None or str(self.size) in result.other_sizes]

    def estimate(self, metric: str) -> Estimate | None:
        if self.size is not None:
            return Estimate.of([result.other_sizes[str(self.size)][metric] for result in self.results])
        best = self.published is not None and self.published.best_epoch
        return Estimate.of(
            [getattr(result.best if best and result.best else result, metric) for result in self.results]
        )

    @property
    def remarks(self) -> str:
        counts = Counter(run.status for run in self.runs if run.status != "finished")
        parts = [f"{count} {status}" for status, count in sorted(counts.items())]
        if self.published and self.published.best_epoch:
            parts.append("best epoch, chosen on test data, as published")
        reasons = dict.fromkeys([*self.departures, *(text for result in self.results for text in result.departures)])
        return "; ".join([*parts, *([f"not comparable: {', '.join(reasons)}"] if reasons else [])])

    @property
    def comparable(self) -> bool:
        return not (self.departures or any(result.departures for result in self.results))


def _differences(config: Config, other: Config) -> dict[str, tuple[object, object]]:
    return {key: values for key, values in config.differences(other).items() if key != "seed"}


def experiment_groups(experiment: Experiment, folder: Path, request: Request) -> list[Group]:
    """Every row with every seed that the experiment names, and any further seed that was run."""
    groups = []
    for row in experiment.rows:
        extra = (re.fullmatch(rf"{re.escape(row.slug)}-seed(\d+)", path.name) for path in folder.glob("*-seed*"))
        seeds = sorted({*experiment.seeds, *(int(match[1]) for match in extra if match)})
        runs = [read_run(folder / row.folder_name(seed)) for seed in seeds]
        departures: dict[str, None] = {}
        if configs := [run.config for run in runs if run.config and run.status == "finished"]:
            wanted = compose(
                experiment.request(row, Request(config_dirs=request.config_dirs))
            ).config.with_num_classes()
            for config in configs:
                changes = _differences(config, wanted.with_num_classes(config.data.num_classes))
                departures |= dict.fromkeys(f"{key} {was} for {meant}" for key, (was, meant) in changes.items())
        for size, published in ((None, row.published), *row.published_at.items()):
            name = row.name if size is None else f"{row.name}, at {size}"
            groups.append(Group(name, runs, published, size, list(departures), row.series))
    return groups


def sweep_groups(runs: Sequence[Run]) -> list[Group]:
    """Runs share a row when their methods differ in the seed alone."""
    configs = [run.config for run in runs if run.config]
    varying = list(dict.fromkeys(key for config in configs for key in _differences(config, configs[0])))
    by_note = all(run.note and run.note.row for run in runs)
    rows: dict[str, list[Run]] = {}
    for run in runs:
        if by_note and run.note:
            name = run.note.row
        elif run.config:
            name = " ".join(f"{key}={_value(run.config, key)}" for key in varying) or run.config.model.name
        else:
            name = configs[0].model.name if configs and run.note and not varying else run.folder.name
        rows.setdefault(name, []).append(run)
    return [Group(name, members) for name, members in rows.items()]


def _value(config: Config, key: str) -> object:
    value: object = config.plain()
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value.get("name") if isinstance(value, dict) else value
