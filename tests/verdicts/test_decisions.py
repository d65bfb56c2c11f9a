"""A comparison's decisions, on made-up scores in place of training."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from convsmith.config.request import Request
from convsmith.runs.result import Result
from convsmith.runs.stored import StoredRun
from convsmith.tasks.compare import _verdict
from convsmith.verdicts.lengths import lengths_of, trend_of
from convsmith.verdicts.sequential import Interval
from convsmith.verdicts.training import OutOfTime
from tests.support import TINY
from tests.verdicts.test_rows import planned


def decided(error_of, *overrides, has_time=lambda title: True, has_diverged=lambda run: False):
    """`error_of` takes the activation, the rate's power of two, the epochs and the split. Each run adds noise."""
    rows = () if any(text.startswith("activation=") for text in overrides) else ["activation=relu,gelu"]
    comparison, trained = planned(*TINY, "recipe.lr=1", "task.max_seeds=8", *rows, *overrides), set()

    def scored(run):
        config = run.method.config
        settings = config.activation.name, round(np.log2(config.recipe.lr)), config.recipe.epochs, run.split
        assert (settings, run.seed) in trained
        noise = np.random.default_rng([run.seed, *repr(settings).encode()]).normal(0, 0.1)
        error = 90 if has_diverged(run) else error_of(*settings) + noise
        return StoredRun(Path("runs"), "finished", Result.model_construct(top1_error=error, loss=error / 39))

    def require(title, runs, likely=()):
        if not has_time(title):
            raise OutOfTime
        for config, run in ((run.method.config, run) for run in runs):
            trained.add(
                ((config.activation.name, round(np.log2(config.recipe.lr)), config.recipe.epochs, run.split), run.seed)
            )

    store = SimpleNamespace(scored=scored, scores=lambda run: scored(run).result.scores(), has_diverged=has_diverged)
    store.folder = Path("runs")
    comparison.run(SimpleNamespace(store=store, require=require))
    return comparison, *comparison.looks.items()


def sentences_of(comparison):
    job = SimpleNamespace(request=Request())
    return [row.sentence for row in _verdict(job, comparison, at_a_time=1).rows]


def lucky_trial(advantage):
    """Both are best at the start, and the baseline's trials happen to favour twice that."""

    def error_of(activation, power, _, split):
        luck = 4 * (activation == "relu" and power == 1 and split == "validation")
        return 20 + 3 * power**2 - luck - advantage * (activation == "gelu")

    return error_of


def test_a_lucky_rate_does_not_pass_for_a_good_idea():
    comparison, (row, look) = decided(lucky_trial(advantage=0))
    assert (row.tuned, comparison.baselines[row].tuned) == ({"recipe.lr": 1}, {"recipe.lr": 2})
    assert look.outcome == "undecided" and look.rivals[-1].interval.low < 0 < look.rivals[-1].interval.high
    assert "has no verdict against" in sentences_of(comparison)[0]
    comparison, (_, look) = decided(lucky_trial(advantage=2))
    assert (look.outcome, look.seeds) == ("better", 3)
    assert "With activation=relu at recipe.lr=1, the difference is −2." in sentences_of(comparison)[0]


def test_a_rival_within_the_margin_ends_a_row_only_if_that_cannot_become_equivalent():
    comparison, (_, look) = decided(lucky_trial(advantage=1), "task.margin=3")
    assert (look.outcome, look.is_final, look.rivals[-1].outcome) == ("undecided", True, "equivalent")
    assert "That is within ±3" in sentences_of(comparison)[0]
    _, (_, look) = decided(lucky_trial(advantage=1), "task.margin=4.7")
    assert look.outcome == "equivalent" and look.seeds > 3


@pytest.mark.parametrize(
    ("seeds", "advantage", "outcome"),
    [({1}, 0, "undecided"), ({5}, 0, "undecided"), ({0, 2}, 0, "better"), ({1}, 2, "better")],
)
def test_a_rival_is_excused_only_if_it_mostly_diverges(seeds, advantage, outcome):
    def has_diverged(run):
        return run.label == "activation=relu recipe.lr=1" and run.seed in seeds

    _, (_, look) = decided(lucky_trial(advantage), has_diverged=has_diverged)
    assert (look.outcome, look.rivals[-1].diverged) == (outcome, len(seeds))


def test_the_end_of_the_time_keeps_what_a_rival_has_shown():
    titles = []

    def has_time(title):
        titles.append(title)
        return not (title.startswith("Trying") and "Up to 6 seeds, for 1 open row" in titles)

    comparison, (_, look) = decided(lucky_trial(advantage=0), "task.minutes=1", has_time=has_time)
    assert comparison.is_out_of_time and (look.seeds, look.rivals[-1].outcome) == (5, "undecided")
    assert "stopped at task.minutes" in sentences_of(comparison)[0]


def test_more_minutes_are_not_advised_at_the_last_seed():
    overrides = "task.tune=[]", "task.max_seeds=3", "task.margin=0", "task.lengths=2", "task.minutes=1"
    comparison, _ = decided(lambda *_: 20, *overrides, has_time=lambda title: title != "Other lengths")
    assert comparison.is_out_of_time and "stopped at task.max_seeds" in sentences_of(comparison)[0]


def test_nor_does_it_where_the_idea_only_moves_the_best_rate():
    def error_of(activation, power, _, split):
        steps_from_the_best = power + 3 * (activation == "gelu")
        luck = 1.5 * (activation == "relu" and power == 1 and split == "validation")
        return 20 + steps_from_the_best**2 - luck

    comparison, (row, look) = decided(error_of)
    assert (row.tuned, comparison.baselines[row].tuned) == ({"recipe.lr": 0.125}, {"recipe.lr": 2})
    assert look.outcome == "undecided" and look.rivals[-1].values == [{"recipe.lr": 1}]


@pytest.mark.slow
def test_a_row_that_needs_no_further_run_is_judged_when_the_time_ends():
    def error_of(activation, *rest):
        return lucky_trial(advantage=2)("gelu" if activation == "gelu" else "relu", *rest) + 30 * (activation == "silu")

    overrides = "activation=relu,gelu,silu", "task.lengths=2", "task.minutes=1"
    comparison, (_, gelu), (_, silu) = decided(error_of, *overrides, has_time=lambda title: "Trying" not in title)
    assert (gelu.outcome, gelu.lacks_rivals, silu.outcome) == ("undecided", True, "worse")
    sentence = sentences_of(comparison)[0]
    assert "time ended before the loser" in sentence and "before task.lengths" in sentence
    assert "cannot be told" not in sentence and "max_seeds" not in sentence


@pytest.mark.slow
def test_nor_does_a_rate_that_luck_has_carried_far():
    def error_of(activation, power, _, split):
        if split == "validation":
            return 20 + abs(power - (4 if activation == "gelu" else 0))
        return 20 + abs(power)

    _, (row, look) = decided(error_of)
    assert (row.tuned, look.outcome) == ({"recipe.lr": 16}, "undecided")


def test_rows_that_learn_nothing_are_not_equivalent():
    _, (_, look) = decided(lambda *_: 90, "task.tune=[]", "task.margin=5")
    assert (look.outcome, look.learned_nothing, look.seeds) == ("undecided", True, 3)


def test_lengths_say_what_the_idea_is_worth():
    def error_of(activation, _, epochs, __):
        return 10 + 40 / (epochs * (2 if activation == "gelu" else 1))

    comparison, (row, _) = decided(error_of, "task.tune=[]", "task.lengths=[0.5,2,4]")
    lengths = lengths_of(row, comparison)
    assert (round(lengths.baseline_needs, 1), lengths.bound, lengths.trend) == (2, "about", "shrinks")
    assert "needs about 2 times" in sentences_of(comparison)[0]
    comparison, _ = decided(lambda *_: 20, "task.tune=[]", "task.lengths=2", "task.max_seeds=3")
    assert "times its training" not in sentences_of(comparison)[0]


def test_a_difference_that_is_lost_in_noise_has_not_grown():
    clear, noisy = Interval(-2.9, -3, -2.8), Interval(3.9, -1, 8.8)
    assert trend_of(clear, noisy, change=Interval(6.8, 1.9, 11.7)) == "shrinks"
    assert trend_of(noisy, clear, change=Interval(-6.8, -11.7, -1.9)) == "grows"
    assert trend_of(clear, Interval(2, 1, 3), change=Interval(4.9, 3.9, 5.9)) == "reverses"
    assert trend_of(clear, clear, change=Interval(0, -1, 1)) == "unclear"
