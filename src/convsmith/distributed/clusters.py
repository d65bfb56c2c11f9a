"""This process under srun, submitit or torchrun: its place among the others, and SLURM's time limit."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.messages import Interrupted, UserError, info, warn
from convsmith.core.signals import TIME_LIMIT_SIGNALS, defer_signals

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
MOST_REQUEUES = 100  # or a job whose limit is too short for one step would never end
_SECONDS_TO_SAVE = 120
_SECONDS_UNTIL_ENDED = 90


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


def restart_count() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


@contextmanager
def requeue_at_time_limit() -> Iterator[None]:
    """In a batch job that may be requeued, the block is stopped shortly before the limit and the job queued again."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    ended = threading.Event()
    is_first = cluster_task().is_first and os.environ.get("RANK", "0") == "0"
    if is_first:  # the other ranks stop with it
        threading.Thread(target=_signal_before_the_limit, args=[ended], daemon=True).start()
    try:
        yield
    except Interrupted as stop:
        if stop.signal_number in TIME_LIMIT_SIGNALS:
            _requeue(is_first)
        raise
    finally:
        ended.set()


def _requeueable_job() -> dict[str, str] | None:
    """This job's fields, if it runs and may be requeued. A container may have no scontrol."""
    with suppress(OSError, subprocess.SubprocessError):
        job = dict(re.findall(r"(\w+)=(\S*)", _scontrol("show", "job")))
        if (job.get("JobState"), job.get("Requeue")) == ("RUNNING", "1") and job.get("BatchFlag", "0") != "0":
            return job if restart_count() < MOST_REQUEUES else None
    return None


def _scontrol(*arguments: str) -> str:
    variables = os.environ
    job = variables["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in variables:  # one task's plain id is also that of the whole array
        job = f"{variables['SLURM_ARRAY_JOB_ID']}_{variables['SLURM_ARRAY_TASK_ID']}"
    environment = {**variables, "SLURM_TIME_FORMAT": "%s"}
    command = ["scontrol", *arguments, job]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout


def _signal_before_the_limit(ended: threading.Event) -> None:
    while (job := _requeueable_job()) and job["TimeLimit"] != "UNLIMITED":  # asked again, as limits get extended
        start, end = int(job["StartTime"]), int(job["EndTime"])
        seconds = end - min(_SECONDS_TO_SAVE, (end - start) / 4) - time.time()
        if ended.wait(max(0, seconds)):
            return
        if seconds <= 0:
            os.kill(os.getpid(), signal.SIGUSR1)
            return


def _requeue(is_first: bool) -> None:
    with defer_signals() as received:
        if not _requeueable_job():
            return
        if is_first:
            info("Requeueing this job, which will go on from here.")
            try:
                _scontrol("requeue")
            except subprocess.SubprocessError as error:
                warn(f"SLURM did not requeue the job: {getattr(error, 'stderr', None) or error}".strip())
                return
        wait_until_ended(received)


def wait_until_ended(received: list[int]) -> None:
    """SLURM ends a requeued job. Leaving first would start the script's next command, or have srun kill the others."""
    deadline = time.monotonic() + _SECONDS_UNTIL_ENDED
    while signal.SIGTERM not in received and time.monotonic() < deadline:
        time.sleep(0.1)
