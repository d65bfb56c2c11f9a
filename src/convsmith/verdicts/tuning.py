"""The search for one key's value: doubling and halving, for as long as the best value lies at an edge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

Score = tuple[float, float]  # on validation images: the verdict's metric with lower as better, and the loss
WORST: Score = math.inf, math.inf  # of a trial that has diverged, or whose value is not allowed
FIRST_STEPS = 0, -1, 1
MOST_TRIALS = 15
_MOST_RIVALS = 2
_DOUBT = 4 * math.sqrt(2)  # in deviations of a trial: how far luck may have moved two of them apart


@dataclass
class Search:
    """A step is a power of two by which `start` is multiplied."""

    start: float
    scores: dict[int, Score] = field(default_factory=dict)  # by step

    def value(self, step: int) -> float:
        if isinstance(self.start, int):
            return max(1, round(self.start * 2.0**step))
        return float(f"{self.start * 2.0**step:.12g}")

    @property
    def best(self) -> int:
        """The loss breaks a tie, and then the nearness to the start. If all have diverged, the lowest."""
        if min(self.scores.values()) == WORST:
            return min(self.scores)
        return min(self.scores, key=lambda step: (self.scores[step], abs(step)))

    @property
    def is_at_edge(self) -> bool:
        return self.best in (min(self.scores), max(self.scores))

    def rivals(self, deviation: float, difference: float) -> list[int]:
        """The other steps that might in truth beat the best one by `difference`, if a trial has this `deviation`."""
        limit = self.scores[self.best][0] + _DOUBT * deviation - difference
        others = sorted(self.scores.keys() - {self.best}, key=lambda step: (self.scores[step], abs(step)))
        # Whole numbers may be the same at several steps.
        by_value = {self.value(step): step for step in others if self.scores[step][0] < limit}
        return [step for value, step in by_value.items() if value != self.value(self.best)][:_MOST_RIVALS]

    def wanted_step(self) -> int | None:
        """One beyond the edge that is best. The loss has a say too, since noise seldom hides its slope."""
        by_loss = min(self.scores, key=lambda step: (self.scores[step][1], abs(step)))
        for best in (self.best, by_loss):
            if best == min(self.scores):
                return best - 1
            if best == max(self.scores):
                return best + 1
        return None

    def spare_step(self) -> int:
        """For a trial that it gets because another row does: one beyond the better edge."""
        low, high = min(self.scores), max(self.scores)
        return high + 1 if self.scores[high] < self.scores[low] else low - 1


def next_steps(searches: Sequence[Search]) -> list[tuple[Search, int]]:
    """The trials of the next round; none when all are done. Every search gets as many as any other."""
    trials = len(searches[0].scores)
    if not trials:
        return [(search, step) for step in FIRST_STEPS for search in searches]
    wanted = [search.wanted_step() for search in searches]
    if trials >= MOST_TRIALS or set(wanted) == {None}:
        return []
    return [(one, one.spare_step() if step is None else step) for one, step in zip(searches, wanted, strict=True)]
