"""On a real scheduler."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.slurm import PROGRAMS, slurm, slurm_cluster, wait_until
from tests.support import REPOSITORY, TINY, assert_same_run, checkpoint_of, finish, launch, result_of, rows_of, succeed

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason="needs slurmctld, slurmd, slurm-client and munge"),
]
RUN = (*TINY, "recipe.batch_size=128", "recipe.cutmix=1", "head.dropout=0.1")  # 12 steps an epoch
EXAMPLE = str(REPOSITORY / "examples/train.sbatch")


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster():
        yield


@pytest.fixture(autouse=True)
def as_a_user(cluster, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/e2e/faults"))
    yield
    slurm("scancel", "--me")
    wait_until(lambda: not slurm("squeue", "--noheader"))


@pytest.fixture(scope="module")
def on_one_rank(once):
    return once("slurm_one_rank", lambda folder: succeed(*RUN, f"run_dir={folder}"))


@pytest.fixture(scope="module")
def on_two_ranks(once):
    return once("slurm_two_ranks", lambda folder: succeed(*RUN, "trainer.devices=2", f"run_dir={folder}"))


@pytest.fixture
def dawdling(monkeypatch):
    """Until the job is requeued, its steps are slow from the fifth on. Returns a function that waits for that."""
    monkeypatch.setenv("FAULT", json.dumps({"step": 5, "dawdle": str(Path("dawdling").absolute())}))
    return lambda: wait_until(Path("dawdling").exists)


def field(job, name):
    return re.search(rf"\b{name}=(\S+)", slurm("scontrol", "show", "job", job))[1]


def ends(job, state="COMPLETED"):
    """The job's output, once it has left the queue in that state."""
    wait_until(lambda: field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"))
    output = Path(field(job, "StdOut")).read_text()
    assert field(job, "JobState") == state and "Traceback" not in output, output
    return output


def srun(*arguments):
    return subprocess.run(["srun", *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(("layout", "nodes"), [("-N2", 2), ("-n2", 1), ("--ntasks-per-node=2 -N1", 1)])
def test_sruns_tasks_are_the_ranks(on_two_ranks, layout, nodes):
    done = srun(*layout.split(), "convsmith", *RUN, "run_dir=run")
    assert (done.returncode, done.stderr) == (0, "")
    assert result_of("run")["provenance"]["hardware"]["nodes"] == nodes
    assert_same_run(on_two_ranks, "run")


def test_an_uneven_layout_is_refused_in_a_sentence():
    done = srun("-N2", "-n3", "convsmith", *RUN)
    assert done.returncode == 1 and "set --ntasks-per-node" in done.stderr and "Traceback" not in done.stderr


def test_the_example_goes_on_after_a_pre_emption(on_two_ranks, dawdling):
    job = slurm("sbatch", "--parsable", EXAMPLE, *RUN)
    dawdling()
    slurm("scontrol", "requeue", job)
    assert re.search(r"saved at step (\d+).*resumed at step \1 of", ends(job), re.DOTALL)
    (folder,) = Path("runs").iterdir()
    assert_same_run(on_two_ranks, folder)


def test_the_time_limit_saves_and_requeues_and_typing_it_again_overwrites_nothing(on_one_rank, dawdling):
    train = f"convsmith {' '.join(RUN)} run_dir=run"
    script = f"convsmith task=evaluate checkpoint={on_one_rank} run_dir=scored && {train} && echo ended >> ends"
    job = slurm("sbatch", "--parsable", "--time=1", "--open-mode=append", f"--wrap={script}")
    output = ends(job)
    assert "Requeueing" in output and "was written before" in output and field(job, "Restarts") == "1"
    assert Path("ends").read_text() == "ended\n"
    assert_same_run(on_one_rank, "run")
    assert "already holds a run" in ends(slurm("sbatch", "--parsable", f"--wrap={train}"), "FAILED")


def test_sbatchs_warning_signal_requeues_an_array_task_on_two_nodes(on_two_ranks, dawdling):
    job = slurm("sbatch", "--parsable", "--array=3", EXAMPLE, *RUN, "run_dir=run")
    dawdling()
    slurm("scancel", "--signal=USR1", job)
    assert "Requeueing" in ends(job)
    assert_same_run(on_two_ranks, "run")


def test_scancel_saves_and_does_not_requeue(dawdling):
    job = slurm("sbatch", "--parsable", "--nodes=1", EXAMPLE, *RUN, "run_dir=run")
    dawdling()
    slurm("scancel", job)
    assert "resume=" in ends(job, "CANCELLED") and field(job, "Restarts") == "0"
    assert result_of("run")["status"] == "interrupted" and checkpoint_of("run")["global_step"] >= 5


def test_a_sweep_in_a_batch_job_goes_on_in_its_folder(on_one_rank, dawdling):
    job = slurm("sbatch", "--parsable", f"--wrap=convsmith -m {' '.join(RUN)} seed=0")
    dawdling()
    slurm("scontrol", "requeue", job)
    assert "resumed at step" in ends(job)
    (folder,) = Path("runs").iterdir()
    assert_same_run(on_one_rank, folder / "0")


def test_a_comparison_goes_on_after_a_requeue(on_one_rank):
    settings = "activation=own,gelu task.tune=[] task.max_seeds=3"
    job = slurm(
        "sbatch", "--parsable", "--open-mode=append", f"--wrap=convsmith task=compare {' '.join(RUN)} {settings}"
    )
    wait_until(lambda: any(Path("runs/compare/runs").glob("*/result.json")))
    slurm("scontrol", "requeue", job)
    assert "Stopped" in ends(job) and field(job, "Restarts") == "1"
    (row,) = json.loads(Path("runs/compare/verdict.json").read_text())["rows"]
    assert row["seeds"] == 3
    assert_same_run(on_one_rank, Path("runs/compare", row["baseline_runs"][0]))


@pytest.mark.parametrize(("nodes", "stop"), [(2, "scancel --signal=USR2"), (1, "scontrol requeue")])
def test_submitits_jobs_are_saved_and_requeued(on_one_rank, on_two_ranks, dawdling, nodes, stop):
    launcher = "hydra/launcher=submitit_slurm", f"hydra.launcher.nodes={nodes}", "hydra.launcher.timeout_min=5"
    sweep = launch("-m", *launcher, *RUN, "run_dir=sweep", fresh=True, FAULT=os.environ["FAULT"])
    try:
        dawdling()
        job = slurm("squeue", "--noheader", "--format=%i")
        slurm(*stop.split(), job)
        ends(job)
    except BaseException:
        sweep.kill()
        raise
    finish(sweep)
    logs = "".join(log.read_text() for log in Path("sweep/.submitit").rglob("*_log.*"))
    assert "resumed at step" in logs and "Traceback" not in logs
    assert [row["status"] for row in rows_of("sweep/summary.csv")] == ["finished"]
    assert_same_run(on_two_ranks if nodes == 2 else on_one_rank, "sweep/0")
