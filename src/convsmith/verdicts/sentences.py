"""A verdict in words that a paper could quote."""

from convsmith.core.messages import counted, duration
from convsmith.reports.tables import is_in_percent, metric_name, metric_style, signed
from convsmith.verdicts.lengths import Lengths
from convsmith.verdicts.options import BLIND_TO_LEARNING
from convsmith.verdicts.sequential import LAST_LOOK, Outcome
from convsmith.verdicts.verdict import RivalVerdict, RowVerdict, Verdict, tuned_text

_VERBS = {
    "better": "is better than",
    "worse": "is worse than",
    "equivalent": "is equivalent to",
    "undecided": "cannot be told from",
}
_TRENDS = {
    "shrinks": "shrinks",
    "grows": "grows",
    "reverses": "reverses",
    "unclear": "cannot be told to shrink or grow",
}


def sentence(row: RowVerdict, verdict: Verdict) -> str:
    if row.difference is None:
        return f"{row.row} is undecided: the time ended before it and {row.baseline} had three seeds each."
    parts = [
        f"{_claim(row, verdict)}, {_costs(row)}, {_tuning(row)}.",
        _beside(row, verdict),
        _divergence(row),
        _epochs(row),
        _rivals(row, verdict),
        _outlook(row, verdict),
        _limits(row, verdict),
        _lengths(row.lengths, row.outcome, verdict.metric) if row.lengths else "",
        "The time ended before task.lengths." if verdict.lacks_lengths else "",
    ]
    return " ".join(filter(None, parts))


def _difference(metric: str, value: float | None, low: float | None, high: float | None, more: str = "") -> str:
    style, unit = metric_style(metric), " points" if is_in_percent(metric) else ""
    return f"{signed(value, style)}{unit} (95% interval {signed(low, style)} to {signed(high, style)}{more})"


def _claim(row: RowVerdict, verdict: Verdict) -> str:
    style, percent = metric_style(verdict.metric), "%" if is_in_percent(verdict.metric) else ""
    within = f" within ±{verdict.margin:g}" if row.outcome == "equivalent" else ""
    difference = _difference(verdict.metric, row.difference, row.low, row.high, f"; {row.seeds} seeds each")
    is_withheld = row.outcome == "undecided" and (row.rivals or row.lacks_rivals)
    verb = "has no verdict against" if is_withheld else _VERBS[row.outcome]
    return (
        f"{row.row} {verb} {row.baseline}{within}: its {metric_name(verdict.metric, verdict.split)} is "
        f"{row.mean:{style}}{percent} against {row.baseline_mean:{style}}{percent}, a difference of {difference}"
    )


def _costs(row: RowVerdict) -> str:
    parameters = f"{row.parameters:,} against {row.baseline_parameters:,} parameters"
    flops = f"{row.flops / 1e6:,.2f} against {row.baseline_flops / 1e6:,.2f} MFLOPs"
    width = "".join(f", by {key}={value:g}" for key, value in row.width.items())
    if row.matched:
        return f"at matched {'FLOPs' if row.matched == 'flops' else 'parameters'} ({parameters}, {flops}{width})"
    because = f", since {row.unmatched_because}" if row.unmatched_because else ""
    return f"with costs not matched{because} ({parameters}, {flops})"


def _tuning(row: RowVerdict) -> str:
    if not (row.tuned or row.baseline_tuned):
        return "and with nothing tuned"
    values = f"{tuned_text(row.tuned) or 'nothing'} against {tuned_text(row.baseline_tuned) or 'nothing'}"
    effort = f"in {counted(row.trials, 'trial')} each " if row.tuned.keys() == row.baseline_tuned.keys() else ""
    edge = f"; the best {' and '.join(row.tuned_to_edge)} may lie beyond the search" if row.tuned_to_edge else ""
    return f"and tuned {effort}on validation images ({values}{edge})"


def _beside(row: RowVerdict, verdict: Verdict) -> str:
    assert row.beside is not None
    difference = _difference(row.beside.metric, row.beside.difference, row.beside.low, row.beside.high)
    shifted = " They train on different losses or targets, which shifts the loss." if row.shifts_the_loss else ""
    return f"The {metric_name(row.beside.metric, verdict.split)} differs by {difference}.{shifted}"


def _divergence(row: RowVerdict) -> str:
    counts = {row.row: row.diverged, row.baseline: row.baseline_diverged}
    diverged = [f"{counted(count, 'seed')} of {name}" for name, count in counts.items() if count]
    return f"{' and '.join(diverged)} diverged, and scored as guessing." if diverged else ""


def _epochs(row: RowVerdict) -> str:
    return (
        f"It trains for {row.epochs} epochs against {row.baseline_epochs}." if row.epochs != row.baseline_epochs else ""
    )


def _rivals(row: RowVerdict, verdict: Verdict) -> str:
    if row.lacks_rivals:
        return "The time ended before the loser had been tried at all its other values. Repeat the command to go on."
    if not row.rivals:
        return ""
    if row.outcome != "undecided":
        return " ".join(_rival(rival, verdict.metric) for rival in row.rivals)
    last = row.rivals[-1]
    if last.outcome == "equivalent":
        return f"{_rival(last, verdict.metric)} That is within ±{verdict.margin:g}, so the idea may not matter."
    return f"{_rival(last, verdict.metric)} So it may be the tuning's and not the idea's."


def _rival(rival: RivalVerdict, metric: str) -> str:
    setting = f"With {rival.row} at {tuned_text(rival.tuned)}"
    if rival.difference is None:
        return f"{setting}, {rival.diverged} of {rival.seeds} seeds diverged."
    fate = "left out in its favour" if rival.seeds - rival.diverged > 1 else "scored as guessing"
    seeds = f"; {rival.seeds} seeds" + (f", {rival.diverged} diverged and {fate}" if rival.diverged else "")
    return f"{setting}, the difference is {_difference(metric, rival.difference, rival.low, rival.high, seeds)}."


def _outlook(row: RowVerdict, verdict: Verdict) -> str:
    if row.learned_nothing:
        is_blind = verdict.metric in BLIND_TO_LEARNING
        return "They do not both beat guessing." if is_blind else "Neither does better than guessing."
    if row.outcome != "undecided" or row.is_the_tunings or row.lacks_rivals:
        return ""
    limit = "task.minutes" if row.seeds < verdict.max_seeds else "task.max_seeds"
    if row.seeds_needed is None or row.minutes_needed is None:
        return f"It stopped at {limit}, and may take over {LAST_LOOK} seeds to settle."
    more = duration(60 * row.minutes_needed)
    return f"It stopped at {limit}. About {row.seeds_needed} seeds each would probably settle it, in {more} more."


def _lengths(lengths: Lengths, outcome: Outcome, metric: str) -> str:
    first, last, style = lengths.points[0], lengths.points[-1], metric_style(metric)
    diverged = sum(point.diverged for point in lengths.points)
    change = _difference(metric, lengths.change, lengths.change_low, lengths.change_high)
    needs = f"The baseline needs {lengths.bound} {lengths.baseline_needs:.2g} times its training to equal it."
    parts = [
        needs if outcome in ("better", "worse") else "",  # or the multiple would be one of noise
        f"The difference {_TRENDS[lengths.trend]} with training: {signed(first.difference, style)} at "
        f"{counted(first.epochs, 'epoch')} and {signed(last.difference, style)} at {last.epochs},",
        f"a change of {change}.",
        "Nothing is tuned anew for a length.",
        f"In these, {counted(diverged, 'run')} diverged, and scored as guessing." if diverged else "",
    ]
    return " ".join(filter(None, parts))


def _limits(row: RowVerdict, verdict: Verdict) -> str:
    together = f" and for all {len(verdict.rows)} rows together" if len(verdict.rows) > 1 else ""
    luck = "the luck of the tuning, " if row.tuned or row.baseline_tuned else ""
    same = " The tuning used the same images." if luck and verdict.split == "validation" else ""
    return (
        f"The interval covers the seeds' noise, at every look{together}; it does not cover {luck}other "
        f"{verdict.split} images, or other data, sizes and lengths of training.{same}"
    )
