"""This process among those that srun or submitit started."""

import os
import re
from dataclasses import dataclass

from convsmith.core.errors import UserError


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
