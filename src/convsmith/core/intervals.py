"""95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence

from scipy import stats


def half_width(values: Sequence[float]) -> float | None:
    """Of Student's interval for the mean. One value gives none."""
    if len(values) < 2:
        return None
    return float(stats.t.ppf(0.975, len(values) - 1)) * statistics.stdev(values) / math.sqrt(len(values))
