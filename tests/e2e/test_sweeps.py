import json
import os
import time
from pathlib import Path

import psutil
import pytest
import yaml

from convsmith.tasks import dispatch
from tests.e2e.wandb_files import offline_runs
from tests.support import (
    EVERYTHING_RANDOM,
    SMALL,
    TINY,
    assert_same_run,
    checkpoint_of,
    finish,
    launch,
    result_of,
    rows_of,
    succeed,
    write_plugin,
)

SHORT = (*TINY, "trainer.limit_train_batches=4")


def left_behind():
    """The processes that were started in this test's folder and still run."""
    deadline, here = time.monotonic() + 10, str(Path.cwd())
    while True:
        found = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == here and p.pid != os.getpid()]
        if not (found := [p for p in found if p.ppid() != os.getpid()]) or time.monotonic() > deadline:
            return found
        time.sleep(0.2)


@pytest.mark.slow
def test_a_job_that_fails_on_one_rank_stops_no_other(capfd):
    sweep = *SHORT, "seed=0,1", "trainer.devices=2", "logger=wandb", "hydra.sweep.dir=sweep", "-m"
    _, errors = finish(launch(*sweep, FAULT=json.dumps({"step": 6, "rank": 1, "argument": "seed=0"})), 1)
    assert "planted fault" in errors and "1 of 2 jobs" in errors and not left_behind()
    assert [row["status"] for row in rows_of("sweep/summary.csv")] == ["failed", "finished"]
    assert [result_of(f"sweep/{job}")["status"] for job in range(2)] == ["failed", "finished"]
    runs = [run for job in range(2) for run in offline_runs(f"sweep/{job}")]
    assert [(run.exit_code, run.config["seed"]) for run in runs] == [(1, 0), (0, 1)]
    assert len({run.about.run_id for run in runs}) == 2 and {run.about.run_group for run in runs} == {"sweep"}

    assert succeed(*sweep).count("finished already") == 1 and "resumed at step 4 of 8" in capfd.readouterr().out
    first, second = offline_runs("sweep/0")
    assert (second.about.run_id, second.exit_code, second.history[0]["trainer/step"]) == (first.about.run_id, 0, 8)
    succeed("task=report", "input=sweep")
    assert [row["n"] for row in rows_of("sweep/report/report.csv")] == ["2"]


@pytest.mark.slow
def test_a_signal_to_the_sweep_saves_its_job_and_starts_no_other():
    Path("mine/head").mkdir(parents=True)
    Path("mine/head/mine.yaml").write_text("defaults: [linear, _self_]\nname: mine\n")
    sweep = "-m", "--config-dir", "mine", *SHORT, "head=mine,linear"
    finish(launch(*sweep, FAULT=json.dumps({"step": 2, "signal": 15, "target": "parent"})), 143)
    (folder,) = Path("runs").iterdir()
    rows = [(row["job"], row["status"]) for row in rows_of(folder / "summary.csv")]
    assert rows == [("head=mine seed=0", "interrupted"), ("head=linear seed=0", "missing")] and not left_behind()


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [1, 2])
def test_submitits_local_executor_runs_a_ddp_sweep(tasks):
    launcher = "hydra/launcher=submitit_local", f"hydra.launcher.tasks_per_node={tasks}"
    succeed("-m", *launcher, *SHORT, "seed=0,1" if tasks == 1 else "seed=0", "trainer.devices=2", "run_dir=sweep")
    assert [row["status"] for row in rows_of("sweep/summary.csv")] == ["finished"] * (3 - tasks)
    assert result_of("sweep/0")["provenance"]["hardware"]["ranks"] == 2


@pytest.mark.slow
def test_optuna_holds_out_validation_images_and_minimises_their_error():
    sweeper = (
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=2",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.sampler.seed=0",
    )
    succeed("-m", *sweeper, *SHORT, "recipe.lr=interval(0.001,0.2)", "run_dir=sweep")
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_value"]
    assert best == min(result_of(f"sweep/{job}")["validation"]["top1_error"] for job in range(2))


def test_each_job_is_composed_once(monkeypatch):
    composed, compose = [], dispatch.compose
    monkeypatch.setattr(dispatch, "compose", lambda request: composed.append(request) or compose(request))
    monkeypatch.setattr("convsmith.sweeps.multirun.run_jobs", lambda jobs: [job.write_note(0) for job in jobs])
    succeed("-m", *SHORT, "seed=0,1,2")
    assert [request.value("seed") for request in composed] == ["0", "1", "2"]


@pytest.mark.slow
def test_a_job_gives_the_bits_that_it_gives_alone_whatever_ran_before_it():
    keys = *SHORT, *EVERYTHING_RANDOM
    finish(launch("-m", *keys, "optimizer=muon,sgd", "trainer.deterministic=true,false", "run_dir=sweep"))
    finish(launch(*keys, "optimizer=sgd", "run_dir=alone"))
    assert_same_run("sweep/3", "alone")
    assert all(Path(f"sweep/{job}/{name}.png").is_file() for job in range(4) for name in ("curves", "confusion"))


@pytest.mark.slow
def test_a_job_that_is_killed_takes_no_other_with_it():
    fault = json.dumps({"step": 6, "signal": 9, "argument": "seed=2"})
    _, errors = finish(launch("-m", *SHORT, "seed=0,1,2,3", "run_dir=sweep", FAULT=fault), 1)
    assert "seed=2 was killed" in errors and not left_behind()
    assert [row["status"] == "finished" for row in rows_of("sweep/summary.csv")] == [True, True, False, True]
    assert checkpoint_of("sweep/2")["global_step"] == 4


@pytest.mark.slow
def test_a_job_never_sees_what_anothers_plugin_has_changed():
    plugin = write_plugin("""
@convsmith.register("loss")
def counted(step):
    torch.steps_seen = getattr(torch, "steps_seen", 0) + 1
    assert torch.steps_seen < 12
    return nn.functional.cross_entropy(step.logits, step.targets)""")
    succeed("-m", plugin, *SHORT, "loss=counted", "seed=0,1,2", "run_dir=sweep")
    assert [row["status"] for row in rows_of("sweep/summary.csv")] == ["finished"] * 3


@pytest.mark.slow
def test_a_workers_loader_forks_and_leaves_nothing_behind_when_it_is_killed():
    plugin = write_plugin("""
from PIL import Image
@convsmith.register("data")
def mine():
    items = [(Image.new("RGB", (70 + n, 70), (9 * n, 0, 0)), n % 2) for n in range(24)]
    return dict(train=items[:20], test=items[20:])""")
    Path("statistics.py").write_text("raise SystemExit('a file of the user was imported')")
    keys = plugin, *SMALL, "data=mine", "data.image_size=16", "data.workers=1", "recipe.epochs=1", "recipe.batch_size=4"
    fault = json.dumps({"step": 2, "signal": 9, "argument": "seed=0"})
    finish(launch("-m", *keys, "seed=0,1", "run_dir=sweep", FAULT=fault), 1)
    assert [row["status"] == "finished" for row in rows_of("sweep/summary.csv")] == [False, True]
    assert not left_behind()
