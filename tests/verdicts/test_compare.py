"""Whole comparisons, on real runs."""

import json
import os
import signal
import statistics
import time
from pathlib import Path

import pytest
import torch
import yaml

import convsmith
from convsmith.core.registry import REGISTRY
from tests.support import SMALL, TINY, call, finish, launch, result_of, rows_of, succeed, write_plugin

BRIEF = *SMALL, "data=digits", "recipe.epochs=1", "trainer.limit_train_batches=12"
IDEAS = """
@convsmith.register("activation")
def dead(): return nn.Threshold(1e9, 0.0)

@convsmith.register("loss")
def eightfold(step): return 8 * nn.functional.cross_entropy(step.logits, step.targets, reduction="none")
"""


def verdict_of(folder="runs/compare"):
    return json.loads(Path(folder, "verdict.json").read_text())


def runs_in(folder="runs/compare"):
    return {file.parent.name: file.stat().st_mtime_ns for file in Path(folder).glob("runs/*/result.json")}


def config_of_run(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def test_from_an_idea_to_a_verdict_and_on_to_the_next():
    command = "task=compare", write_plugin(IDEAS), *BRIEF, "recipe.lr=0.2", "task.parallel=1"
    out = " ".join(succeed(*command, "activation=own,dead").split())
    (row,) = verdict_of()["rows"]
    assert [row[key] for key in ("row", "baseline", "outcome")] == ["activation=dead", "activation=own", "worse"]
    assert row["parameters"] == row["baseline_parameters"] and row["low"] > 0
    assert out.index("About") < out.index("seed 1000000") < out.index(row["sentence"]) < out.index("Top-1 error")

    errors = []
    for side in ("", "baseline_"):
        folders = [Path("runs/compare", name) for name in row[f"{side}runs"]]
        assert [result_of(folder)["seed"] for folder in folders] == list(range(row["seeds"]))
        assert {config_of_run(folder)["recipe"]["lr"] for folder in folders} == {row[f"{side}tuned"]["recipe.lr"]}
        assert all(result_of(folder)["validation"] is None for folder in folders)
        errors.append(statistics.mean(result_of(folder)["top1_error"] for folder in folders))
    assert row["difference"] == pytest.approx(errors[0] - errors[1])
    trials = [
        list(Path("runs/compare/runs").glob(f"activation_{name}_recipe.lr*-seed1000000")) for name in ("own", "dead")
    ]
    assert len(trials[0]) == len(trials[1]) == row["trials"]
    best = min(trials[0], key=lambda trial: [result_of(trial)["validation"][key] for key in ("top1_error", "loss")])
    assert config_of_run(best)["recipe"]["lr"] == row["baseline_tuned"]["recipe.lr"]
    assert all(line["loss_mean"] for line in rows_of("runs/compare/report.csv"))

    before, first = runs_in(), verdict_of()
    assert convsmith.compare(*command[1:], "activation=own,dead").model_dump() == first
    assert runs_in() == before
    assert [verdict_of(folder) for folder in Path("runs/compare/earlier").iterdir()] == [first]

    write_plugin(IDEAS.replace("1e9", "1e8"))  # an edited idea gets new runs, and its baseline none
    rate = f"recipe.lr={row['baseline_tuned']['recipe.lr']}"
    succeed(*command, "activation=own,dead", "task.tune=[]", rate, "task.max_seeds=3")
    added = runs_in().items() - before.items()
    assert len(added) == 3 and all("dead" in name for name, _ in added)


def test_diverged_seeds_score_as_guessing_on_the_validation_images():
    @convsmith.register("loss")
    def fails_later(step):
        return torch.nn.functional.cross_entropy(step.logits, step.targets) * (torch.nan if step.progress else 1)

    try:  # a part of this process, as a notebook has them
        settings = *BRIEF, "task.tune=[]", "task.split=validation", "task.max_seeds=3", "recipe.lr=0.2"
        (row,) = convsmith.compare(*settings, "loss=cross_entropy,fails_later").rows
    finally:
        del REGISTRY.parts["loss", "plugin.fails_later"]
    assert (row.diverged, row.baseline_diverged, row.seeds) == (3, 0, 3)
    assert 89 < row.mean < 90.1 and "3 seeds of loss=fails_later diverged" in row.sentence
    validation = [result_of(Path("runs/compare", name))["validation"]["top1_error"] for name in row.baseline_runs]
    assert row.baseline_mean == pytest.approx(statistics.mean(validation))
    assert "test" not in row.sentence


@pytest.mark.slow
def test_without_time_it_is_undecided():
    (row,) = convsmith.compare(*BRIEF, "activation=relu,gelu", "task.minutes=1e-9", "task.parallel=1").rows
    assert (row.outcome, row.seeds, row.difference) == ("undecided", 0, None)
    assert verdict_of()["out_of_time"] and not runs_in()


@pytest.mark.slow
def test_a_loss_that_is_only_multiplied_by_eight_does_not_win():
    settings = *TINY, write_plugin(IDEAS), "loss=cross_entropy,eightfold", "recipe.lr=0.002", "task.max_seeds=4"
    assert convsmith.compare(*settings, "task.tune=[]").rows[0].outcome == "better"
    (row,) = convsmith.compare(*settings).rows
    assert row.outcome in ("undecided", "equivalent")
    assert row.baseline_tuned["recipe.lr"] >= 4 * row.tuned["recipe.lr"]


@pytest.mark.slow
def test_it_goes_on_after_any_kill_to_the_same_verdict():
    command = "task=compare", *BRIEF, "recipe.lr=0.2", "activation=relu,gelu", "task.max_seeds=4", "task.parallel=2"
    finish(launch(*command, "run_dir=whole", fresh=True))
    for number, runs in ((signal.SIGKILL, 2), (signal.SIGTERM, 5), (signal.SIGKILL, len(runs_in("whole")) - 3)):
        process = launch(*command, "run_dir=killed", fresh=True)
        while len(runs_in("killed")) < runs and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, number)
        finish(process, -number if number == signal.SIGKILL else 128 + number)
        assert not Path("killed/verdict.json").exists()
    finish(launch(*command, "run_dir=killed", fresh=True))
    numbers = "difference", "low", "high", "seeds", "tuned", "baseline_tuned"
    whole, killed = ([verdict_of(folder)["rows"][0][key] for key in numbers] for folder in ("whole", "killed"))
    assert whole == killed


@pytest.mark.slow
def test_folds_lengths_a_grid_and_a_logger():
    settings = *BRIEF, "recipe.lr=0.2", "task.tune=[]", "task.max_seeds=3", "activation=relu,gelu"
    (row,) = convsmith.compare(*settings, "data.folds=2", "task.split=validation", "task.lengths=2").rows
    assert (row.seeds, len(row.runs)) == (3, 6)
    scored = [result_of(Path("runs/compare", name))["validation"] for name in row.runs]
    assert row.mean == pytest.approx(sum(one["top1_error"] * one["samples"] for one in scored) / (3 * 1438))
    assert [point.epochs for point in row.lengths.points] == [1, 2]
    assert row.lengths.points[1].baseline_mean < row.baseline_mean and "with training" in row.sentence

    out = succeed("task=compare", *settings, "data.train_fraction=1,0.25", "logger=wandb", "run_dir=grid")
    assert len(verdict_of("grid")["rows"]) == 3 and "(baseline)" in out
    assert Path("grid/grid.png").exists() and Path("grid/error_against_fraction.png").exists()
    assert len(list(Path("grid").glob("runs/*/wandb/offline-run-*"))) == 12
    (logged,) = Path("grid").glob("wandb/offline-run-*/*.wandb")
    assert b"verdict/table" in logged.read_bytes() and b"difference" in logged.read_bytes()


@pytest.mark.slow
def test_a_run_that_fails_otherwise_stops_the_comparison():
    plugin = write_plugin("""
@convsmith.register("loss")
def broken(step):
    return nn.functional.cross_entropy(step.logits, step.targets) / (1 // (step.progress != 11 / 12))
""")
    code, _, errors = call("task=compare", *BRIEF, plugin, "loss=cross_entropy,broken", "task.tune=[]")
    assert code == 1 and "ZeroDivisionError" in errors and "output.log" in errors.splitlines()[-1]
    assert not Path("runs/compare/verdict.json").exists()
