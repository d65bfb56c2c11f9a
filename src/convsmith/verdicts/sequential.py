"""Repeated confidence intervals (Jennison and Turnbull, 1989), with error spending (Lan and DeMets, 1983).

The intervals of all looks hold together, so a comparison may stop at any of them, for any reason.
docs/verdicts.md gives the method and its simulation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtrit

Outcome = Literal["better", "worse", "equivalent", "undecided"]

ALPHA = 0.05
FIRST_LOOK, LAST_LOOK = 3, 100  # seeds of each row. There is a look after every seed between the two.
_POWER = 0.8
_GRID_POINTS = 201


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def spent_by(seeds: int) -> float:
    """The share of the error rate that the looks up to this one may use.

    It is 8% at the first look, a half by twelve seeds and two thirds by twenty. It does not depend on the limit of
    seeds, so the limit may be raised after a look.
    """
    return 1 - (25 / (seeds + 23)) ** 2


@cache
def nominal_levels(alpha: float) -> dict[int, float]:
    """Each look's two-sided level, by its seeds, such that a normal statistic's first crossings spend `alpha`.

    This is Armitage, McPherson and Rowe's (1969) recursion on the density of the sums that have not yet crossed.
    """
    sums, masses, levels = np.zeros(1), np.ones(1), {}
    for seeds in range(FIRST_LOOK, LAST_LOOK + 1):
        step = math.sqrt(seeds if seeds == FIRST_LOOK else 1)  # the deviation of what this look adds to the sum
        share = alpha * (spent_by(seeds) - spent_by(seeds - 1))
        bound = brentq(_surplus_of_crossings, 0, 10 * math.sqrt(seeds), args=(sums, masses, step, share))
        levels[seeds] = float(2 * ndtr(-bound / math.sqrt(seeds)))
        edges = np.linspace(-bound, bound, _GRID_POINTS + 1)
        masses = np.diff(ndtr((edges[:, None] - sums) / step), axis=0) @ masses
        sums = (edges[1:] + edges[:-1]) / 2
    return levels


def _surplus_of_crossings(bound: float, sums: np.ndarray, masses: np.ndarray, step: float, share: float) -> float:
    return float(masses @ (ndtr((sums - bound) / step) + ndtr((-sums - bound) / step))) - share


def welch_interval(
    samples: Sequence[Sequence[float]], signs: Sequence[int], level: float, least_deviation: float = 0.0
) -> Interval:
    """For a sum of means, each with its sign and its own variance.

    Args:
        samples: Two values or more for each mean.
        signs: Such as (1, -1) for a difference.
        level: The chance that the interval misses.
        least_deviation: Of one value. A few errors on few images can be equal by chance.
    """
    value = math.fsum(sign * math.fsum(values) / len(values) for sign, values in zip(signs, samples, strict=True))
    variances = [_variance(values, least_deviation) / len(values) for values in samples]
    if not (total := sum(variances)):
        return Interval(value, value, value)
    freedom = 1 / sum((part / total) ** 2 / (len(values) - 1) for part, values in zip(variances, samples, strict=True))
    half_width = float(stdtrit(freedom, 1 - level / 2)) * math.sqrt(total)
    return Interval(value, value - half_width, value + half_width)


def _variance(values: Sequence[float], least_deviation: float) -> float:
    mean = math.fsum(values) / len(values)
    return max(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1), least_deviation**2)


@dataclass(frozen=True)
class SequentialTest:
    """For a row and its baseline, which have as many seeds, unless a rival's diverged ones are left out."""

    rows: int  # that share the error rate evenly, as in Bonferroni's correction
    margin: float
    higher_is_better: bool = False
    least_deviation: float = 0.0

    def interval(self, values: Sequence[float], baseline: Sequence[float]) -> Interval:
        level = self._level(max(len(values), len(baseline)))
        return welch_interval((values, baseline), (1, -1), level, self.least_deviation)

    def outcome(self, interval: Interval) -> Outcome:
        """A difference that is surely within the margin does not matter, even if it is surely not zero."""
        if -self.margin < interval.low and interval.high < self.margin:
            return "equivalent"
        if interval.low <= 0 <= interval.high:
            return "undecided"
        return "better" if (interval.low > 0) == self.higher_is_better else "worse"

    def reaches_the_margin(self, interval: Interval) -> bool:
        """Whether the difference may still lie within it."""
        return interval.low < self.margin and -self.margin < interval.high

    def seeds_needed(
        self, values: Sequence[float], baseline: Sequence[float], as_equivalent: bool = False
    ) -> int | None:
        """In all, to settle it four times in five, in any way or `as_equivalent`. None if over 100.

        This is predictive power (Spiegelhalter et al., 1986), since the difference is itself uncertain.
        """
        difference, so_far = self.interval(values, baseline).value, max(len(values), len(baseline))
        variance = sum(_variance(sample, self.least_deviation) for sample in (values, baseline))
        for seeds in range(so_far + 1, LAST_LOOK + 1):
            half_width = stdtrit(2 * seeds - 2, 1 - self._level(seeds) / 2) * math.sqrt(variance / seeds)
            drift = math.sqrt(variance * (1 / so_far - 1 / seeds)) or math.ulp(1)  # of the difference, by then
            # It stays open if its size is too small to clear zero, and too large to stay inside the margin.
            most = math.inf if as_equivalent else half_width
            least = min(most, max(0.0, self.margin - half_width))
            stays_open = sum(
                ndtr((most - mean) / drift) - ndtr((least - mean) / drift) for mean in (difference, -difference)
            )
            if 1 - stays_open >= _POWER:
                return seeds
        return None

    def _level(self, seeds: int) -> float:
        return nominal_levels(ALPHA / self.rows)[seeds]
