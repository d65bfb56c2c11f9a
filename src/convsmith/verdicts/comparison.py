"""A comparison's three stages: tuning, seeds, and other lengths.

Each decision follows from the finished runs alone. So a repeated command takes the same path, and trains the rest.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

from convsmith.core.messages import UserError, counted, info
from convsmith.core.registry import REGISTRY
from convsmith.reports.folds import pooled
from convsmith.reports.tables import is_in_percent, metric_style, signed
from convsmith.runs.result import StoredRun
from convsmith.verdicts.contenders import Contender, Fold, check_pair, keys_to_tune
from convsmith.verdicts.options import Options
from convsmith.verdicts.sequential import FIRST_LOOK, SequentialTest
from convsmith.verdicts.store import Run, Store
from convsmith.verdicts.training import OutOfTime, Training
from convsmith.verdicts.tuning import DIVERGED, Score, Search, next_steps


class Comparison:
    def __init__(self, contenders: Sequence[Contender], options: Options) -> None:
        self.contenders, self.options = contenders, options
        by_name = {one.name: one for one in contenders}
        self.baselines = {one: by_name[one.baseline] for one in contenders if one.baseline}
        for row, baseline in self.baselines.items():
            check_pair(row, baseline, options)
        self.keys = keys_to_tune(contenders, options)
        for one in contenders if self.keys else ():  # data that has no validation images to spare is refused now
            one.methods.of(one.folds[0].request, validated=True)
        metric = REGISTRY.choices("metric").get(options.metric)
        self.higher_is_better = bool(metric and metric.higher_is_better)
        self.seeds = dict.fromkeys(self.baselines, 0)  # at each row's last look
        self.has_lengths = self.is_out_of_time = False

    def run(self, training: Training) -> None:
        self.store: Store = training.store
        try:
            for key in self.keys:
                self._tune(key, training)
            self._add_seeds(training)
            self._vary_lengths(training)
        except OutOfTime:
            self.is_out_of_time = True
            info(f"task.minutes={self.options.minutes:g} have passed. Repeat the command to go on.")

    def _tune(self, key: str, training: Training) -> None:
        searches = [
            (one, fold, Search(settings[key]))
            for one in self.contenders
            if key in (settings := one.config.flat())
            for fold in one.folds
        ]
        owners = {id(search): (one, fold) for one, fold, search in searches}
        while steps := next_steps([search for *_, search in searches]):
            trials = [_trial(*owners[id(search)], key, search.value(step)) for search, step in steps]
            training.require(f"Tuning {key}", filter(None, trials))
            for (search, step), trial in zip(steps, trials, strict=True):
                search.scores[step] = self._score(trial)
        for _, fold, search in searches:
            fold.searches[key] = search

    def _score(self, trial: Run | None) -> Score:
        if trial is None or self.store.has_diverged(trial):
            return DIVERGED
        scores, sign = self.store.scores(trial), -1 if self.higher_is_better else 1
        return (sign * scores[self.options.metric], scores["loss"]) if self.options.metric in scores else DIVERGED

    def _add_seeds(self, training: Training) -> None:
        still_open, most = list(self.baselines), self.options.max_seeds
        for seeds in range(FIRST_LOOK, most + 1):
            needed = [one for one in self.contenders if one in still_open or one in map(self.baselines.get, still_open)]
            runs = [run for number in range(seeds) for one in needed for run in one.runs(number)]
            later = [run for number in range(seeds, most) for one in needed for run in one.runs(number)]
            training.require(f"Up to {seeds} seeds, for {counted(len(still_open), 'open row')}", runs, later)
            for row in list(still_open):
                self.seeds[row] = seeds
                test = self.test_of(row)
                interval = test.interval(*self.values_of_pair(row))
                if (outcome := test.outcome(interval)) != "undecided":
                    still_open.remove(row)
                    size = signed(interval.value, metric_style(self.options.metric))
                    info(f"{row.name}: {outcome} after {seeds} seeds ({size})")
            if not still_open:
                return

    def _vary_lengths(self, training: Training) -> None:
        others = [multiple for multiple in self.options.lengths if multiple != 1]
        lengths = [(one, one.epochs_at(multiple)) for multiple in others for one in self.contenders]
        runs = [run for one, epochs in lengths for number in range(FIRST_LOOK) for run in one.runs(number, epochs)]
        training.require("Other lengths", runs)
        self.has_lengths = bool(others)

    def test_of(self, row: Contender, metric: str | None = None) -> SequentialTest:
        """An error moves in steps of one image, and its deviation is taken to be one step at least."""
        images = sum(len(row.method(fold).images(row.split)) for fold in row.folds)
        least_deviation = 100 / images if is_in_percent(metric or self.options.metric) else 0.0
        return SequentialTest(len(self.baselines), self.options.chosen_margin, self.higher_is_better, least_deviation)

    def seeds_of(self, one: Contender) -> int:
        """A baseline has as many as the last of its rows needed."""
        return max(count for row, count in self.seeds.items() if one in (row, self.baselines[row]))

    def results(self, one: Contender, seeds: int, epochs: int | None = None) -> list[StoredRun]:
        """One for each seed, with its folds pooled."""
        return [pooled([self.store.scored(run) for run in one.runs(number, epochs)]) for number in range(seeds)]

    def values(self, one: Contender, seeds: int, metric: str | None = None, epochs: int | None = None) -> list[float]:
        metric = metric or self.options.metric
        values = []
        for run in self.results(one, seeds, epochs):
            value = run.result.scores().get(metric, math.nan) if run.result else math.nan
            if not math.isfinite(value):
                raise UserError(f"metrics={metric} gave no finite value for {run.folder}, and no seed may be dropped.")
            values.append(value)
        return values

    def values_of_pair(self, row: Contender, metric: str | None = None) -> tuple[list[float], list[float]]:
        """The row's and its baseline's, at its last look."""
        return self.values(row, self.seeds[row], metric), self.values(self.baselines[row], self.seeds[row], metric)

    def diverged(self, one: Contender, seeds: int) -> int:
        return sum(any(map(self.store.has_diverged, one.runs(number))) for number in range(seeds))


def _trial(one: Contender, fold: Fold, key: str, value: float) -> Run | None:
    """None if the key cannot take the value, as a momentum cannot take 1.8."""
    with suppress(UserError):
        return one.trial(fold, key, value)
    return None
