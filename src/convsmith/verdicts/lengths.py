"""What an idea is worth in training: the length at which its baseline equals it, and how the gap changes."""

import math
from collections.abc import Mapping
from itertools import pairwise
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from convsmith.verdicts.comparison import Comparison
from convsmith.verdicts.contenders import Contender
from convsmith.verdicts.sequential import ALPHA, FIRST_LOOK, Interval, welch_interval

Trend = Literal["shrinks", "grows", "reverses", "unclear"]


class Length(BaseModel):
    multiple: float  # of the baseline's own epochs, after rounding to whole ones
    epochs: int
    mean: float
    baseline_mean: float
    difference: float
    diverged: int  # seeds of the two, which score as guessing


class Lengths(BaseModel):
    points: list[Length]
    baseline_needs: float  # this multiple of its training, to equal the row at its own length
    bound: Literal["about", "over", "under"]  # the last two: it lies outside the lengths that were run
    trend: Trend
    change: float  # the difference at the greatest length minus that at the least, with its 95% interval
    change_low: float
    change_high: float


def lengths_of(row: Contender, comparison: Comparison) -> Lengths:
    baseline = comparison.baselines[row]
    points, samples = [], []
    for multiple in sorted({1, *comparison.options.lengths}):
        # Three seeds at every length: the verdict's further ones were stopped by what they showed.
        pair = [comparison.values(one, FIRST_LOOK, epochs=one.epochs_at(multiple)) for one in (row, baseline)]
        diverged = sum(comparison.diverged(one, FIRST_LOOK, one.epochs_at(multiple)) for one in (row, baseline))
        mean, baseline_mean = map(fmean, pair)
        epochs = baseline.epochs_at(multiple)
        scores = {"mean": mean, "baseline_mean": baseline_mean, "difference": mean - baseline_mean}
        points.append(Length(multiple=epochs / baseline.epochs_at(1), epochs=epochs, diverged=diverged, **scores))
        samples.append(pair)

    sign = -1 if comparison.higher_is_better else 1
    target = sign * fmean(comparison.values_of_pair(row)[0])
    errors = {point.multiple: sign * point.baseline_mean for point in points}
    errors[1] = sign * fmean(comparison.values_of_pair(row)[1])  # so that it agrees with the verdict
    needs, bound = length_to_reach(target, errors)
    least_deviation = comparison.test_of(row).least_deviation
    change = welch_interval([*samples[-1], *samples[0]], (1, -1, -1, 1), ALPHA, least_deviation)
    first, last = (welch_interval(pair, (1, -1), ALPHA, least_deviation) for pair in (samples[0], samples[-1]))
    interval = {"change": change.value, "change_low": change.low, "change_high": change.high}
    return Lengths(points=points, baseline_needs=needs, bound=bound, trend=trend_of(first, last, change), **interval)


def trend_of(first: Interval, last: Interval, change: Interval) -> Trend:
    """Of the difference, from the least length to the greatest. Only one that is clear somewhere can shrink or grow."""
    signs = [sign for sign in map(_sign, (first, last)) if sign]
    if not (signs and _sign(change)):
        return "unclear"
    if signs[0] != signs[-1]:
        return "reverses"
    return "grows" if _sign(change) == signs[0] else "shrinks"


def _sign(interval: Interval) -> int:
    """0 if it holds zero."""
    return (interval.low > 0) - (interval.high < 0)


def length_to_reach(target: float, errors: Mapping[float, float]) -> tuple[float, Literal["about", "over", "under"]]:
    """The least length at which the error is down to `target`. Between two lengths it is linear in their logarithm."""
    lengths = sorted(errors)
    if errors[lengths[0]] < target:
        return lengths[0], "under"
    for shorter, longer in pairwise(lengths):
        if errors[longer] <= target:
            share = (errors[shorter] - target) / ((errors[shorter] - errors[longer]) or math.inf)
            return shorter * (longer / shorter) ** share, "about"
    return lengths[-1], "over"
