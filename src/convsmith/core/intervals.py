"""95% confidence intervals."""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from scipy import stats


def half_width(values: Sequence[float]) -> float | None:
    """Of Student's interval for the mean. One value gives none."""
    if len(values) < 2:
        return None
    return float(stats.t.ppf(0.975, len(values) - 1)) * statistics.stdev(values) / math.sqrt(len(values))


@dataclass(frozen=True)
class Difference:
    """One mean minus another, with Welch's interval. It takes two values on each side, and some spread."""

    value: float
    low: float | None = None
    high: float | None = None
    samples_needed: float | None = None  # on each side, to show a true difference of this size four times in five

    @classmethod
    def of(cls, values: Sequence[float], baseline: Sequence[float]) -> Self:
        value = statistics.fmean(values) - statistics.fmean(baseline)
        if min(len(values), len(baseline)) < 2:
            return cls(value)
        variance = statistics.variance(values) + statistics.variance(baseline)
        if not variance:
            return cls(value)
        with warnings.catch_warnings(action="ignore"):  # that one side's values are all but equal
            low, high = stats.ttest_ind(values, baseline, equal_var=False).confidence_interval(0.95)
        # The normal approximation, plus one for having to estimate the variance.
        z = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)
        needed = math.ceil(z**2 * variance / value**2 + 1) if abs(value) > 1e-9 else math.inf
        return cls(value, float(low), float(high), max(needed, min(len(values), len(baseline)) + 1))
