"""One trial a value is noisy, and a lucky rate must not pass for a good idea.

So a winner must also beat its rivals: the loser at each other value that might be its best. This is an
intersection-union test (Berger, 1982), which needs no further correction. The scores choose no value here: they can
only withhold a verdict.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean, variance

from convsmith.verdicts.contenders import Contender, Values
from convsmith.verdicts.sequential import FIRST_LOOK, Interval, Outcome, SequentialTest

Pair = tuple[Sequence[float], Sequence[float]]  # the scores of a row's seeds, and of its baseline's


@dataclass(frozen=True)
class Rival:
    values: Values
    seeds: int
    diverged: int  # of those seeds
    # The row's mean minus the baseline's, with these values for the loser. None if it mostly diverges at them.
    interval: Interval | None = None
    outcome: Outcome = "undecided"
    scores: Pair | None = None  # behind the interval


def deviation_of(pair: Pair, test: SequentialTest) -> float:
    """Of one seed."""
    return max(math.sqrt(fmean(map(variance, pair))), test.least_deviation)


def rival_values(winner: Contender, loser: Contender, deviation: float, difference: float) -> list[Values]:
    """The values whose trials came near enough to make up the `difference`, and the winner's own.

    `deviation` is that of a seed's score. Trials on fewer images are noisier.
    """
    scored = sum(len(loser.method(fold).images(loser.split)) for fold in loser.folds)
    found: list[Values] = []
    for key in loser.folds[0].searches:
        by_fold = []
        for fold in loser.folds:
            validated = len(loser.methods.of(fold.request, validated=True).images("validation"))
            search = fold.searches[key]
            steps = search.rivals(deviation * math.sqrt(max(1, scored / validated)), difference)
            by_fold.append([{key: search.value(step)} for step in steps])
        found += [[values or {} for values in rank] for rank in zip_longest(*by_fold)]
    theirs = [mine.other_values_of(other) for mine, other in zip(loser.folds, winner.folds, strict=True)]
    return [*found, theirs] if any(theirs) and theirs not in found else found


def look_at_rival(
    test: SequentialTest, most_seeds: int, pair_of: Callable[[int], Pair]
) -> tuple[int, Interval, Outcome]:
    """The first look that settles it, with its seeds; or else the last. `pair_of` gives so many seeds' scores."""
    for seeds in range(FIRST_LOOK, most_seeds + 1):
        interval = test.interval(*pair_of(seeds))
        if (outcome := test.outcome(interval)) != "undecided":
            break
    return seeds, interval, outcome
