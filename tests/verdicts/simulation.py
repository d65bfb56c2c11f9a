"""Seeded comparisons of made-up scores. `python -m tests.verdicts.simulation` prints docs/verdicts.md's tables."""

from functools import partial

import numpy as np
from scipy import stats

from convsmith.verdicts.rivals import deviation_of, look_at_rival
from convsmith.verdicts.sequential import ALPHA, FIRST_LOOK, SequentialTest
from convsmith.verdicts.tuning import Search, next_steps

MOST_SEEDS = 20
# The baseline's noise and the rows', each with mean 0. A gamma distribution of shape k has the skewness 2 / √k.
NOISES = {
    "normal": ((None, 1), (None, 1)),
    "normal, the rows' 3 times as wide": ((None, 1), (None, 3)),
    "normal, the baseline's 3 times as wide": ((None, 3), (None, 1)),
    "skewness 2": ((1, 1), (1, 1)),
    "skewness 1, the rows' 2 times as wide": ((4, 1), (4, 2)),
}
EXTREME = {
    "skewness 1, the rows' 3 times as wide": ((4, 1), (4, 3)),
    "skewness 2, the rows' 3 times as wide": ((1, 1), (1, 3)),
}


def draw(random, shape, deviation, size):
    return deviation * (
        random.normal(size=size) if shape is None else (random.gamma(shape, size=size) - shape) / shape**0.5
    )


def simulate(noise, rows, effect=0.0, margin=0.0, count=2000):
    """For each comparison and row: the outcome, whether its last interval holds the true difference, and the seeds."""
    random, test, found = np.random.default_rng(0), SequentialTest(rows, margin), []
    for _ in range(count):
        baseline = draw(random, *noise[0], MOST_SEEDS).tolist()
        for values in (effect + draw(random, *noise[1], (rows, MOST_SEEDS))).tolist():
            for seeds in range(FIRST_LOOK, MOST_SEEDS + 1):
                interval = test.interval(values[:seeds], baseline[:seeds])
                if (outcome := test.outcome(interval)) != "undecided":
                    break
            found.append((outcome, interval.low <= effect <= interval.high, seeds))
    return [np.reshape(column, (count, rows)) for column in zip(*found, strict=True)]


def with_tuning(seed, curvature, trial_noise, effect=0.0, has_rivals=True):
    """The outcome and the seeds' runs for a row whose best rate is an eighth of its baseline's.

    Each error is a parabola in the rate's power of two. A seed's deviation is 1.
    """
    random, test, runs = np.random.default_rng(seed), SequentialTest(1, 0.0), {}
    searches, usual = (Search(1.0), Search(1.0)), random.uniform(-1, 1)

    def error(side, step):
        return curvature * (step - usual + 3) ** 2 + effect if side == 0 else curvature * (step - usual) ** 2

    def pair_of(steps, seeds):
        for side, step in enumerate(steps):
            scores = runs.setdefault((side, step), [])
            scores += (error(side, step) + random.normal(size=max(0, seeds - len(scores)))).tolist()
        return [runs[key][:seeds] for key in enumerate(steps)]

    while trials := next_steps(searches):
        for search, step in trials:
            search.scores[step] = (error(int(search is searches[1]), step) + trial_noise * random.normal(),) * 2
    best = [search.best for search in searches]
    for seeds in range(FIRST_LOOK, MOST_SEEDS + 1):
        interval = test.interval(*(pair := pair_of(best, seeds)))
        if (outcome := test.outcome(interval)) == "undecided":
            continue
        loser = int(outcome == "better")
        rivals = searches[loser].rivals(trial_noise * deviation_of(pair, test), abs(interval.value))
        rivals = [step for step in (*rivals, best[1 - loser]) if has_rivals and step != best[loser]]
        tried = ([step if side == loser else best[side] for side in (0, 1)] for step in rivals)
        outcomes = (look_at_rival(test, seeds, partial(pair_of, steps))[2] for steps in tried)
        dissent = next((other for other in outcomes if other != outcome), None)
        if dissent != "undecided":
            return "undecided" if dissent else outcome, sum(map(len, runs.values()))
    return "undecided", sum(map(len, runs.values()))


def false_verdicts(outcomes):
    return np.isin(outcomes, ["better", "worse"]).any(1).mean()


def fixed_power(seeds, effect):
    """Of Student's test, which is the best there is for normal noise of deviation 1 on both sides."""
    freedom = 2 * seeds - 2
    return stats.nct.sf(stats.t.isf(ALPHA / 2, freedom), freedom, effect * np.sqrt(seeds / 2))


def against_fixed_design(design_effect, count=2000):
    """The power at `design_effect`, the seeds of a fixed design with that power, and ours by the true effect."""
    power = (simulate(NOISES["normal"], 1, design_effect, count=count)[0] == "worse").mean()
    sizes = np.arange(2, 40)
    fixed = np.interp(power, fixed_power(sizes, design_effect), sizes)
    effects = [multiple * design_effect for multiple in (0, 0.5, 1, 2, 4)]
    return power, fixed, [simulate(NOISES["normal"], 1, one, design_effect, count)[2].mean() for one in effects]


if __name__ == "__main__":
    for name, noise in (NOISES | EXTREME).items():
        false = [false_verdicts(simulate(noise, rows, count=4000)[0]) for rows in (1, 5)]
        covered = min(simulate(noise, 1, effect, 1.0, 4000)[1].mean() for effect in (0, -1, 1, 2, 4))
        print(f"| {name} | {false[0]:.1%} | {false[1]:.1%} | {covered:.1%} |")
    for effect in (1.1, 1.3, 1.4, 1.6):
        power, fixed, seeds = against_fixed_design(effect, 4000)
        print(f"| {effect} | {power:.1%} | {fixed:.1f} | {' | '.join(f'{mean:.1f}' for mean in seeds)} |")
    for curvature, noise in ((1, 1), (0.3, 1), (2, 2), (0.5, 2)):
        for has_rivals in (True, False):
            false = np.mean(
                [with_tuning(seed, curvature, noise, 0, has_rivals)[0] != "undecided" for seed in range(2000)]
            )
            runs = np.mean([with_tuning(seed, curvature, noise, -3, has_rivals)[1] for seed in range(500)])
            print(f"| {curvature} | {noise} | {has_rivals} | {false:.1%} | {runs:.0f} |")
