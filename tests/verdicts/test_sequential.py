"""The sequential method, against SciPy and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from convsmith.verdicts.lengths import length_to_reach
from convsmith.verdicts.sequential import Interval, SequentialTest, nominal_levels, spent_by, welch_interval
from tests.verdicts.simulation import NOISES, against_fixed_design, false_verdicts, simulate, with_tuning


def test_the_levels_spend_the_error_rate_as_planned():
    levels, seeds = nominal_levels(0.05), np.arange(3, 9)
    correlations = np.sqrt(np.minimum.outer(seeds, seeds) / np.maximum.outer(seeds, seeds))
    bounds = stats.norm.isf([levels[count] / 2 for count in seeds])
    inside = stats.multivariate_normal(cov=correlations, seed=0).cdf(bounds, lower_limit=-bounds)
    assert 1 - inside == pytest.approx(0.05 * spent_by(8), abs=1e-4)

    walks = np.random.default_rng(0).normal(size=(40_000, 100)).cumsum(1)[:, 2:] / np.sqrt(list(levels))
    crossed = (np.abs(walks) > stats.norm.isf(np.array(list(levels.values())) / 2)).any(1)
    assert crossed.mean() == pytest.approx(0.05 * spent_by(100), abs=0.003)


@given(st.integers(0, 1000), st.integers(2, 9), st.integers(2, 9))
def test_the_interval_is_welchs(seed, count, other_count):
    random = np.random.default_rng(seed)
    values, baseline = random.normal(20, 1, count), random.normal(21, 3, other_count)
    found = welch_interval([values, baseline], (1, -1), 0.01)
    wanted = stats.ttest_ind(values, baseline, equal_var=False).confidence_interval(0.99)
    assert (found.low, found.high) == pytest.approx(tuple(wanted))


@pytest.mark.parametrize("noise", NOISES)
def test_false_verdicts_stay_within_six_percent_and_intervals_cover(noise):
    assert false_verdicts(simulate(NOISES[noise], rows=1)[0]) <= 0.06
    assert false_verdicts(simulate(NOISES[noise], rows=5)[0]) <= 0.06
    for effect in (-1, 3):
        assert simulate(NOISES[noise], 1, effect, margin=1.0)[1].mean() >= 0.94


def test_an_idea_that_only_moves_the_best_rate_seldom_gets_a_verdict():
    assert np.mean([with_tuning(seed, curvature=1, trial_noise=1)[0] != "undecided" for seed in range(400)]) <= 0.06


def test_it_takes_a_quarter_fewer_runs_than_a_fixed_design_of_its_power():
    power, fixed, seeds = against_fixed_design(1.4)
    assert power > 0.9
    assert seeds[2] < 0.75 * fixed


def test_outcomes():
    test = SequentialTest(rows=1, margin=0.3)
    intervals = [(-2, -0.1), (0.1, 2), (-0.2, 0.29), (0.01, 0.2), (-0.1, 0.4)]
    outcomes = [test.outcome(Interval((low + high) / 2, low, high)) for low, high in intervals]
    assert outcomes == ["better", "worse", "equivalent", "equivalent", "undecided"]
    assert SequentialTest(1, 0.3, higher_is_better=True).outcome(Interval(1, 0.1, 2)) == "better"
    assert test.outcome(test.interval([10.1, 10.0, 9.9], [11.1, 11.0, 10.9])) == "better"  # at the first look


def test_seeds_that_agree_by_chance_settle_nothing():
    one_image = 100 / 359
    test = SequentialTest(1, 0.0, least_deviation=one_image)
    assert test.outcome(test.interval([3 * one_image] * 3, [2 * one_image] * 3)) == "undecided"


def test_the_promised_seeds_settle_it_four_times_in_five():
    random, test, settled = np.random.default_rng(0), SequentialTest(1, 0.8), []
    for effect in random.normal(size=250):
        values, baseline = (random.normal(mean, size=100).tolist() for mean in (effect, 0))
        interval = test.interval(values[:8], baseline[:8])
        if test.outcome(interval) == "undecided" and (most := test.seeds_needed(values[:8], baseline[:8])):
            looks = (test.interval(values[:seeds], baseline[:seeds]) for seeds in range(9, most + 1))
            settled.append(any(test.outcome(look) != "undecided" for look in looks))
    assert len(settled) > 100 and 0.75 < np.mean(settled) < 0.95
    assert SequentialTest(1, 0.0).seeds_needed([-1, 0, 1.01], [-1, 0, 1]) is None
    beyond_the_margin = [1.9, 2, 2.1], [-0.1, 0, 0.1]
    assert test.seeds_needed(*beyond_the_margin) == 4
    assert test.seeds_needed(*beyond_the_margin, as_equivalent=True) is None


def test_the_length_that_equals_an_error():
    errors = {0.5: 30.0, 1: 20.0, 4: 10.0}
    assert length_to_reach(15, errors) == (pytest.approx(2), "about")
    assert [length_to_reach(target, errors) for target in (5, 20, 35)] == [(4, "over"), (1, "about"), (0.5, "under")]
