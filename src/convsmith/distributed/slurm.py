"""A SLURM job's time limit: stopping in time to save, and going back into the queue."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from convsmith.core.console import info, warn
from convsmith.core.errors import Interrupted
from convsmith.core.signals import TIME_LIMIT_SIGNALS, defer_signals
from convsmith.distributed.clusters import cluster_task

MOST_REQUEUES = 100  # or a job whose limit is too short for one step would never end
_SECONDS_TO_SAVE = 120
_SECONDS_UNTIL_ENDED = 90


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
