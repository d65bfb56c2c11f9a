"""A row of a report: its runs, their means, and what is to be said of them."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from convsmith.core.intervals import Difference
from convsmith.core.registry import OUR_METRICS
from convsmith.runs.result import Result, Table, mean_table, unlike_in
from convsmith.runs.stored import StoredRun
from convsmith.sweeps.experiment import Published, Setting


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None  # the sample's, from two runs on

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None) if values else None


@dataclass(frozen=True)
class Comparison:
    baseline: str
    difference: Difference | None  # in its group's metric
    verdict: str
    further: dict[str, Difference] = field(default_factory=dict)  # in each of metrics= that the two measured alike
    group: str | None = None  # the baseline's whole name, where its row has several groups


@dataclass(frozen=True)
class Group:
    """The runs of one table row."""

    row: str
    runs: list[StoredRun]
    published: Published | None = None
    size: int | None = None  # one of data.extra_test_sizes
    departures: list[str] = field(default_factory=list)
    series: str | None = None
    intended: str | None = None  # a departure from the recipe that the experiment itself asks for
    authors: Setting = field(default_factory=Setting)
    baseline: str | None = None  # the row that its experiment compares it with
    comparison: Comparison | None = None
    qualifier: str = ""  # where a row has several groups
    settings: str = ""  # all that differs from other rows, where its name may be short of that
    notes: list[str] = field(default_factory=list)  # for its remarks
    cell: dict[str, str] = field(default_factory=dict)  # its value of each key that was swept
    metric: str = "top1_error"  # in which it is compared
    split: str = "test"  # the images whose scores its results hold
    tuned: str = ""

    @property
    def name(self) -> str:
        return self.row + self.qualifier

    @property
    def at_best_epoch(self) -> bool:
        return bool(self.published and self.published.best_epoch)

    @property
    def finished(self) -> list[StoredRun]:
        return [run for run in self.runs if run.status == "finished" and run.result]

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.finished if run.result and run.result.scores(self.size)]

    def values(self, metric: str = "top1_error") -> list[float]:
        """One for each seed that has this metric."""
        if self.at_best_epoch and self.size is None and metric in OUR_METRICS:  # the others are of the last weights
            values = [run.at_best_test_epoch(metric) for run in self.finished]
        else:
            values = [result.scores(self.size).get(metric) for result in self.results]
        return [value for value in values if value is not None]

    def curves(self, column: str) -> list[list[float]]:
        """One for each seed that has this column of metrics.csv, and has not diverged."""
        whole = (run for run in self.finished if not (run.result and run.result.diverged))
        return [curve for run in whole if (curve := run.curve(column))] if self.size is None else []

    def estimate(self, metric: str) -> Estimate | None:
        """None unless every seed that has an error has this metric too, and measured it in the same way."""
        values = self.values(metric)
        return (
            Estimate.of(values) if len(values) == len(self.values()) and not unlike_in(metric, self.results) else None
        )

    @property
    def further_metrics(self) -> list[str]:
        """The names of `metrics=` that any of its seeds has."""
        return list(dict.fromkeys(name for result in self.results for name in result.metrics))

    def table(self, metric: str) -> Table:
        """The mean over the seeds of the table behind a metric. Empty if the metric has no mean."""
        details = [result.metric_details.get(metric) for result in self.results]
        tables = [found.table for found in details if found and found.table]
        return mean_table(tables) if self.size is None and self.estimate(metric) else []

    @property
    def validation(self) -> Estimate | None:
        results = self.results if self.size is None else []
        return Estimate.of([result.validation["top1_error"] for result in results if result.validation])

    @property
    def remarks(self) -> str:
        counts = Counter(run.status for run in self.runs if run.status != "finished")
        parts = [f"{count} {status}" for status, count in sorted(counts.items())]
        if guesses := sum(result.no_better_than_guessing for result in self.results if self.size is None):
            some = f" in {guesses} of {len(self.results)} runs" if guesses < len(self.results) else ""
            parts.append(f"no better than always guessing the commonest class{some}")
        if self.at_best_epoch:
            parts.append("best epoch, chosen on test data, as published")
        if not self.comparable:
            parts.append(f"not comparable: {', '.join(self.all_departures)}")
        if (config := next((run.config for run in self.finished if run.folds), None)) and config.data.folds:
            parts.append(f"each seed pools {len(self.finished[0].folds)} of {config.data.folds} folds")
        parts += [
            f"no mean of {name}, whose {unlike} differs between the seeds"
            for name in self.further_metrics
            if (unlike := unlike_in(name, self.results))
        ]
        parts += [
            f"no mean of {name}, which {len(self.values()) - len(self.values(name))} of the seeds lack"
            for name in self.further_metrics
            if self.size is None and len(self.values(name)) < len(self.values())
        ]
        return "; ".join([*self.notes, *parts, *self.unlike_the_authors])

    @property
    def unlike_the_authors(self) -> list[str]:
        """These leave a row comparable, but may explain a small difference."""
        authors, notes = self.authors, []
        starts = [start for result in self.results for start in result.starts]
        precisions = {start.get("hardware", {}).get("precision") for start in starts} - {None, authors.precision}
        if authors.precision and precisions:
            notes.append(f"in {' and '.join(sorted(precisions))}, the authors in {authors.precision}")
        seen = {images for result in self.results for images in result.batchnorm_images} - {authors.batchnorm_images}
        if authors.batchnorm_images and seen:
            ours = " and ".join(map(str, sorted(seen)))
            notes.append(f"BatchNorm saw {ours} images, the authors' {authors.batchnorm_images}")
        return notes

    @property
    def all_departures(self) -> list[str]:
        of_runs = (text for result in self.results for text in result.departures if text != self.intended)
        return list(dict.fromkeys([*self.departures, *of_runs]))

    @property
    def comparable(self) -> bool:
        return not self.all_departures
