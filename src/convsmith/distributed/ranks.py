"""The processes of one job, and how they agree."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist

from convsmith.config.trainer import TrainerConfig
from convsmith.core.devices import limit_threads
from convsmith.core.machine import bound_cores, cores
from convsmith.core.messages import EchoedError, UserError
from convsmith.distributed.clusters import RANK_VARIABLES, launched_as_rank

T = TypeVar("T")

# Rank 0 may index and check a large data set on a slow disk while the others wait.
_PATIENCE = timedelta(hours=2)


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
