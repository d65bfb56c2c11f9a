"""One contender's speed over another's, from rounds in which they ran side by side."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from convsmith.core.intervals import half_width

LEAST_ROUNDS = 4  # fewer may agree by chance


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float | None  # the 95% interval; one round gives none
    high: float | None
    rounds: int

    @classmethod
    def of(cls, rates: Sequence[float], reference: Sequence[float]) -> Self:
        """Pairing by round cancels the machine's drift. The reference may have run for longer."""
        logs = [math.log(rate / other) for rate, other in zip(rates, reference, strict=False)]
        mean, width = statistics.fmean(logs), half_width(logs)
        if width is None:
            return cls(math.exp(mean), None, None, 1)
        return cls(math.exp(mean), math.exp(mean - width), math.exp(mean + width), len(logs))

    def is_within(self, share: float) -> bool:
        return self.rounds >= LEAST_ROUNDS and self.high is not None and self.high <= (1 + share) * self.value
