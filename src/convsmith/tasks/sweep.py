"""task=sweep"""

import secrets
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from convsmith.benchmark.estimate import estimate_cost
from convsmith.config.compose import Job
from convsmith.core.console import duration, info, progress, show_table
from convsmith.core.errors import UserError
from convsmith.core.files import atomic
from convsmith.core.processes import command_line
from convsmith.core.schema import Schema, as_list
from convsmith.experiments.experiment import COPY, find_experiment, read_experiment
from convsmith.experiments.jobs import SweepJob, announce, run_jobs, slots
from convsmith.experiments.summary import sweeping
from convsmith.runs.folder import require_no_run
from convsmith.runs.notes import JobNote
from convsmith.tasks.dispatch import prepare

RowName = Annotated[str, Field(strict=False, coerce_numbers_to_str=True)]


class Options(Schema):
    rows: Annotated[Annotated[list[RowName], Field(min_length=1)] | None, BeforeValidator(as_list)]
    seeds: Annotated[Annotated[list[NonNegativeInt], Field(min_length=1)] | None, BeforeValidator(as_list)]
    parallel: PositiveInt | Literal["auto"]
    dry_run: bool


def run(job: Job, options: Options) -> None:
    if job.config.experiment is None:
        raise UserError("task=sweep needs experiment=NAME. --help lists them.")
    file = find_experiment(job.config.experiment, job.request)
    experiment = read_experiment(file)
    folder, token = Path(job.config.run_dir or Path("runs", file.stem)).absolute(), secrets.token_hex(4)
    require_no_run(folder)
    typed = job.request.without("task", "task.", "experiment", "run_dir", "seed")
    seeds = dict.fromkeys(options.seeds or ([job.config.seed] if job.request.has("seed") else experiment.seeds))

    by_row: dict[str, list[SweepJob]] = {}
    for row in progress(experiment.select(options.rows), "Checking the rows"):
        request = experiment.request(row, typed)
        try:
            config = prepare(request).check().config
        except UserError as error:
            raise UserError(f"The row '{row.name}': {error}") from error
        for seed in seeds:
            seeded = request.then(f"seed={seed}")
            note = JobNote(row=row.name, seed=seed, command=list(seeded.overrides), sweep=token)
            planned = SweepJob(seeded, config.changed(seed=seed), folder / row.folder_name(seed), note)
            by_row.setdefault(row.name, []).append(planned)
    if options.dry_run:
        _estimate(by_row)
        return

    jobs = [job for of_a_seed in zip(*by_row.values(), strict=True) for job in of_a_seed]  # a whole table comes first
    trainers = [job.config.trainer for job in jobs]
    gpus = torch.cuda.device_count() if any(trainer.on_gpu for trainer in trainers) else 0
    environments = slots(options.parallel, max(trainer.ranks_per_node for trainer in trainers), gpus)
    with sweeping(folder, token):
        announce(jobs)
        text = file.read_bytes()
        with atomic(folder / COPY) as copy:
            copy.write(text)
        run_jobs(jobs, environments)
    info(f"For tables and figures: {command_line('task=report', f'input={folder}')}")


def _estimate(by_row: dict[str, list[SweepJob]]) -> None:
    rows: list[dict[str, Any]] = []
    total = 0.0
    for name, jobs in progress(by_row.items(), "Estimating"):
        cost, left = estimate_cost(jobs[0].config), sum(job.arguments is not None for job in jobs)
        total += left * (cost.seconds or 0)
        rows.append(
            {
                "row": name,
                "parameters": cost.parameters,
                "runs left": left,
                "time a run": None if cost.seconds is None else duration(cost.seconds),
                "memory a device (GB)": cost.megabytes / 1024,
            }
        )
    show_table(rows)
    info(f"About {duration(total)} in all, one job at a time. These are rough estimates; task=benchmark measures.")
