"""verdict.json, and the same rows as a report's."""

from contextlib import suppress
from statistics import fmean

from pydantic import BaseModel

from convsmith.core.intervals import Difference
from convsmith.core.messages import UserError
from convsmith.formats import FORMAT_VERSION
from convsmith.reports import groups
from convsmith.verdicts.comparison import Comparison
from convsmith.verdicts.contenders import Contender
from convsmith.verdicts.lengths import Lengths, lengths_of
from convsmith.verdicts.rivals import Rival
from convsmith.verdicts.sequential import Outcome

VERDICT = "verdict.json"
Tuned = dict[str, int | float | list[int | float]]  # with several folds, a value for each


class Beside(BaseModel):
    """The difference in a metric that decides nothing."""

    metric: str
    difference: float
    low: float
    high: float


class RivalVerdict(BaseModel):
    """The difference with other values for the row that lost. The numbers are None if it mostly diverges at them."""

    row: str
    tuned: Tuned
    outcome: Outcome
    difference: float | None
    low: float | None
    high: float | None
    seeds: int
    diverged: int


class RowVerdict(BaseModel):
    """`difference` is the row's mean minus the baseline's. The numbers are None if time ended before three seeds."""

    row: str
    baseline: str
    outcome: Outcome = "undecided"
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    seeds: int  # of the row, and as many of the baseline
    mean: float | None = None
    baseline_mean: float | None = None
    beside: Beside | None = None  # the loss, or the top-1 error if the loss decides
    further: list[Beside] = []  # each of metrics= that all its seeds have
    rivals: list[RivalVerdict] = []  # if the row is undecided, the last one has withheld its verdict
    lacks_rivals: bool = False  # the time ended before they were tried
    is_the_tunings: bool = False  # with the last rival, the difference is within the margin, or reversed
    shifts_the_loss: bool = False  # the two train on different losses or targets
    learned_nothing: bool = False  # neither does better than guessing
    epochs: int
    baseline_epochs: int
    parameters: int
    baseline_parameters: int
    flops: int
    baseline_flops: int
    matched: str | None  # parameters or flops, if they are within 5% of the baseline's
    unmatched_because: str | None
    width: dict[str, int | float]  # the key that matching has set
    tuned: Tuned
    baseline_tuned: Tuned
    trials: int  # of the row's tuning
    tuned_to_edge: list[str]  # keys whose best value, for either, is the last that the search could try
    diverged: int  # seeds, which score as guessing
    baseline_diverged: int
    seeds_needed: int | None = None  # in all, to settle an undecided row four times in five; None if over 100
    minutes_needed: float | None = None  # for those that it lacks
    lengths: Lengths | None = None
    runs: list[str]  # from the comparison's folder
    baseline_runs: list[str]
    sentence: str = ""


class Verdict(BaseModel):
    format_version: int = FORMAT_VERSION
    metric: str
    higher_is_better: bool
    split: str
    margin: float
    max_seeds: int
    out_of_time: bool
    lacks_lengths: bool  # the time ended before `task.lengths`
    command: list[str]
    rows: list[RowVerdict]


def judge(row: Contender, comparison: Comparison, at_a_time: int) -> RowVerdict:
    baseline, seeds = comparison.baselines[row], comparison.looks[row].seeds
    searches = [pair for one in (row, baseline) for fold in one.folds for pair in fold.searches.items()]
    verdict = RowVerdict.model_validate(
        {
            "row": row.name,
            "baseline": baseline.name,
            "seeds": seeds,
            **_side(row, seeds, comparison),
            **{f"baseline_{name}": value for name, value in _side(baseline, seeds, comparison).items()},
            "matched": row.matched.row.match if row.matched.is_matched else None,
            "unmatched_because": row.matched.hindrance,
            "width": row.matched.width,
            "trials": sum(len(search.scores) for search in row.folds[0].searches.values()),
            "tuned_to_edge": list(dict.fromkeys(key for key, search in searches if search.is_at_edge)),
        }
    )
    if not seeds:
        return verdict

    test, values = comparison.test_of(row), comparison.values_of_pair(row)
    interval = test.interval(*values)
    look = comparison.looks[row]
    verdict.outcome, verdict.learned_nothing = look.outcome, look.learned_nothing
    loser = row if look.loser == row.name else baseline
    verdict.rivals, verdict.lacks_rivals = [_rival(loser, rival) for rival in look.rivals], look.lacks_rivals
    verdict.is_the_tunings = look.is_final and look.outcome == "undecided" and bool(look.rivals)
    verdict.shifts_the_loss = _targets(row) != _targets(baseline)
    verdict.difference, verdict.low, verdict.high = interval.value, interval.low, interval.high
    verdict.mean, verdict.baseline_mean = map(fmean, values)
    other = "top1_error" if comparison.options.metric == "loss" else "loss"
    verdict.beside = _beside(other, row, comparison)
    for name in row.config.metric:
        with suppress(UserError):  # a seed lacks it, or measured it otherwise
            verdict.further.append(_beside(name, row, comparison))
    as_equivalent = bool(look.rivals) and look.rivals[-1].outcome == "equivalent"  # no other outcome is left then
    unsettled = (look.rivals[-1].scores if look.rivals and not as_equivalent else None) or values
    if not (look.is_final or look.lacks_rivals) and (needed := test.seeds_needed(*unsettled, as_equivalent)):
        trained = [row, baseline, *([loser] if look.rivals else [])]  # a rival that withholds the verdict goes on too
        runs = [run for one in trained for run in comparison.results(one, seeds)]
        seconds_a_seed = sum(run.result.seconds or 0 for run in runs if run.result) / seeds
        verdict.seeds_needed, verdict.minutes_needed = needed, (needed - seeds) * seconds_a_seed / at_a_time / 60
    if comparison.has_lengths:
        verdict.lengths = lengths_of(row, comparison)
    return verdict


def _rival(loser: Contender, rival: Rival) -> RivalVerdict:
    interval = rival.interval
    return RivalVerdict(
        row=loser.name,
        tuned=loser.tuned_with(rival.values),
        outcome=rival.outcome,
        difference=interval.value if interval else None,
        low=interval.low if interval else None,
        high=interval.high if interval else None,
        seeds=rival.seeds,
        diverged=rival.diverged,
    )


def _targets(one: Contender) -> object:
    recipe = one.config.recipe
    return one.config.part("loss").model_dump(), recipe.label_smoothing, recipe.mixup, recipe.cutmix, recipe.balance


def _beside(metric: str, row: Contender, comparison: Comparison) -> Beside:
    interval = comparison.test_of(row, metric).interval(*comparison.values_of_pair(row, metric))
    return Beside(metric=metric, difference=interval.value, low=interval.low, high=interval.high)


def _side(one: Contender, seeds: int, comparison: Comparison) -> dict[str, object]:
    stored = [comparison.store.scored(run) for number in range(seeds) for run in one.runs(number)]
    return {
        **one.matched.method.costs,
        "epochs": one.config.recipe.epochs,
        "tuned": one.tuned,
        "diverged": comparison.diverged(one, seeds),
        "runs": [str(run.folder.relative_to(comparison.store.folder.parent)) for run in stored],
    }


def tuned_text(tuned: Tuned) -> str:
    def text(value: float | list[float]) -> str:
        return "/".join(map(text, value)) if isinstance(value, list) else f"{value:g}"

    return " ".join(f"{key}={text(value)}" for key, value in tuned.items())


def as_groups(comparison: Comparison, verdict: Verdict) -> list[groups.Group]:
    rows, found = {row.row: row for row in verdict.rows}, []
    for one in comparison.contenders:
        seeds, row = comparison.seeds_of(one), rows.get(one.name)
        notes = [f"{count} diverged, and scored as guessing"] if (count := comparison.diverged(one, seeds)) else []
        notes += [f"not matched: {one.matched.hindrance}"] if one.matched.hindrance else []
        difference = Difference(row.difference, row.low, row.high) if row and row.difference is not None else None
        further = {each.metric: Difference(each.difference, each.low, each.high) for each in row.further} if row else {}
        group = groups.Group(
            one.name,
            comparison.results(one, seeds),
            comparison=groups.Comparison(row.baseline, difference, row.outcome, further) if row else None,
            notes=notes,
            cell=one.matched.row.cell,
            metric=verdict.metric,
            split=verdict.split,
            tuned=tuned_text(one.tuned),
        )
        found.append(group)
    return found
