"""Starting a job's ranks: on one machine, as the tasks of srun or submitit, or not at all under torchrun."""

import socket
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

import torch.distributed as dist

from convsmith.config.compose import Job
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.config.trainer import TrainerConfig
from convsmith.core.messages import EchoedError, Interrupted, UserError, first_line
from convsmith.core.processes import cause_of_death, start_process
from convsmith.core.signals import STOP_EXIT_CODES, deciding_signal, defer_signals
from convsmith.distributed.clusters import ClusterTask, cluster_task, launched_as_rank
from convsmith.distributed.ranks import Ranks, join_ranks

T = TypeVar("T")

_GRACE_SECONDS = 30  # for the other ranks to record a failure. On a GPU they may hang in a collective.


def needs_launch(trainer: TrainerConfig) -> bool:
    """Whether the job has several ranks, and this process is not one of them."""
    return not launched_as_rank() and (trainer.world_size > 1 or cluster_task().count > 1)


def on_ranks(job: Job, work: Callable[[Job, Ranks], T]) -> T | None:
    """Do `work` on every rank. A process that only starts and watches the ranks gets None."""
    trainer = job.config.trainer
    if needs_launch(trainer):
        _supervise(job.request, trainer.ranks_per_node, trainer.num_nodes)
        return None
    with join_ranks(trainer) as ranks:
        _require_one_method(job.config, ranks)
        return work(job, ranks)


def _require_one_method(config: Config, ranks: Ranks) -> None:
    """Tasks that were meant as separate runs must not be averaged into one."""
    for other in ranks.all_gather(config):
        for key in config.differences(other):
            raise ranks.shared_error(f"The ranks of one run differ in {key}. Give each run an srun of its own.")


def _supervise(request: Request, per_node: int, nodes: int) -> None:
    task, world_size = cluster_task(), per_node * nodes
    if task.count == 1 < nodes:
        raise UserError(f"trainer.num_nodes={nodes} needs a process on each node. Start it with torchrun or srun.")
    store = _open_store(task)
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
    with defer_signals(processes) as received:
        for rank in mine:
            place = {"RANK": rank, "LOCAL_RANK": rank % per_node, "GROUP_RANK": rank // per_node}
            environment = {name: str(value) for name, value in (shared | place).items()}
            processes.append(start_process(request.arguments(), environment))
        codes = _wait(processes)
    if received and any(codes):
        raise Interrupted(deciding_signal(received))
    for code in codes:
        if code in STOP_EXIT_CODES:
            raise Interrupted(code - 128)
    for rank, code in zip(mine, codes, strict=True):
        if code and code < 0:
            raise UserError(f"Rank {rank} {cause_of_death(code)}")
    if any(codes):
        raise EchoedError("A rank has failed. Its error is above.")


def _open_store(task: ClusterTask) -> dist.TCPStore | None:
    """Every task looks the address up, since the ranks would keep trying a wrong one for half an hour."""
    try:
        socket.getaddrinfo(task.address, task.port)
        return dist.TCPStore(task.address, task.port, is_master=True, wait_for_workers=False) if task.is_first else None
    except (OSError, dist.DistError) as error:
        raise UserError(
            f"Ranks cannot meet at {task.address}:{task.port} ({first_line(error)}): set MASTER_ADDR or MASTER_PORT."
        ) from error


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
