"""-m: Hydra's sweeper chooses the jobs and its launcher places them. Each then runs as an ordinary single command."""

import math
import os
import secrets
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from convsmith.config.compose import Job
from convsmith.config.hydra_bridge import hydra_for, offer_parts
from convsmith.config.request import GROUPS, Request, key_of, quoted
from convsmith.core.files import write_file
from convsmith.core.messages import Interrupted, UserError, first_line, warn
from convsmith.core.signals import TIME_LIMIT_SIGNALS, defer_signals
from convsmith.distributed.clusters import MOST_REQUEUES, require_one_task, wait_until_ended
from convsmith.runs.folder import folder_before_requeue, make_folder, mark_for_requeue, require_no_run
from convsmith.runs.stored import NOTE, JobNote, write_note
from convsmith.sweeps.jobs import SweepJob, announce, run_jobs, sweeping
from convsmith.sweeps.planning import Check, Planner

MOST_JOBS = 10_000


@dataclass(frozen=True)
class _Jobs:
    """Hydra's task function. A launcher may pickle it and call it on another machine."""

    shared: Request
    check: Check
    token: str
    tunes: bool  # whether the sweeper chooses jobs by their errors
    runs_here: bool
    in_this_process: bool  # whether the launcher calls it here, for one job after another
    folder: Path
    names: Sequence[str] = ()  # of the folders, by Hydra's job number
    planned: Sequence[SweepJob] = ()  # likewise; without them, a job is planned when its turn comes

    def checked(self, chosen: Sequence[str]) -> tuple[Job, JobNote]:
        own = [override for override in chosen if not _is_for_hydra(override) and override not in self.shared.overrides]
        try:
            job = self.check(self.shared.then(*own), self.runs_here)
            if self.tunes:
                job = _with_validation(job)
        except UserError as error:
            raise UserError(f"{' '.join(own)}: {error}" if own else str(error)) from error
        row = " ".join(override.removeprefix("++") for override in own if key_of(override) != "seed")
        job = replace(job, first_weights=None)  # thousands of jobs would each keep theirs
        return job, JobNote(row=row, seed=job.config.seed, command=list(job.request.overrides), sweep=self.token)

    def __call__(self, _: DictConfig) -> float:
        hydra = HydraConfig.get()
        folder = self.folder / (self.names[hydra.job.num] if self.names else str(hydra.job.num))
        try:
            if self.planned:
                planned = self.planned[hydra.job.num]
            else:
                job, note = self.checked(hydra.overrides.task)
                planned = Planner(folder.parent).plan(job, folder.name, note)
            run_jobs([planned], warm=self.in_this_process)
        except Interrupted as stop:
            if "SUBMITIT_EXECUTOR" in os.environ:
                _hand_back_to_submitit(stop)
            raise
        except UserError as error:  # a sweeper that chooses as it goes has proposed something impossible
            warn(f"Error: {error}")
            if not (folder / NOTE).exists():
                row = " ".join(hydra.overrides.task)
                write_note(folder, JobNote(row=row, seed=0, command=[], sweep=self.token, exit_code=1))
            return math.inf
        return planned.objective()


def _hand_back_to_submitit(stop: Interrupted) -> None:
    """The run has been saved. Exiting leaves submitit no result, so that it waits for the requeued job's."""
    if stop.signal_number in TIME_LIMIT_SIGNALS:
        signal.raise_signal(signal.SIGUSR2)  # in the first task, submitit's own handler requeues and exits
        with defer_signals() as received:
            wait_until_ended(received)
    raise SystemExit(stop.exit_code)


def _with_validation(job: Job) -> Job:
    if job.config.task["name"] != "train":
        raise UserError("This sweeper minimises the validation error, which only task=train has. Use a plain -m.")
    if job.config.data.val_fraction:
        return job
    if job.request.has("data.val_fraction"):
        raise UserError("This sweeper minimises the validation error, and data.val_fraction=0 leaves it none.")
    request = job.request.then("data.val_fraction=auto")
    return replace(job, request=request, config=job.config.changed(data={"val_fraction": "auto"}))


def _is_for_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def multirun(request: Request, check: Check) -> None:
    """Checks every job, finds each its folder, and has Hydra launch those that are not finished."""
    if request.has("resume"):
        raise UserError("To go on with a sweep, repeat its command with run_dir= set to its folder, without resume=.")
    if request.value("task") == "compare":
        raise UserError("task=compare reads lists such as conv=standard,steerable itself. Leave -m out.")
    require_one_task("-m")
    typed = request
    if request.has("run_dir"):
        request = request.without("run_dir").then(f"hydra.sweep.dir={request.value('run_dir')}")
    if request.value("hydra/launcher") == "submitit_slurm" and not request.has("hydra.launcher.max_num_timeout"):
        request = request.then(f"hydra.launcher.max_num_timeout={MOST_REQUEUES}")
    request = offer_parts(request)
    with hydra_for(request) as hydra:
        parser = OverridesParser.create(hydra.config_loader)
        swept = [text for text in request.overrides if parser.parse_override(text).is_sweep_override()]
        fixed = [text for text in request.overrides if text not in swept]
        shared = Request(tuple(text for text in fixed if not _is_for_hydra(text)), request.config_dirs)
        # Hydra composes each job too, without our recipe and checkpoint rules, so it sees only what it must.
        for_hydra = [text for text in fixed if _is_for_hydra(text) or key_of(text) in GROUPS]
        composed = hydra.compose_config("config", for_hydra, RunMode.MULTIRUN)
        settings = composed.hydra
        tunes = not settings.sweeper._target_.endswith(".BasicSweeper")
        combinations = []
        if not tunes:
            listed = [f"{key}={values}" for key, values in (settings.sweeper.params or {}).items()]
            combinations = combinations_of(parser, [*listed, *swept])
        folder = Path(settings.sweep.dir).expanduser().absolute()

    earlier = folder_before_requeue(typed, folder)
    require_no_run(folder)
    runs_here = settings.launcher._target_.endswith((".BasicLauncher", ".LocalLauncher"))
    in_this_process = settings.launcher._target_.endswith(".BasicLauncher")
    jobs = _Jobs(shared, check, secrets.token_hex(4), tunes, runs_here, in_this_process, earlier or folder)
    if tunes and not any(key_of(override) in GROUPS for override in swept):
        jobs.checked([])  # the fixed overrides, at least, are refused before the first trial
    checked = [jobs.checked(chosen) for chosen in combinations]
    if not (earlier or request.has("hydra.sweep.dir")):
        jobs = replace(jobs, folder=make_folder(None, "sweep"))
    placed = Request((*for_hydra, *swept))
    placed = placed.then(f"hydra.sweep.dir={quoted(jobs.folder)}", "hydra.sweep.subdir=.")
    with sweeping(jobs.folder, jobs.token), hydra_for(request) as hydra:
        if tunes and any(jobs.folder.glob(f"*/{NOTE}")):
            raise UserError(f"{folder} holds a sweep already, and this sweeper would choose other jobs. Use a new one.")
        mark_for_requeue(jobs.folder, typed)
        planner = Planner(jobs.folder)
        swept_keys = {key for _, note in checked for key in note.swept_keys()}
        names = planner.number([job for job, _ in checked], swept_keys)
        planned = [planner.plan(job, name, note) for name, (job, note) in zip(names, checked, strict=True)]
        jobs = replace(jobs, names=names)
        announce(planned)
        if in_this_process and not (tunes or settings.callbacks or settings.job.env_set):
            # Hydra would only compose each job once more, and wait for one's figures before it began the next.
            write_file(jobs.folder / "multirun.yaml", OmegaConf.to_yaml(composed))
            run_jobs(planned)
            return
        if in_this_process:  # another launcher would copy every plan to every job
            jobs = replace(jobs, planned=planned)
        try:
            hydra.multirun("config", jobs, list(placed.overrides), with_log_configuration=False)
        except RuntimeError as error:
            if not type(error).__module__.startswith("submitit"):  # as for a job that was cancelled
                raise
            raise UserError(f"{first_line(error)} Its log is in {jobs.folder / '.submitit'}.") from error


def combinations_of(parser: OverridesParser, swept: list[str]) -> list[list[str]]:
    overrides = parser.parse_overrides(swept)
    for override in overrides:
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise UserError(f"{override.input_line} needs a sweeper that samples. Add hydra/sweeper=optuna.")
    sizes = (len(list(islice(o.sweep_iterator(), MOST_JOBS + 1))) for o in overrides if o.is_sweep_override())
    if math.prod(sizes) > MOST_JOBS:
        raise UserError(f"This sweep has more than {MOST_JOBS:,} jobs, which is the limit.")
    return BasicSweeper.split_arguments(overrides, None)[0]
