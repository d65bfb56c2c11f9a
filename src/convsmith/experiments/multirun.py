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
from convsmith.config.request import GROUPS, Request, key_of, quoted
from convsmith.core.console import warn
from convsmith.core.errors import UserError
from convsmith.experiments.jobs import SweepJob, announce, run_jobs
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
    planned: Sequence[SweepJob] = ()  # by number; a job that is not among them is planned when its turn comes

    def plan(self, chosen: Sequence[str], folder: Path) -> SweepJob:
        own = [override for override in chosen if not _is_for_hydra(override) and override not in self.shared.overrides]
        try:
            job = self.check(self.shared.then(*own))
        except UserError as error:
            raise UserError(f"{' '.join(own)}: {error}" if own else str(error)) from error
        row = " ".join(override for override in own if key_of(override) != "seed")
        note = JobNote(row=row, seed=job.config.seed, command=list(job.request.overrides), sweep=self.token)
        return SweepJob(job.request, job.config, folder, note)

    def __call__(self, _: DictConfig) -> float:
        hydra = HydraConfig.get()
        folder = Path(hydra.runtime.output_dir)
        try:
            job = self.planned[hydra.job.num] if self.planned else self.plan(hydra.overrides.task, folder)
            run_jobs([job])
        except UserError as error:  # a sweeper that chooses as it goes has proposed something impossible
            warn(f"Error: {error}")
            if not any(folder.iterdir()):
                row = " ".join(hydra.overrides.task)
                write_note(folder, JobNote(row=row, seed=0, command=[], sweep=self.token, exit_code=1))
            return math.inf
        return job.objective()


def _is_for_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def multirun(request: Request, check: Callable[[Request], Job]) -> None:
    if request.has("resume"):
        raise UserError("To go on with a sweep, repeat its command with run_dir= set to its folder, without resume=.")
    if request.has("run_dir"):
        request = request.without("run_dir").then(f"hydra.sweep.dir={request.value('run_dir')}")
    with hydra_for(request) as hydra:
        parser = OverridesParser.create(hydra.config_loader)
        swept = [o for o in request.overrides if parser.parse_override(o).is_sweep_override()]
        # Hydra composes each job too, without our recipe and checkpoint rules, so it sees only what it must.
        seen = [o for o in request.overrides if o in swept or _is_for_hydra(o) or key_of(o) in GROUPS]
        shared = Request(
            tuple(o for o in request.overrides if not (o in swept or _is_for_hydra(o))), request.config_dirs
        )
        settings = hydra.compose_config("config", [o for o in seen if o not in swept], RunMode.MULTIRUN).hydra
        combinations = None
        if settings.sweeper._target_.endswith(".BasicSweeper"):
            listed = [f"{key}={values}" for key, values in (settings.sweeper.params or {}).items()]
            combinations = _combinations(parser, [*listed, *swept])
        folder = Path(settings.sweep.dir).expanduser().absolute()

    require_no_run(folder)
    jobs = _Jobs(shared, check, secrets.token_hex(4))
    if combinations is None and not any(key_of(override) in GROUPS for override in swept):
        check(shared)
    planned = [jobs.plan(chosen, folder / str(number)) for number, chosen in enumerate(combinations or ())]
    if not request.has("hydra.sweep.dir"):
        folder = make_folder(None, "sweep")
        planned = [replace(job, folder=folder / job.folder.name) for job in planned]
    if settings.launcher._target_.endswith(".BasicLauncher"):  # another launcher would copy every plan to every job
        jobs = replace(jobs, planned=planned)
    placed = Request(tuple(seen)).then(f"hydra.sweep.dir={quoted(folder)}", "hydra.sweep.subdir='${hydra.job.num}'")
    with sweeping(folder, jobs.token), hydra_for(request) as hydra:
        if combinations is None and any(folder.glob(f"*/{NOTE}")):
            raise UserError(f"{folder} holds a sweep already, and this sweeper would choose other jobs. Use a new one.")
        announce(planned)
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
