import json
import os
import random
import shlex
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from convsmith import load_model
from tests.support import (
    EVERYTHING_RANDOM,
    FOLDER,
    TINY,
    assert_same_run,
    checkpoint_of,
    finish,
    launch,
    refuse,
    result_of,
    rows_of,
    succeed,
)

RUN = (*TINY, *EVERYTHING_RANDOM, "recipe.batch_size=128", "trainer.log_every_n_steps=1")  # 12 steps an epoch
SAVING_EVERY_STEP = "trainer.checkpoint_minutes=1e-9"


def fault(**settings):
    return {"FAULT": json.dumps(settings)}


def step_of(folder):
    return checkpoint_of(folder)["global_step"]


def logged_steps(folder):
    return [row for row in rows_of(Path(folder, "log.csv")) if row["metric"] == "train/loss_step"]


@pytest.fixture(scope="module")
def uninterrupted(once):
    def run(folder):
        out, errors = finish(launch(*RUN, f"run_dir={folder}", fresh=True))
        assert errors == "" and "\r" not in out and len(out.splitlines()) < 16

    return once("uninterrupted", run)


def test_signals_save_and_the_printed_command_resumes_exactly(uninterrupted):
    out, errors = finish(launch(*RUN, "run_dir=my run", **fault(step=5, signal=signal.SIGTERM)), 143)
    assert (step_of("my run"), result_of("my run")["status"], errors) == (5, "interrupted", "")
    (resume,) = shlex.split(out.splitlines()[-1])[1:]
    finish(launch(resume, **fault(step=7, signal=signal.SIGINT)), 130)
    assert step_of("my run") == 12 and len(rows_of("my run/metrics.csv")) == 1  # it waited for the evaluation
    succeed(resume)
    assert_same_run(uninterrupted, "my run")
    assert logged_steps("my run") == logged_steps(uninterrupted)


@pytest.mark.slow
def test_ctrl_c_with_loader_workers(photos):
    run = *FOLDER, f"data.root={photos}", "recipe.policy=trivialaugment"
    succeed(*run, "run_dir=whole")
    stopped = launch(*run, "data.workers=2", "run_dir=run", **fault(step=6, signal=signal.SIGINT, target="group"))
    assert finish(stopped, 130)[1] == ""
    succeed("resume=run", "data.workers=1")
    assert_same_run("whole", "run")


def test_kill_9_during_a_save_and_between_saves(uninterrupted):
    finish(launch(*RUN, SAVING_EVERY_STEP, "run_dir=run", **fault(fsync=10, signal=9)), -9)
    assert Path("run/checkpoints/.last.ckpt.partial").exists() and step_of("run") == 3
    finish(launch("resume=run", **fault(step=12, signal=9)), -9)
    succeed("resume=run")
    assert_same_run(uninterrupted, "run")
    assert logged_steps("run") == logged_steps(uninterrupted)


def test_a_full_disk_keeps_the_last_checkpoint():
    _, errors = finish(launch(*RUN, "run_dir=run", **fault(step=15, disk=20_000)), 1)
    assert "Cannot write" in errors and "Traceback" not in errors
    assert (step_of("run"), result_of("run")["status"], result_of("run")["epochs"]) == (12, "failed", 1)
    assert not load_model("run").training


def wait_for(path, process):
    while not Path(path).exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def test_two_processes_cannot_write_one_folder():
    process = launch(*TINY, "recipe.epochs=1000", "run_dir=run")
    try:
        wait_for("run/result.json", process)
        assert "Another process" in refuse("resume=run")
    finally:
        process.terminate()
    finish(process, 143)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_ranks_stop_together_and_resume_exactly(ranks):
    start = partial(launch, fresh=ranks == 3)
    run = *RUN, f"trainer.devices={ranks}", "trainer.accumulate=2"
    succeed(*run, "run_dir=whole")
    out, errors = finish(start(*run, "run_dir=run", **fault(step=5, rank=1, signal=15, target="parent")), 143)
    assert (step_of("run"), out.count("resume="), errors) == (6, 1, "")  # the news travels during a step
    finish(start("resume=run", **fault(step=9, rank=1, signal=9, target="parent")), -9)  # and no rank is left
    succeed("resume=run")
    assert_same_run("whole", "run")


@pytest.mark.slow
def test_kill_9_at_twenty_random_moments():
    run, chance = (*RUN, "recipe.epochs=40"), random.Random(0)
    finish(launch(*run, "run_dir=whole"))
    arguments, steps = (*run, SAVING_EVERY_STEP, "run_dir=run"), set()
    for kill in range(20):
        if kill % 3 == 2:
            process = launch(*arguments, **fault(fsync=chance.randint(1, 40), signal=9))
        else:
            process = launch(*arguments)
            while not process.stdout.readline().startswith("Folder"):
                assert process.poll() is None, process.communicate()
            time.sleep(chance.uniform(0, 1.5))
            os.kill(process.pid, signal.SIGKILL)
        finish(process, -9)
        arguments = ("resume=run",)
        steps.add(step_of("run") if Path("run/checkpoints/last.ckpt").exists() else 0)
    finish(launch("resume=run", "trainer.checkpoint_minutes=15"))
    assert len(steps) > 10
    assert_same_run("whole", "run")


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.slow
def test_a_second_ctrl_c_ends_a_hung_run(uninterrupted, ranks):
    process = launch(*RUN, f"trainer.devices={ranks}", "run_dir=run", **fault(step=14, hang="hung"))
    wait_for("hung", process)
    os.killpg(process.pid, signal.SIGINT)
    time.sleep(1.5)
    assert process.poll() is None
    os.killpg(process.pid, signal.SIGINT)
    assert "Ended at once" in finish(process, 130)[1] and step_of("run") == 12
    if ranks == 1:
        succeed("resume=run")
        assert_same_run(uninterrupted, "run")


def test_without_room_in_shared_memory_batches_come_through_the_pipe(photos, photos_run, monkeypatch):
    monkeypatch.setattr("convsmith.data.loaders.free_shared_memory", lambda: 0)
    monkeypatch.setattr("torch.UntypedStorage._share_fd_cpu_", lambda *_: os._exit(1))
    succeed(*FOLDER, f"data.root={photos}", "data.workers=2", "run_dir=run")
    assert_same_run(photos_run, "run")
