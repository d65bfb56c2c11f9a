"""The processes of one job: starting them, unless torchrun has, and how they agree."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist

from convsmith.config.compose import Job
from convsmith.config.root import Config
from convsmith.config.sections import TrainerConfig
from convsmith.core.crowding import yielding_when_busy
from convsmith.core.devices import limit_threads, synchronize
from convsmith.core.messages import EchoedError, Interrupted, UserError, first_line
from convsmith.core.processes import bound_cores, cause_of_death, cores, start_process
from convsmith.core.signals import STOP_EXIT_CODES, deciding_signal, defer_signals
from convsmith.core.turns import TURNS
from convsmith.distributed.clusters import RANK_VARIABLES, ClusterTask, cluster_task, launched_as_rank

T = TypeVar("T")

# Rank 0 may index and check a large data set on a slow disk while the others wait.
_PATIENCE = timedelta(hours=2)
_GRACE_SECONDS = 30  # for the other ranks to record a failure. On a GPU they may hang in a collective.


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    per_node: int = 1
    host_group: dist.ProcessGroup | None = None  # gloo, so that agreeing never waits for a GPU
    sharing_cores: int = 1  # the ranks that run on this one's cores, itself included

    @property
    def main(self) -> bool:
        return self.rank == 0

    @property
    def cores(self) -> int:
        return max(1, cores() // self.sharing_cores)

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0 alone. Every rank gets its result, or fails with it."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.main:
            try:
                outcome[0] = work()
            except UserError as error:
                outcome[1] = str(error)
        dist.broadcast_object_list(outcome, 0, self.host_group)
        if outcome[1] is not None:
            raise self.shared_error(outcome[1])
        result: T = outcome[0]
        return result

    def pause(self) -> None:
        """Every rank calls this, and they all wait while another job is timed. Rank 0 stands for them."""
        synchronize(self.device)
        self.all_reduce_max(0)  # so that all have stopped computing
        self.on_main(TURNS.pause)

    def pause_if_single(self) -> None:
        """Pauses if another job asks for it. This is for loops in which several ranks would not meet."""
        if self.world_size == 1 and TURNS.is_pause_wanted():
            self.pause()

    def shared_error(self, message: str) -> UserError:
        """An error that every rank raises and only rank 0 reports."""
        return UserError(message) if self.main else EchoedError(message)

    def all_reduce_max(self, value: int) -> int:
        if self.world_size == 1:
            return int(value)
        shared = torch.tensor(int(value))
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.host_group)
        return int(shared)

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, self.host_group)
        return values


class LateNews:
    """The largest of the ranks' numbers, one call late. They travel while a step is computed, so nobody waits."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._shared = torch.zeros(0, dtype=torch.int64)
        self._sending: dist.Work | None = None

    def exchange(self, *mine: int, unknown: int = 0) -> list[int]:
        """Every rank calls this. The first answer is `unknown`. A single rank gets its own numbers at once."""
        if self.ranks.world_size == 1:
            return list(map(int, mine))
        earlier = [unknown] * len(mine)
        if self._sending:
            self._sending.wait()
            earlier = self._shared.tolist()
        self._shared = torch.tensor(mine, dtype=torch.int64)
        self._sending = dist.all_reduce(self._shared, dist.ReduceOp.MAX, self.ranks.host_group, async_op=True)
        return earlier


@contextmanager
def join_ranks(trainer: TrainerConfig) -> Iterator[Ranks]:
    if not launched_as_rank() or os.environ["WORLD_SIZE"] == "1":
        yield Ranks(trainer.device())
        return
    rank, local_rank, world_size, per_node = (int(os.environ[name]) for name in RANK_VARIABLES)
    device = trainer.device(local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    store = dist.PrefixStore("convsmith", next(dist.rendezvous("env://", timeout=dist.default_pg_timeout))[0])
    if world_size > per_node:
        choose_gloo_interface(store, is_last=rank == world_size - 1)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=world_size)
    host_group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    assert isinstance(host_group, dist.ProcessGroup)
    ranks = Ranks(device, rank, world_size, per_node, host_group)
    ranks = replace(ranks, sharing_cores=_count_sharing_cores(ranks))
    limit_threads(ranks.cores)
    try:
        with yielding_when_busy():  # anew, since a rank has fewer threads than the command began with
            yield ranks
    except RuntimeError as error:
        if "gloo" not in str(error):
            raise
        raise ranks.shared_error("Another rank has stopped. Its error is above, or in the log of its node.") from error
    dist.barrier(ranks.host_group)
    dist.destroy_process_group()


def _count_sharing_cores(ranks: Ranks) -> int:
    """srun or taskset may have given each task cores of its own, and those are not divided again."""
    task = os.environ.get("SLURM_PROCID") if "SLURM_CPUS_PER_TASK" in os.environ else None
    owner, mine = (ranks.rank // ranks.per_node, task), bound_cores()
    return sum(other == owner and bool(theirs & mine) for other, theirs in ranks.all_gather((owner, mine)))


def choose_gloo_interface(store: dist.Store, is_last: bool) -> None:
    """Gloo offers the address of this node's name, which Debian and Ubuntu make a loopback one."""
    if is_last:  # the master's own name may mean loopback to the master, but not to another node
        store.set("master", _route_to(os.environ["MASTER_ADDR"])[1])
    if "GLOO_SOCKET_IFNAME" in os.environ or _name_is_reachable():
        return
    mine, _ = _route_to(store.get("master").decode())
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == mine for address in addresses):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
            return
    raise UserError(f"No network interface has this node's address {mine}. Name one in GLOO_SOCKET_IFNAME.")


def _name_is_reachable() -> bool:
    with suppress(OSError):
        return not socket.gethostbyname(socket.gethostname()).startswith("127.")
    return False


def _route_to(host: str) -> tuple[str, str]:
    """This node's address and the host's. Connecting a datagram socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(host, os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0], probe.getpeername()[0]


def needs_launch(trainer: TrainerConfig) -> bool:
    """Whether the job has several ranks, and this process is not one of them."""
    return not launched_as_rank() and (trainer.world_size > 1 or cluster_task().count > 1)


def on_ranks(job: Job, work: Callable[[Job, Ranks], T]) -> T | None:
    """Do `work` on every rank. A process that only starts and watches the ranks gets None."""
    trainer = job.config.trainer
    if needs_launch(trainer):
        _supervise(job, trainer.ranks_per_node, trainer.num_nodes)
        return None
    with join_ranks(trainer) as ranks, TURNS.computing() if ranks.main else nullcontext():
        _require_one_method(job.config, ranks)
        return work(job, ranks)


def _require_one_method(config: Config, ranks: Ranks) -> None:
    """Tasks that were meant as separate runs must not be averaged into one."""
    for other in ranks.all_gather(config):
        for key in config.differences(other):
            raise ranks.shared_error(f"The ranks of one run differ in {key}. Give each run an srun of its own.")


def _supervise(job: Job, per_node: int, nodes: int) -> None:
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
    if job.config.needs_plugins:  # DDP then looks for unused parameters, and its C++ would warn of finding none
        shared["TORCH_CPP_LOG_LEVEL"] = os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR")
    mine = range(task.number * world_size // task.count, (task.number + 1) * world_size // task.count)
    processes: list[subprocess.Popen[bytes]] = []
    with defer_signals(processes) as received:
        for rank in mine:
            place = {"RANK": rank, "LOCAL_RANK": rank % per_node, "GROUP_RANK": rank // per_node}
            environment = {name: str(value) for name, value in (shared | place).items()}
            processes.append(start_process(job.request.arguments(), environment))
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
