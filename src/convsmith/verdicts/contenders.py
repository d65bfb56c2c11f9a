"""A row while it is compared: its methods, what the tuning has chosen for it, and the runs that stand for a seed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from convsmith.config.request import Request, literal
from convsmith.core.messages import UserError, suggest
from convsmith.core.registry import OUR_METRICS
from convsmith.reports.folds import FOLD
from convsmith.verdicts.matching import MatchedRow
from convsmith.verdicts.methods import Method, Methods
from convsmith.verdicts.options import Options
from convsmith.verdicts.sequential import LAST_LOOK
from convsmith.verdicts.store import Run
from convsmith.verdicts.tuning import FIRST_STEPS, Search

_KEYS_OF_STEPS = "recipe.", "optimizer.", "schedule."
Values = Sequence[Mapping[str, float]]  # for each fold, those that replace its tuned ones
_TUNING_SEED = 1_000_000  # after a row's first seed, and so none that a verdict uses


@dataclass
class Fold:
    """Each is tuned by itself: its validation images may be another fold's test images. Most rows have just one."""

    label: str
    request: Request
    searches: dict[str, Search] = field(default_factory=dict)  # the finished ones, by key

    @property
    def tuned(self) -> dict[str, float]:
        return {key: search.value(search.best) for key, search in self.searches.items()}

    def other_values_of(self, other: "Fold") -> dict[str, float]:
        """The other's tuned values, where this one has tuned the same key to another."""
        return {key: value for key, value in other.tuned.items() if self.tuned.get(key, value) != value}

    def with_values(self, values: Mapping[str, float]) -> Request:
        return self.request.then(*(f"{key}={literal(value)}" for key, value in (self.tuned | dict(values)).items()))


class Contender:
    def __init__(self, matched: MatchedRow, methods: Methods, split: str) -> None:
        self.matched, self.methods, self.split = matched, methods, split
        row, config = matched.row, matched.method.config
        self.name, self.baseline, self.config = row.name, row.baseline, config
        numbers = row.folds or range(config.data.subsets.folds or 0)
        self.folds = [Fold(f"{row.name} {FOLD}={number}", row.request.then(f"{FOLD}={number}")) for number in numbers]
        self.folds = self.folds or [Fold(row.name, row.request)]

    @property
    def settings(self) -> dict[str, Any]:
        """Those that could be tuned. A probe chooses its own penalty, and has no use for a recipe's numbers."""
        unused = _KEYS_OF_STEPS if self.config.recipe.is_probe else ()
        return {key: value for key, value in self.config.flat().items() if not key.startswith(unused)}

    def method(self, fold: Fold, values: Mapping[str, float] | None = None) -> Method:
        return self.methods.of(fold.with_values(values or {}), validated=self.split == "validation")

    def runs(self, number: int, epochs: int | None = None) -> list[Run]:
        """One for each fold, of the row's seed with this `number`. With `epochs`, at another length."""
        values = {} if epochs is None else {"recipe.epochs": epochs}
        seed, suffix = self._seed(number), "" if epochs is None else f" recipe.epochs={epochs}"
        return [Run(self.method(fold, values), seed, fold.label + suffix, self.split) for fold in self.folds]

    def runs_with(self, values: Values, number: int) -> list[Run]:
        """Like `runs`, with other `values` than the tuning has chosen."""
        runs = []
        for fold, its_own in zip(self.folds, values, strict=True):
            label = " ".join([fold.label, *(f"{key}={value:g}" for key, value in its_own.items())])
            runs.append(Run(self.method(fold, its_own), self._seed(number), label, self.split))
        return runs

    def trial(self, fold: Fold, key: str, value: float, metric: str) -> Run:
        """Of `metrics=`, it measures only the one that it is judged by, unless a callback may watch another."""
        request = fold.with_values({key: value})
        if self.config.metric and not self.config.callbacks:
            unneeded = (f"metric.{name}." for name in self.config.metric if name != metric)
            request = request.without(*unneeded).then(f"metrics=[{metric if metric in self.config.metric else ''}]")
        method = self.methods.of(request, validated=True)
        return Run(method, self._seed(_TUNING_SEED), f"{fold.label} {key}={value:g}", "validation")

    def _seed(self, number: int) -> int:
        return (self.config.seed + number) % 2**32

    def epochs_at(self, multiple: float) -> int:
        return max(1, round(multiple * self.config.recipe.epochs))

    @property
    def tuned(self) -> dict[str, float | list[float]]:
        return self.tuned_with([{}] * len(self.folds))

    def tuned_with(self, values: Values) -> dict[str, float | list[float]]:
        """With several folds, each key has a value for each."""
        by_fold = [fold.tuned | dict(its_own) for fold, its_own in zip(self.folds, values, strict=True)]
        by_key = {key: [one[key] for one in by_fold] for key in by_fold[0]}
        return {key: found if len(found) > 1 else found[0] for key, found in by_key.items()}


def compared_keys(contenders: Sequence[Contender]) -> set[str]:
    """Those whose very values are the question in some row. No row tunes them."""
    return {key for one in contenders for key in one.matched.row.untuned}


def keys_to_tune(contenders: Sequence[Contender], options: Options) -> list[str]:
    """Without those that are compared. Each is a positive number wherever a row has it."""
    compared = compared_keys(contenders)
    keys = [key for key in dict.fromkeys(options.tune) if key not in compared]
    settings = [one.settings for one in contenders]
    if all(one.config.recipe.is_probe for one in contenders):
        keys = [key for key in keys if not key.startswith(_KEYS_OF_STEPS)]
    for key in keys:
        starts = [values[key] for values in settings if key in values]
        if not starts:
            raise UserError(
                f"task.tune: {key} is not a setting. {suggest(key, settings[0], otherwise='Try recipe.lr.')}"
            )
        if key.startswith(("data.", "trainer.", "seed", "task.", "recipe.epochs")) or key in _sizes(contenders):
            raise UserError(f"task.tune: {key} decides the images, the cost or the seeds, so it cannot be tuned.")
        if not all(type(start) in (int, float) and start > 0 for start in starts):
            raise UserError(f"task.tune doubles and halves a value above 0. Type one to start from, as {key}=VALUE.")
        if any(_changes_the_cost(one, key) for one in contenders):
            raise UserError(f"task.tune: {key} decides the cost, so it cannot be tuned. Compare its values instead.")
    return keys


def _sizes(contenders: Sequence[Contender]) -> set[str]:
    """The keys that would undo the matching."""
    widths = (one.config.model.width_key for one in contenders)
    return {"model.depth", "model.width_multiplier", *(f"model.{key.name}" for key in widths if key)}


def _changes_the_cost(one: Contender, key: str) -> bool:
    if key.startswith(_KEYS_OF_STEPS) or key not in one.settings:
        return False
    for step in FIRST_STEPS:
        with suppress(UserError):  # the key cannot take this value
            method = one.method(one.folds[0], {key: Search(one.settings[key]).value(step)})
            if method.costs != one.matched.method.costs:
                return True
    return False


def check_pair(row: Contender, baseline: Contender, options: Options) -> None:
    """Refuses what could not give a fair verdict, before anything is trained."""
    names = f"The rows '{row.name}' and '{baseline.name}'"
    for one in (row, baseline):
        if options.metric not in (known := [*OUR_METRICS, *one.config.metric]):
            advice = f"{suggest(options.metric, known)} Any other must be among metrics=."
            raise UserError(f"task.metric: '{one.name}' has no {options.metric}. {advice}")
        if options.lengths and one.config.recipe.is_probe:
            raise UserError(f"task.lengths varies the epochs, and '{one.name}' is a probe, which has none to vary.")
        epochs = [one.epochs_at(multiple) for multiple in {1, *options.lengths}]
        if len(set(epochs)) < len(epochs):
            raise UserError(
                f"task.lengths must give different whole numbers of epochs, and '{one.name}' has {one.epochs_at(1)}."
            )

    mine, theirs = ([one.method(fold) for fold in one.folds] for one in (row, baseline))
    scored = [
        {
            (method.images(options.split).in_content_order().fingerprint(), method.config.trainer.limit_val_batches)
            for method in methods
        }
        for methods in (mine, theirs)
    ]
    if scored[0] != scored[1] or len(mine) != len(theirs):
        raise UserError(f"{names} would be scored on different images. Compare on each data set by itself.")
    is_same = mine[0].identity == theirs[0].identity and mine[0].has_code(theirs[0].code)
    if is_same and row.config.seed == baseline.config.seed:
        raise UserError(f"{names} are the same method. To try the baseline against itself, compare seed=0,1000.")
    if is_same and abs(row.config.seed - baseline.config.seed) < LAST_LOOK:
        raise UserError(f"{names} would share seeds, since each counts on from its own. Try seed=0,1000.")
