"""Starting a job's ranks: on one machine, as the tasks of srun or submitit, or not at all under torchrun."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch.distributed as dist

from convsmith.config.compose import Job
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.errors import Interrupted, ReportedError, UserError
from convsmith.core.processes import cause_of_death, note_signals, start
from convsmith.distributed.ranks import Ranks, join_ranks, launched_as_rank

_GRACE_SECONDS = 30  # for the other ranks to record a failure. On a GPU they may hang in a collective.
_STOPPED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def as_launched(config: Config, request: Request) -> Config:
    """Under torchrun, its layout is the trainer's."""
    if not launched_as_rank():
        return config
    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    layout = {"devices": per_node, "num_nodes": int(os.environ["WORLD_SIZE"]) // per_node}
    for key, value in layout.items():
        if request.has(f"trainer.{key}") and getattr(config.trainer, key) not in (value, "auto"):
            raise UserError(f"trainer.{key} contradicts torchrun, which makes it {value}. Leave it out.")
    return config.changed(trainer=layout)


def on_ranks(job: Job, work: Callable[[Config, Ranks], None]) -> None:
    """Do `work` on every rank. Where there are several and this process is not one, it starts and watches them."""
    trainer = job.config.trainer
    if launched_as_rank() or trainer.ranks_per_node * trainer.num_nodes == cluster_task().count == 1:
        with join_ranks(trainer) as ranks:
            work(job.config, ranks)
    else:
        _supervise(job.request, trainer.ranks_per_node, trainer.num_nodes)


@dataclass(frozen=True)
class ClusterTask:
    """This process among those that a cluster's launcher started for the job."""

    number: int = 0
    count: int = 1
    address: str = "127.0.0.1"
    port: int = 0


def cluster_task() -> ClusterTask:
    variables = os.environ
    if (count := int(variables.get("SUBMITIT_LOCAL_NTASKS", 1))) > 1:
        port = 15000 + int(variables["SUBMITIT_LOCAL_JOB_ID"]) % 10000
        return ClusterTask(int(variables["SUBMITIT_LOCAL_GLOBALID"]), count, port=port)
    if (count := int(variables.get("SLURM_STEP_NUM_TASKS", 1))) > 1:  # set by srun, and not by sbatch alone
        from lightning.fabric.plugins.environments import SLURMEnvironment

        slurm = SLURMEnvironment(auto_requeue=False)
        return ClusterTask(slurm.global_rank(), count, slurm.main_address, slurm.main_port)
    return ClusterTask()


def _supervise(request: Request, per_node: int, nodes: int) -> None:
    task, world_size = cluster_task(), per_node * nodes
    if task.count == 1 < nodes:
        raise UserError(f"trainer.num_nodes={nodes} needs a process on each node. Start it with torchrun or srun.")
    if world_size % task.count or task.count % nodes:
        raise UserError(
            f"{task.count} tasks cannot share {nodes} nodes of trainer.devices={per_node}. "
            "Start one task for each node, or one for each device."
        )
    store = dist.TCPStore(task.address, task.port, is_master=True, wait_for_workers=False) if not task.number else None
    shared = {
        "MASTER_ADDR": task.address,
        "MASTER_PORT": store.port if store else task.port,
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": per_node,
    }
    mine = range(task.number * world_size // task.count, (task.number + 1) * world_size // task.count)
    processes: list[subprocess.Popen[bytes]] = []
    with note_signals(processes) as received:
        for rank in mine:
            place = {"RANK": rank, "LOCAL_RANK": rank % per_node, "GROUP_RANK": rank // per_node}
            processes.append(start(request.arguments(), {k: str(v) for k, v in (shared | place).items()}))
        codes = _wait(processes)
    if stopped := [code - 128 for code in codes if code in _STOPPED] or (received if any(codes) else []):
        raise Interrupted(stopped[0])
    for rank, code in zip(mine, codes, strict=True):
        if code and code < 0:
            raise UserError(f"Rank {rank} {cause_of_death(code)}")
    if any(codes):
        raise ReportedError(1)


def _wait(processes: list["subprocess.Popen[bytes]"]) -> list[int | None]:
    """Each process's exit code, or None where it had to be killed because another had failed."""
    deadline = float("inf")
    while None in (codes := [process.poll() for process in processes]) and time.monotonic() < deadline:
        if any(codes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.05)
    for process in processes:
        process.kill()
        process.wait()
    return codes
