"""Running the jobs of a sweep."""

import math
import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from convsmith.core.console import info, warn
from convsmith.core.errors import Interrupted
from convsmith.core.machine import cores
from convsmith.core.processes import cause_of_death, start_process
from convsmith.core.signals import deciding_signal, defer_signals
from convsmith.distributed.clusters import cluster_task
from convsmith.runs.notes import JobNote, write_note
from convsmith.runs.result import has_finished, read_result


@dataclass(frozen=True)
class SweepJob:
    folder: Path
    note: JobNote
    arguments: list[str] | None  # the command that starts or resumes it; None if it has finished

    def write_note(self, exit_code: int | None) -> None:
        if cluster_task().is_first:
            write_note(self.folder, self.note.model_copy(update={"exit_code": exit_code}))

    def objective(self) -> float:
        """What a sweeper minimises: the validation error. Test images choose nothing."""
        validation = read_result(self.folder).validation if has_finished(self.folder) else None
        return float(validation["top1_error"]) if validation else math.inf


def announce(jobs: Sequence[SweepJob]) -> None:
    """Mark the jobs as planned, so that a report can tell what is missing."""
    for job in jobs:
        job.write_note(None if job.arguments else 0)


def slots(count: int | str, devices: int, gpus: int) -> list[dict[str, str]]:
    """The environment of each job that runs at one time. `gpus` is 0 where the jobs run on the CPU."""
    room = max(1, (gpus or cores()) // devices)
    count = room if isinstance(count, str) else count
    if count == 1:
        return [{}]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    limits = {
        "OMP_NUM_THREADS": str(max(1, cores() // (count * devices))),
        "LOKY_MAX_CPU_COUNT": str(max(1, cores() // count)),  # which `cores` obeys, and so the loaders do
    }
    if not gpus:
        return [limits] * count
    in_turn = cycle(visible)
    return [limits | {"CUDA_VISIBLE_DEVICES": ",".join(islice(in_turn, devices))} for _ in range(count)]


def run_jobs(jobs: Sequence[SweepJob], environments: Sequence[dict[str, str]] = ({},)) -> None:
    """Each job gets a process of its own. A failure is shown at once, and the others go on."""
    waiting = list(jobs)
    running: dict[int, tuple[SweepJob, subprocess.Popen[bytes]]] = {}
    processes: list[subprocess.Popen[bytes]] = []
    logged = len(environments) > 1  # their output would interleave
    with defer_signals(processes) as received:
        while running or (waiting and not received):
            free = [slot for slot in range(len(environments)) if slot not in running]
            if free and waiting and not received:
                job = waiting.pop(0)
                if process := _start(job, environments[free[0]], logged):
                    running[free[0]] = job, process
                    processes.append(process)
                continue
            time.sleep(0.05)
            for slot, (job, process) in list(running.items()):
                if (code := process.poll()) is not None:
                    del running[slot]
                    assert process.stdin is not None
                    process.stdin.close()
                    job.write_note(code)
                    if code and not received:
                        _show_failure(job, code, logged)
    if received:
        raise Interrupted(deciding_signal(received))


def _start(job: SweepJob, environment: dict[str, str], logged: bool) -> "subprocess.Popen[bytes] | None":
    if job.arguments is None:
        info(f"== {job.note.name}: finished already")
        job.write_note(0)
        return None
    info(f"== {job.note.name}")
    job.write_note(None)
    variables = {**environment, "WANDB_RUN_ID": None}  # or every job would log into that one run
    if not logged:
        return start_process(job.arguments, variables)
    with (job.folder / "output.log").open("ab") as log:
        return start_process(job.arguments, variables, log)


def _show_failure(job: SweepJob, code: int, logged: bool) -> None:
    if logged:
        warn("\n".join((job.folder / "output.log").read_text(errors="replace").splitlines()[-8:]))
    warn(f"The job {job.note.name} {cause_of_death(code)}")
