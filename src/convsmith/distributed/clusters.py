"""This process among those that srun, submitit or torchrun started."""

import os
import re
from dataclasses import dataclass

from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.errors import UserError

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


@dataclass(frozen=True)
class ClusterTask:
    number: int = 0  # counted node by node, however srun deals its tasks out
    count: int = 1
    nodes: int = 1
    address: str = "127.0.0.1"  # of the first task
    port: int = 0

    @property
    def is_first(self) -> bool:
        return self.number == 0

    @property
    def per_node(self) -> int:
        return self.count // self.nodes


def cluster_task() -> ClusterTask:
    variables = os.environ
    if (count := int(variables.get("SUBMITIT_LOCAL_NTASKS", 1))) > 1:
        port = _port(int(variables["SUBMITIT_LOCAL_JOB_ID"]))
        return ClusterTask(int(variables["SUBMITIT_LOCAL_GLOBALID"]), count, port=port)
    # srun sets the step's variables, and sbatch alone does not. Under `srun --pty`, one task alone has the shell.
    count = int(variables.get("SLURM_STEP_NUM_TASKS", 1))
    if count == 1 or "SLURM_PTY_PORT" in variables:
        return ClusterTask()
    layout = variables.get("SLURM_STEP_TASKS_PER_NODE") or variables.get("SLURM_NTASKS_PER_NODE") or str(count)
    if "," in layout:
        raise UserError(f"srun has spread its tasks unevenly over the nodes ({layout}): set --ntasks-per-node.")
    per_node = min(count, int(layout.partition("(")[0]))
    number = int(variables["SLURM_PROCID"])
    if "SLURM_NODEID" in variables:
        number = int(variables["SLURM_NODEID"]) * per_node + int(variables["SLURM_LOCALID"])
    address = first_host(variables.get("SLURM_STEP_NODELIST", "")) if per_node < count else ClusterTask.address
    port = _port(int(variables["SLURM_JOB_ID"]) * 101 + int(variables.get("SLURM_STEP_ID", 0)))
    port = int(variables.get("MASTER_PORT", port))
    return ClusterTask(number, count, count // per_node, variables.get("MASTER_ADDR", address), port)


def first_host(nodes: str) -> str:
    """gpu07 for SLURM's gpu[07-09,12],other."""
    return re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]


def _port(job: int) -> int:
    """One that all of a job's tasks can work out, and that the jobs beside it are unlikely to have."""
    return 15000 + job % 10000


def launched_as_rank() -> bool:
    """Whether torchrun, or this program's own launcher, started this process."""
    return all(name in os.environ for name in RANK_VARIABLES)


def as_launched(config: Config, request: Request) -> Config:
    """Under torchrun or srun, their layout is the trainer's."""
    if not launched_as_rank():
        return _as_srun_has_it(config, request)
    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    layout = {"devices": per_node, "num_nodes": int(os.environ["WORLD_SIZE"]) // per_node}
    for key, value in layout.items():
        if request.has(f"trainer.{key}") and getattr(config.trainer, key) not in (value, "auto"):
            raise UserError(f"trainer.{key} contradicts torchrun, which makes it {value}. Leave it out.")
    return config.changed(trainer=layout)


def _as_srun_has_it(config: Config, request: Request) -> Config:
    task, trainer = cluster_task(), config.trainer
    if task.count == 1:
        return config
    if request.has("trainer.num_nodes") and trainer.num_nodes != task.nodes:
        raise UserError(f"trainer.num_nodes={trainer.num_nodes} contradicts srun's {task.nodes}, so leave it out.")
    devices = trainer.ranks_per_node
    if devices % task.per_node:
        if request.has("trainer.devices") and trainer.devices != "auto":
            raise UserError(
                f"{task.per_node} tasks on a node cannot share trainer.devices={devices}: "
                "start one task for each node, or one for each device."
            )
        devices = task.per_node
    return config.changed(trainer={"num_nodes": task.nodes, "devices": devices})


def require_one_task(what: str) -> None:
    if (count := cluster_task().count) > 1:
        raise UserError(f"{what} is one process, and {count} tasks would repeat it: start it with srun --ntasks=1.")
