"""A comparison's decisions, on made-up scores in place of training."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from convsmith.runs.result import Result
from convsmith.runs.stored import StoredRun
from convsmith.verdicts.lengths import lengths_of
from tests.support import TINY
from tests.verdicts.test_rows import planned


def decided(error_of, *overrides):
    """`error_of` takes the activation, the rate's power of two, the epochs and the split. Each run adds noise."""
    comparison, trained = planned(*TINY, "recipe.lr=1", "activation=relu,gelu", *overrides), set()

    def scored(run):
        config = run.method.config
        settings = config.activation.name, round(np.log2(config.recipe.lr)), config.recipe.epochs, run.split
        assert (settings, run.seed) in trained
        noise = np.random.default_rng([run.seed, *repr(settings).encode()]).normal(0, 0.1)
        error = error_of(*settings) + noise
        return StoredRun(Path(), "finished", Result.model_construct(top1_error=error, loss=error / 39))

    def require(_, runs, likely=()):
        for config, run in ((run.method.config, run) for run in runs):
            trained.add(
                ((config.activation.name, round(np.log2(config.recipe.lr)), config.recipe.epochs, run.split), run.seed)
            )

    store = SimpleNamespace(scored=scored, scores=lambda run: scored(run).result.scores(), has_diverged=lambda _: False)
    comparison.run(SimpleNamespace(store=store, require=require))
    return comparison, *comparison.looks.items()


def lucky_trial(advantage):
    """Both are best at the start, and the baseline's trials happen to favour twice that."""

    def error_of(activation, power, _, split):
        luck = 4 * (activation == "relu" and power == 1 and split == "validation")
        return 20 + 3 * power**2 - luck - advantage * (activation == "gelu")

    return error_of


def test_a_lucky_rate_does_not_pass_for_a_good_idea():
    comparison, (row, look) = decided(lucky_trial(advantage=0))
    assert (row.tuned, comparison.baselines[row].tuned) == ({"recipe.lr": 1}, {"recipe.lr": 2})
    assert look.outcome == "undecided" and look.crossed.low < 0 < look.crossed.high
    _, (_, look) = decided(lucky_trial(advantage=2))
    assert (look.outcome, look.seeds) == ("better", 3)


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
