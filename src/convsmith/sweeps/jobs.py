"""Running the jobs of a sweep, which ends with a table, summary.csv and an exit code."""

import math
import os
import shlex
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from convsmith.core.files import write_csv
from convsmith.core.messages import Interrupted, UserError, info, show_table, warn
from convsmith.core.processes import cause_of_death, cores, start_process
from convsmith.core.signals import deciding_signal, defer_signals
from convsmith.distributed.clusters import cluster_task
from convsmith.runs.folder import locked, make_folder, require_absent
from convsmith.runs.result import has_finished, read_result
from convsmith.runs.stored import NOTE, JobNote, StoredRun, find_runs, write_note
from convsmith.sweeps.workers import Worker

_OF_THE_RESULT = ("top1_error", "top5_error", "loss", "epochs", "parameters")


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


def run_jobs(jobs: Sequence[SweepJob], environments: Sequence[dict[str, str]] = ({},), warm: bool = True) -> None:
    """Runs as many jobs at a time as there are `environments`. A failure is shown at once, and the others go on."""
    with closing(JobRunner(environments, warm)) as runner:
        for job, code in runner.run(jobs):
            if code:
                show_failure(job, code, runner.logged)


class JobRunner:
    """Keeps its workers from one list of jobs to the next, until it is closed.

    Args:
        environments: One for each job that runs at a time.
        warm: If not, each job starts a new interpreter, which is quicker for a process that runs only one.
        quiet: Whether the terminal hears nothing of the jobs.
    """

    def __init__(self, environments: Sequence[dict[str, str]], warm: bool = True, quiet: bool = False) -> None:
        self.logged = quiet or len(environments) > 1  # their output would interleave
        self._slots = [_Slot(variables, warm, self.logged, quiet) for variables in environments]

    def run(self, jobs: Iterable[SweepJob]) -> Iterator[tuple[SweepJob, int]]:
        """Each job with its exit code, as it ends. The next is taken from `jobs` only once a slot is free."""
        waiting, any_left = iter(jobs), True
        started: set[Any] = set()  # a worker must get a signal once, however many jobs it has had
        with defer_signals(started) as received:
            while any(slot.running for slot in self._slots) or (any_left and not received):
                if any_left and not received and (slot := next((slot for slot in self._slots if slot.is_free), None)):
                    job = next(waiting, None)
                    any_left = job is not None
                    if job and job.arguments is not None:
                        slot.warm_up()
                    if job and not received:
                        started.update(slot.start(job))
                    continue
                time.sleep(0.01)
                for ended, code in (pair for slot in self._slots for pair in slot.collect()):
                    ended.write_note(code)
                    if not received:
                        yield ended, code
        if received:
            raise Interrupted(deciding_signal(received))

    def close(self) -> None:
        for slot in self._slots:
            slot.close()


class _Slot:
    """The place of one job that computes. Beside it, the job before may still be drawing its figures."""

    def __init__(self, environment: dict[str, str], warm: bool, logged: bool, quiet: bool) -> None:
        self.environment = {**environment, "WANDB_RUN_ID": None}  # or every job would log into that one run
        self.warm, self.logged, self.quiet = warm, logged, quiet
        self.running: list[tuple[SweepJob, Worker | subprocess.Popen[bytes]]] = []
        self._workers: list[Worker] = []

    @property
    def is_free(self) -> bool:
        only_drawing = [isinstance(process, Worker) and process.device_is_free for _, process in self.running]
        return only_drawing in ([], [True])

    def _idle_worker(self) -> Worker | None:
        return next((worker for worker in self._workers if worker.is_alive and not worker.is_busy), None)

    def warm_up(self) -> None:
        """The first worker takes seconds."""
        if self.warm and not self._idle_worker():
            try:
                self._workers.append(Worker(self.environment))
            except (OSError, EOFError) as error:
                warn(f"No warm worker can start ({error}), so each job takes some seconds longer.")
                self.warm = False

    def start(self, job: SweepJob) -> list[Any]:
        """Returns the process that runs it, if it needs one."""
        if job.arguments is None:
            info(f"== {job.note.name}: finished already")
            job.write_note(0)
            return []
        if not self.quiet:
            info(f"== {job.note.name}")
        job.write_note(None)
        with (job.folder / "output.log").open("ab") if self.logged else nullcontext() as log:
            if worker := self._idle_worker():
                worker.start(job.arguments, log)
            self.running.append((job, worker or start_process(job.arguments, self.environment, log)))
        return [self.running[-1][1]]

    def collect(self) -> list[tuple[SweepJob, int]]:
        """The jobs that have ended since the last call, with their exit codes."""
        ended = [(job, process, code) for job, process in self.running if (code := process.poll()) is not None]
        for job, process, _ in ended:
            self.running.remove((job, process))
            if pipe := getattr(process, "stdin", None):
                pipe.close()
        for worker in [worker for worker in self._workers if not (worker.is_alive or worker.is_busy)]:
            self._workers.remove(worker)
            worker.close()
        return [(job, code) for job, _, code in ended]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def show_failure(job: SweepJob, code: int, logged: bool) -> None:
    if logged:
        warn("\n".join((job.folder / "output.log").read_text(errors="replace").splitlines()[-8:]))
    warn(f"The job {job.note.name} {cause_of_death(code)}")


@contextmanager
def sweeping(folder: Path, token: str) -> Iterator[None]:
    """Hold the sweep's folder, and sum up the jobs that carry `token` when the block ends."""
    with locked(make_folder(str(folder), "")):
        if not any(folder.glob(f"*/{NOTE}")):  # so it is no sweep's
            require_absent(folder, "summary.csv")
        try:
            yield
        except Interrupted:
            _sum_up(folder, token)
            info(f"To go on, repeat the command with {shlex.quote(f'run_dir={folder}')}")
            raise
        runs = _sum_up(folder, token)
    if failed := [run for run in runs if run.status != "finished"]:
        raise UserError(f"{len(failed)} of {len(runs)} jobs did not finish. Their errors are above.")


def _sum_up(folder: Path, token: str) -> list[StoredRun]:
    everything = [run for run in find_runs(folder) if run.note]
    mine = [run for run in everything if run.note and run.note.sweep == token]
    if mine:
        write_csv(folder / "summary.csv", [_row(run) for run in everything])
        info()
        show_table([_row(run) for run in mine])
        info(f"Wrote {folder / 'summary.csv'}")
    return mine


def _row(run: StoredRun) -> dict[str, Any]:
    assert run.note is not None
    validation = {"val_top1_error": run.result.validation["top1_error"]} if run.result and run.result.validation else {}
    figures = {key: getattr(run.result, key, None) for key in _OF_THE_RESULT}
    figures |= run.result.metrics if run.result else {}
    return {"folder": run.folder.name, "job": run.note.name, "status": run.status, **figures, **validation}
