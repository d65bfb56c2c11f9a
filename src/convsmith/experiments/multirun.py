"""-m: Hydra's sweeper chooses the jobs and its launcher places them. Each then runs as an ordinary single command."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from convsmith.config.compose import Job
from convsmith.config.hydra_bridge import hydra_for
from convsmith.config.parts import offer_parts
from convsmith.config.request import GROUPS, Request, key_of, quoted
from convsmith.core.console import warn
from convsmith.core.errors import UserError
from convsmith.experiments.jobs import SweepJob, announce, run_jobs
from convsmith.experiments.planning import Planner
from convsmith.experiments.summary import sweeping
from convsmith.runs.folder import make_folder, require_no_run
from convsmith.runs.notes import NOTE, JobNote, write_note

MOST_JOBS = 10_000


@dataclass(frozen=True)
class _Jobs:
    """Hydra's task function. A launcher may pickle it and call it on another machine."""

    shared: Request
    check: Callable[[Request], Job]
    token: str
    tunes: bool  # whether the sweeper chooses jobs by their errors
    folder: Path
    planned: Sequence[SweepJob] = ()  # by number; a job that is not among them is planned when its turn comes

    def checked(self, chosen: Sequence[str]) -> tuple[Job, JobNote]:
        own = [override for override in chosen if not _is_for_hydra(override) and override not in self.shared.overrides]
        try:
            job = self.check(self.shared.then(*own))
            if self.tunes:
                job = _with_validation(job)
        except UserError as error:
            raise UserError(f"{' '.join(own)}: {error}" if own else str(error)) from error
        row = " ".join(override.removeprefix("++") for override in own if key_of(override) != "seed")
        job = replace(job, first_weights=None)  # thousands of jobs would each keep theirs
        return job, JobNote(row=row, seed=job.config.seed, command=list(job.request.overrides), sweep=self.token)

    def __call__(self, _: DictConfig) -> float:
        hydra = HydraConfig.get()
        folder = Path(self.folder, str(hydra.job.num))
        try:
            if self.planned:
                planned = self.planned[hydra.job.num]
            else:
                job, note = self.checked(hydra.overrides.task)
                planned = Planner(folder.parent).plan(job, folder.name, note)
            run_jobs([planned])
        except UserError as error:  # a sweeper that chooses as it goes has proposed something impossible
            warn(f"Error: {error}")
            if not (folder / NOTE).exists():
                row = " ".join(hydra.overrides.task)
                write_note(folder, JobNote(row=row, seed=0, command=[], sweep=self.token, exit_code=1))
            return math.inf
        return planned.objective()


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


def multirun(request: Request, check: Callable[[Request], Job]) -> None:
    if request.has("resume"):
        raise UserError("To go on with a sweep, repeat its command with run_dir= set to its folder, without resume=.")
    if request.has("run_dir"):
        request = request.without("run_dir").then(f"hydra.sweep.dir={request.value('run_dir')}")
    request = offer_parts(request)
    with hydra_for(request) as hydra:
        parser = OverridesParser.create(hydra.config_loader)
        swept = [text for text in request.overrides if parser.parse_override(text).is_sweep_override()]
        fixed = [text for text in request.overrides if text not in swept]
        shared = Request(tuple(text for text in fixed if not _is_for_hydra(text)), request.config_dirs)
        # Hydra composes each job too, without our recipe and checkpoint rules, so it sees only what it must.
        for_hydra = [text for text in fixed if _is_for_hydra(text) or key_of(text) in GROUPS]
        settings = hydra.compose_config("config", for_hydra, RunMode.MULTIRUN).hydra
        tunes = not settings.sweeper._target_.endswith(".BasicSweeper")
        combinations = []
        if not tunes:
            listed = [f"{key}={values}" for key, values in (settings.sweeper.params or {}).items()]
            combinations = _combinations(parser, [*listed, *swept])
        folder = Path(settings.sweep.dir).expanduser().absolute()

    require_no_run(folder)
    jobs = _Jobs(shared, check, secrets.token_hex(4), tunes, folder)
    if tunes and not any(key_of(override) in GROUPS for override in swept):
        jobs.checked([])
    checked = [jobs.checked(chosen) for chosen in combinations]
    if not request.has("hydra.sweep.dir"):
        jobs = replace(jobs, folder=make_folder(None, "sweep"))
    placed = Request((*for_hydra, *swept))
    placed = placed.then(f"hydra.sweep.dir={quoted(jobs.folder)}", "hydra.sweep.subdir='${hydra.job.num}'")
    with sweeping(jobs.folder, jobs.token), hydra_for(request) as hydra:
        if tunes and any(jobs.folder.glob(f"*/{NOTE}")):
            raise UserError(f"{folder} holds a sweep already, and this sweeper would choose other jobs. Use a new one.")
        planner = Planner(jobs.folder)
        planned = [planner.plan(job, str(number), note) for number, (job, note) in enumerate(checked)]
        announce(planned)
        if settings.launcher._target_.endswith(".BasicLauncher"):  # another would copy every plan to every job
            jobs = replace(jobs, planned=planned)
        hydra.multirun("config", jobs, list(placed.overrides), with_log_configuration=False)


def _combinations(parser: OverridesParser, swept: list[str]) -> list[list[str]]:
    overrides = parser.parse_overrides(swept)
    for override in overrides:
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise UserError(f"{override.input_line} needs a sweeper that samples. Add hydra/sweeper=optuna.")
    sizes = (len(list(islice(o.sweep_iterator(), MOST_JOBS + 1))) for o in overrides if o.is_sweep_override())
    if math.prod(sizes) > MOST_JOBS:
        raise UserError(f"This sweep has more than {MOST_JOBS:,} jobs, which is the limit.")
    return BasicSweeper.split_arguments(overrides, None)[0]
