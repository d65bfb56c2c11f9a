import os
import socket
from pathlib import Path

import pytest

from convsmith.config.request import Request
from convsmith.core.processes import cores
from convsmith.distributed import ranks
from convsmith.distributed.clusters import cluster_task, first_host
from convsmith.tasks.dispatch import prepare
from tests.support import TINY, assert_same_run, call, config_of, finish, free_port, launch, refuse, succeed


@pytest.fixture
def slurm(monkeypatch):
    """Sets SLURM's variables. No scontrol is on the path, as in a container."""
    monkeypatch.setenv("PATH", "")

    def set_variables(**variables):
        for name, value in {"JOB_ID": 7, **variables}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_variables


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[07-09,12],b", "gpu07"), ("a,b[1-2]", "a"), ("r[1-2]n[3,5]", "r1n3"), ("n-1", "n-1")]
)
def test_the_first_host(nodes, first):
    assert first_host(nodes) == first


def test_tasks_are_numbered_node_by_node_however_srun_deals_them(slurm):
    slurm(STEP_NUM_TASKS=4, STEP_TASKS_PER_NODE="2(x2)", STEP_NODELIST="n[1-2]", PROCID=1, NODEID=1, LOCALID=0)
    task = cluster_task()
    assert (task.number, task.nodes, task.address) == (2, 2, "n1")
    for typed, devices in (([], 2), (["trainer.devices=8"], 8)):
        trainer = prepare(Request.parse([*TINY, *typed])).job.config.trainer
        assert (trainer.num_nodes, trainer.devices) == (2, devices)
    assert "cannot share trainer.devices=3" in refuse(*TINY, "trainer.devices=3")
    assert "contradicts srun" in refuse(*TINY, "trainer.num_nodes=3")
    assert "--ntasks=1" in refuse("task=summary") and "--ntasks=1" in refuse("-m", "seed=0,1")


def test_tasks_with_different_seeds_are_not_averaged_into_one_run():
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "1", "MASTER_PORT": str(free_port()), "PATH": ""}
    first, second = (launch(*TINY, f"seed={task}", **step, SLURM_PROCID=str(task)) for task in range(2))
    assert "differ in seed" in finish(first, 1)[1] and finish(second, 1) and not Path("runs").exists()


@pytest.mark.parametrize("folder", [[], ["run_dir=run"], ["run_dir=runs/${now:%s%f}"]])
def test_only_slurms_restart_of_the_same_command_goes_on(slurm, digits_run, monkeypatch, folder):
    def stop_at_step_5(self, trainer, *_):
        if trainer.global_step == 5:
            os.kill(os.getpid(), 15)

    slurm()
    with monkeypatch.context() as patch:
        patch.setattr("convsmith.training.callbacks.FiniteLoss.on_train_batch_end", stop_at_step_5)
        assert call(*TINY, *folder)[0] == 143
    (run,) = (path.parent for path in Path().rglob("config.yaml"))
    if folder == ["run_dir=run"]:
        assert "already holds a run" in refuse(*TINY, *folder)
        slurm(JOB_ID=8, RESTART_COUNT=1)
        assert "already holds a run" in refuse(*TINY, *folder)
        slurm(RESTART_COUNT=1)
        assert "already holds a run" in refuse(*TINY, *folder, "seed=1")
    slurm(RESTART_COUNT=1)
    assert "resumed at step 5" in succeed(*TINY, *folder)
    assert_same_run(digits_run, run)
    assert "finished already" in succeed(*TINY, *folder)


def test_a_login_nodes_devices_say_nothing_of_a_submitit_job(monkeypatch):
    monkeypatch.setattr("hydra._internal.hydra.Hydra.multirun", lambda *_, **__: None)
    sweep = "-m", *TINY, "trainer.accelerator=gpu", "trainer.devices=64", "recipe.batch_size=128"
    assert "more GPUs" in refuse(*sweep)
    assert "did not finish" in refuse(*sweep, "hydra/launcher=submitit_slurm")  # it was planned, and never ran


@pytest.mark.parametrize(
    ("bound", "sharing"), [([{0, 1}, {2, 3}], 1), ([{0, 1}, {0, 1}], 2), ([{0, 1}, {0, 1}, {2, 3}, {2, 3}], 2)]
)
def test_cores_that_are_bound_to_a_task_are_not_divided_again(monkeypatch, bound, sharing):
    monkeypatch.setattr(ranks, "bound_cores", lambda: bound[0])
    monkeypatch.setattr(ranks.Ranks, "all_gather", lambda _, mine: [(mine[0], theirs) for theirs in bound])
    assert ranks._count_sharing_cores(ranks.Ranks(None, 0, len(bound), len(bound))) == sharing


def test_workers_follow_the_cores_that_slurm_gave_the_task(slurm):
    slurm(CPUS_PER_TASK=1)
    assert cores() == config_of().data.num_workers() == 1


def test_a_port_that_is_taken_is_named(slurm, monkeypatch):
    with socket.create_server(("", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        slurm(STEP_NUM_TASKS=2, PROCID=0)
        assert "MASTER_PORT" in refuse(*TINY)
