"""From a request to the task that it names."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from convsmith.config.compose import Job, compose
from convsmith.config.request import Request, quoted
from convsmith.config.root import CONFIG
from convsmith.core.messages import UserError, info, needs_extra
from convsmith.core.schema import Schema, validate
from convsmith.core.turns import TURNS
from convsmith.distributed.clusters import as_launched, require_one_task
from convsmith.runs.folder import folder_before_requeue, mark_for_requeue

# The top-level keys that only some tasks read. Elsewhere they would be ignored without a word.
_READERS = {
    "experiment": ("sweep", "compare", "report"),
    "input": ("predict", "features", "report", "lesion", "evaluate", "runs", "diff"),
    "rerun": ("train",),
}
_ON_RANKS = ("train", "evaluate")
_ON_A_DEVICE = (*_ON_RANKS, "benchmark", "compress", "lesion", "predict", "features")
_NEVER_REPEATED = ("evaluate", "compress", "export", "predict", "features")  # in one folder
WITHOUT_PYTORCH = ("runs", "diff")
RESUMABLE = ("train", "sweep", "compare", "pack")


@dataclass(frozen=True)
class Task:
    module: ModuleType
    job: Job
    options: Schema

    @property
    def name(self) -> str:
        return str(self.job.config.task["name"])

    def check(self, runs_here: bool = True) -> Job:
        """Refuses what can be refused without reading data. The devices are checked only if the job `runs_here`."""
        if hasattr(self.module, "check"):
            self.module.check(self.job, self.options)
        if runs_here and self.name in _ON_A_DEVICE:
            self.job.config.trainer.check_machine()
        logger = self.job.config.logger.name
        if self.name in _ON_RANKS and logger != "local" and find_spec(logger) is None:
            with needs_extra(logger):
                import_module(logger)
        return self.job

    def run(self) -> None:
        if self.name not in (*_ON_RANKS, "check"):
            require_one_task(f"task={self.name}")
        # A requeued script repeats all its commands. Those that have finished must not fail on their own files.
        request, run_dir = self.job.request, self.job.config.run_dir
        runs_once = self.name in _NEVER_REPEATED and run_dir
        if runs_once and (folder := folder_before_requeue(request, run_dir)):
            info(f"{folder} was written before this job was requeued.")
            return
        for_its_jobs = [check_job] if self.name in ("sweep", "compare") else []
        computes_here = self.name in _ON_A_DEVICE and self.name not in _ON_RANKS  # ranks take their own turns
        with TURNS.computing() if computes_here else nullcontext():
            self.module.run(self.check(), self.options, *for_its_jobs)
        if runs_once and run_dir:
            mark_for_requeue(Path(run_dir), request)


def check_job(request: Request, runs_here: bool = True) -> Job:
    """How a sweep checks each of its jobs."""
    return prepare(request).check(runs_here)


def prepare_or_resume(request: Request) -> Task:
    """A training run that SLURM has requeued goes on in its folder."""
    task = prepare(request)
    if task.name == "train" and not task.job.config.resume:
        folder = folder_before_requeue(request, task.job.config.run_dir)
        if folder and (folder / CONFIG).is_file():
            return prepare(request.without("run_dir").then(f"resume={quoted(folder)}"))
    return task


def prepare(request: Request) -> Task:
    """Composes the config, and finds the task's module and its options."""
    job = compose(request)
    config = as_launched(job.config, request)
    settings = dict(config.task)
    name = str(settings.pop("name", None))
    if not name.isidentifier() or find_spec(f"convsmith.tasks.{name}") is None:
        raise UserError(f"There is no task named {name}. --help lists the tasks.")
    for key, readers in _READERS.items():
        if getattr(config, key) is not None and name not in readers:
            raise UserError(f"task={name} does not read {key}=. Add task={' or task='.join(readers)}.")
    module = import_module(f"convsmith.tasks.{name}")
    options = validate(getattr(module, "Options", Schema), settings, "task.")
    return Task(module, replace(job, config=config), options)
