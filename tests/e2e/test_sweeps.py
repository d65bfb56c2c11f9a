import json
import os
import time
from pathlib import Path

import psutil
import pytest
import yaml

from convsmith.tasks import dispatch
from tests.e2e.wandb_files import offline_runs
from tests.support import TINY, finish, launch, result_of, rows_of, succeed

SHORT = (*TINY, "trainer.limit_train_batches=4")


def left_behind():
    """The processes that were started in this test's folder and still run."""
    deadline, here = time.monotonic() + 10, str(Path.cwd())
    while True:
        found = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == here and p.pid != os.getpid()]
        if not (found := [p for p in found if p.ppid() != os.getpid()]) or time.monotonic() > deadline:
            return found
        time.sleep(0.2)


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
