"""This process among those that srun or submitit started."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class ClusterTask:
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
