"""A comparison's three stages: tuning, seeds, and other lengths.

Each decision follows from the finished runs alone. So a repeated command takes the same path, and trains the rest.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from convsmith.core.messages import UserError, counted, info
from convsmith.core.registry import REGISTRY
from convsmith.evaluation.robustness import changes_per_image
from convsmith.reports.folds import pooled
from convsmith.runs.result import unlike_in
from convsmith.runs.stored import StoredRun
from convsmith.verdicts.contenders import Contender, Fold, Values, check_pair, keys_to_tune
from convsmith.verdicts.options import BLIND_TO_LEARNING, Options
from convsmith.verdicts.rivals import Pair, Rival, deviation_of, look_at_rival, rival_values
from convsmith.verdicts.sequential import FIRST_LOOK, Outcome, SequentialTest
from convsmith.verdicts.store import Run, Store, scores_of_guessing
from convsmith.verdicts.training import OutOfTime, Training
from convsmith.verdicts.tuning import WORST, Score, Search, next_steps

_LEAST_GAIN = 0.05  # of guessing's error, below which a network has learned nothing


@dataclass(frozen=True)
class Look:
    seeds: int = 0
    outcome: Outcome = "undecided"
    is_final: bool = False
    learned_nothing: bool = False  # neither row, or in ece or a time either, so that the difference says nothing
    loser: str | None = None  # of the two, at the tuned values
    rivals: Sequence[Rival] = ()  # those that were tried. Unless there is a verdict, the last one has withheld it.
    lacks_rivals: bool = False  # the time ended before they were tried


class Comparison:
    def __init__(self, contenders: Sequence[Contender], options: Options) -> None:
        self.contenders, self.options = contenders, options
        by_name = {one.name: one for one in contenders}
        self.baselines = {one: by_name[one.baseline] for one in contenders if one.baseline}
        for row, baseline in self.baselines.items():
            check_pair(row, baseline, options)
        self.keys = keys_to_tune(contenders, options)
        if self.keys:
            _require_validation_images(contenders)
        metric = REGISTRY.choices("metric").get(options.metric)
        self.higher_is_better = bool(metric and metric.higher_is_better)
        self.looks = dict.fromkeys(self.baselines, Look())  # each row's last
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
            (one, fold, Search(one.settings[key]))
            for one in self.contenders
            if key in one.settings
            for fold in one.folds
        ]
        owners = {id(search): (one, fold) for one, fold, search in searches}
        while steps := next_steps([search for *_, search in searches]):
            trials = [
                _trial(*owners[id(search)], key, search.value(step), self.options.tuning_metric)
                for search, step in steps
            ]
            training.require(f"Tuning {key}", filter(None, trials))
            for (search, step), trial in zip(steps, trials, strict=True):
                search.scores[step] = self._score(trial)
        for _, fold, search in searches:
            fold.searches[key] = search

    def _score(self, trial: Run | None) -> Score:
        if trial is None or self.store.has_diverged(trial):
            return WORST
        scores, sign = self.store.scores(trial), -1 if self.higher_is_better else 1
        metric = self.options.tuning_metric
        return (sign * scores[metric], scores["loss"]) if metric in scores else WORST

    def _add_seeds(self, training: Training) -> None:
        still_open, most = list(self.baselines), self.options.max_seeds
        for seeds in range(FIRST_LOOK, most + 1):
            needed = [one for one in self.contenders if one in still_open or one in map(self.baselines.get, still_open)]
            runs = [run for number in range(seeds) for one in needed for run in one.runs(number)]
            later = [run for number in range(seeds, most) for one in needed for run in one.runs(number)]
            training.require(f"Up to {seeds} seeds, for {counted(len(still_open), 'open row')}", runs, later)
            for row in list(still_open):
                self.looks[row] = look = self._look(row, seeds, training)
                if look.is_final:
                    still_open.remove(row)
                    info(f"{row.name}: {look.outcome} after {seeds} seeds")
            if self.is_out_of_time:
                raise OutOfTime
            if not still_open:
                return

    def _look(self, row: Contender, seeds: int, training: Training) -> Look:
        test, baseline = self.test_of(row), self.baselines[row]
        pair = self.values_of_pair(row, seeds=seeds)
        outcome = test.outcome(interval := test.interval(*pair))
        enough = all if self.options.metric in BLIND_TO_LEARNING else any
        if not enough(self._has_learned(one, seeds) for one in (row, baseline)):
            return Look(seeds, is_final=True, learned_nothing=True)
        if outcome not in ("better", "worse"):
            return Look(seeds, outcome, is_final=outcome != "undecided")

        winner, loser = (row, baseline) if outcome == "better" else (baseline, row)
        # Trials that went by another metric say nothing of this one.
        deviation = deviation_of(pair, test) if self.options.tuning_metric == self.options.metric else 0.0
        rivals: list[Rival] = []
        for values in rival_values(winner, loser, deviation, abs(interval.value)):
            try:
                rivals.append(rival := self._try_rival(row, loser, values, seeds, training))
            except OutOfTime:  # the other rows may need no further run
                self.is_out_of_time = True
                return self.looks[row] if self.looks[row].rivals else Look(seeds, loser=loser.name, lacks_rivals=True)
            if rival.interval and rival.outcome != outcome:
                may_become_equivalent = rival.outcome == "equivalent" and test.reaches_the_margin(interval)
                is_open = rival.outcome == "undecided" or may_become_equivalent
                return Look(seeds, is_final=not is_open, loser=loser.name, rivals=rivals)
        return Look(seeds, outcome, is_final=True, loser=loser.name, rivals=rivals)

    def _try_rival(
        self, row: Contender, loser: Contender, values: Values, most_seeds: int, training: Training
    ) -> Rival:
        """It gets only as many seeds as it needs."""
        mine, theirs = self.values_of_pair(row, seeds=most_seeds)
        by_seed = [loser.runs_with(values, number) for number in range(most_seeds + 1)]
        scores: list[float] = []

        def require(seeds: int) -> None:
            runs = chain(*by_seed[len(scores) : seeds])
            training.require(f"Trying {loser.name} at other values", runs, likely=by_seed[seeds])

        def pair_of(seeds: int) -> Pair:
            require(seeds)
            scores.extend(self._value(self._pooled(folds)) for folds in by_seed[len(scores) : seeds])
            # Scored as guessing, one diverged seed would be noise enough to hide any defeat.
            finite = [scores[number] for number in range(seeds) if not has_diverged(number)]
            its = finite if len(finite) > 1 else scores[:seeds]
            return (its, theirs[:seeds]) if loser is row else (mine[:seeds], its)

        def has_diverged(number: int) -> bool:
            return any(map(self.store.has_diverged, by_seed[number]))

        def diverged(seeds: int) -> int:
            return sum(map(has_diverged, range(seeds)))

        require(FIRST_LOOK)
        if fmean(map(self.store.has_diverged, chain(*by_seed[:FIRST_LOOK]))) > 0.5:  # these are plainly not its best
            return Rival(values, FIRST_LOOK, diverged(FIRST_LOOK))
        seeds, interval, outcome = look_at_rival(self.test_of(row), most_seeds, pair_of)
        return Rival(values, seeds, diverged(seeds), interval, outcome, pair_of(seeds))

    def _has_learned(self, one: Contender, seeds: int) -> bool:
        """Whether any run does clearly better than guessing: in top-1, by the loss, or by the verdict's metric."""
        for run in (run for number in range(seeds) for run in one.runs(number)):
            scores, guess = self.store.scores(run), scores_of_guessing(run.method, run.split)
            for name in {"top1_error", "loss", self.options.tuning_metric} & scores.keys():
                sign = -1 if name == self.options.metric and self.higher_is_better else 1
                if sign * (guess[name] - scores[name]) > _LEAST_GAIN * abs(guess[name]):
                    return True
        return False

    def _vary_lengths(self, training: Training) -> None:
        others = [multiple for multiple in self.options.lengths if multiple != 1]
        lengths = [(one, one.epochs_at(multiple)) for multiple in others for one in self.contenders]
        runs = [run for one, epochs in lengths for number in range(FIRST_LOOK) for run in one.runs(number, epochs)]
        training.require("Other lengths", runs)
        self.has_lengths = bool(others)

    def test_of(self, row: Contender, metric: str | None = None) -> SequentialTest:
        """An error moves in steps of one image, and its deviation is taken to be one step at least."""
        images = sum(len(row.method(fold).images(row.split)) for fold in row.folds)
        least_deviation = _one_mistake(metric or self.options.metric, row, images)
        return SequentialTest(len(self.baselines), self.options.chosen_margin, self.higher_is_better, least_deviation)

    def seeds_of(self, one: Contender) -> int:
        """A baseline has as many as the last of its rows needed."""
        return max(look.seeds for row, look in self.looks.items() if one in (row, self.baselines[row]))

    def results(self, one: Contender, seeds: int, epochs: int | None = None) -> list[StoredRun]:
        """One for each seed, with its folds pooled."""
        return [self._pooled(one.runs(number, epochs)) for number in range(seeds)]

    def values(self, one: Contender, seeds: int, metric: str | None = None, epochs: int | None = None) -> list[float]:
        return [self._value(run, metric) for run in self.results(one, seeds, epochs)]

    def _pooled(self, folds: Sequence[Run]) -> StoredRun:
        return pooled([self.store.scored(run) for run in folds])

    def _value(self, run: StoredRun, metric: str | None = None) -> float:
        metric = metric or self.options.metric
        value = run.result.scores().get(metric, math.nan) if run.result else math.nan
        if not math.isfinite(value):
            raise UserError(f"metrics={metric} gave no finite value for {run.folder}, and no seed may be dropped.")
        return value

    def values_of_pair(
        self, row: Contender, metric: str | None = None, seeds: int = 0
    ) -> tuple[list[float], list[float]]:
        """The row's and its baseline's, at its last look or with these `seeds`."""
        seeds = seeds or self.looks[row].seeds
        results = [run.result for one in (row, self.baselines[row]) for run in self.results(one, seeds) if run.result]
        if unlike := unlike_in(metric or self.options.metric, results):
            raise UserError(
                f"The runs of '{row.name}' and its baseline differ in the {unlike} of {metric or self.options.metric}. "
                f"Measure it again: task=evaluate input={self.store.folder}, with these metrics= and plugins=."
            )
        return self.values(row, seeds, metric), self.values(self.baselines[row], seeds, metric)

    def diverged(self, one: Contender, seeds: int, epochs: int | None = None) -> int:
        return sum(any(map(self.store.has_diverged, one.runs(number, epochs))) for number in range(seeds))


def _one_mistake(metric: str, row: Contender, images: int) -> float:
    """What one wrong answer adds to an error, in points. Other metrics have no such step."""
    if metric in row.config.metric and (changes := changes_per_image(row.config.metric[metric])):
        return 100 / images / changes
    return 100 / images if metric in ("top1_error", "top5_error", "mean_class_error") else 0.0


def _require_validation_images(contenders: Sequence[Contender]) -> None:
    for one in contenders:
        try:
            one.methods.of(one.folds[0].request, validated=True)
        except UserError as error:
            raise UserError(f"'{one.name}' cannot be tuned, which task.tune=[] leaves out. {error}") from error


def _trial(one: Contender, fold: Fold, key: str, value: float, metric: str) -> Run | None:
    """None if the key cannot take the value, as a momentum cannot take 1.8."""
    with suppress(UserError):
        return one.trial(fold, key, value, metric)
    return None
