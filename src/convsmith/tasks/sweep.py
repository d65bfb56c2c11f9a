"""task=sweep"""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt

from convsmith.config.compose import Job
from convsmith.core.files import write_file
from convsmith.core.messages import UserError, duration, info, progress, show_table
from convsmith.core.processes import command_line
from convsmith.core.schema import Name, OneOrMore, Schema
from convsmith.runs.folder import require_absent, require_no_run
from convsmith.runs.stored import JobNote, read_note
from convsmith.sweeps.experiment import COPY, Experiment, Row, find_experiment, read_experiment
from convsmith.sweeps.jobs import SweepJob, announce, run_jobs, slots, sweeping
from convsmith.sweeps.planning import Check, Planner


class Options(Schema):
    rows: OneOrMore[Name] | None
    seeds: OneOrMore[NonNegativeInt] | None
    parallel: PositiveInt | Literal["auto"]
    dry_run: bool


def run(job: Job, options: Options, check_job: Check) -> None:
    if job.config.experiment is None:
        raise UserError("task=sweep needs experiment=NAME. --help lists them.")
    file = find_experiment(job.config.experiment, job.request)
    experiment = read_experiment(file)
    folder, token = Path(job.config.run_dir or Path("runs", file.stem)).absolute(), secrets.token_hex(4)
    require_no_run(folder)
    typed = job.request.without("task", "task.", "experiment", "run_dir", "seed")
    seeds = dict.fromkeys(options.seeds or ([job.config.seed] if job.request.has("seed") else experiment.seeds))

    _check_folder(folder, file, experiment)
    checked: list[tuple[Row, Job]] = []
    for row in progress(experiment.select(options.rows), "Checking the rows"):
        try:
            checked.append((row, check_job(experiment.request(row, typed), True)))
        except UserError as error:
            raise UserError(f"The row '{row.name}': {error}") from error

    def plan() -> list[SweepJob]:
        planner, planned = Planner(folder), []
        for seed in seeds:  # a whole table comes first
            for row, one in checked:
                seeded = replace(one, request=one.request.then(f"seed={seed}"), config=one.config.changed(seed=seed))
                note = JobNote(row=row.name, seed=seed, command=list(seeded.request.overrides), sweep=token)
                planned.append(planner.plan(seeded, row.folder_name(seed), note))
        return planned

    if options.dry_run:
        _estimate(checked, plan())
        return
    trainers = [one.config.trainer for _, one in checked]
    gpus = torch.cuda.device_count() if any(trainer.on_gpu for trainer in trainers) else 0
    environments = slots(options.parallel, max(trainer.ranks_per_node for trainer in trainers), gpus)
    with sweeping(folder, token):
        jobs = plan()
        announce(jobs)
        write_file(folder / COPY, file.read_bytes())
        run_jobs(jobs, environments)
    info(f"For tables and figures: {command_line('task=report', f'input={folder}')}")


def _check_folder(folder: Path, file: Path, experiment: Experiment) -> None:
    """The folder's copy of its experiment may be replaced by a revision of it, and by nothing else."""
    copy = folder / COPY
    if not copy.exists() or copy.read_bytes() == file.read_bytes():
        return
    begun = {note.row for job in folder.glob("*-seed*") if (note := read_note(job))}
    if not begun:
        require_absent(folder, COPY)
    if lost := begun - {row.name for row in experiment.rows}:
        raise UserError(
            f"{folder} holds another experiment, whose row '{min(lost)}' this one lacks. Choose another run_dir."
        )


def _estimate(checked: list[tuple[Row, Job]], planned: list[SweepJob]) -> None:
    from convsmith.benchmark.loops import estimate_cost  # it imports Lightning

    rows: list[dict[str, Any]] = []
    total = 0.0
    for row, job in progress(checked, "Estimating"):
        cost = estimate_cost(job.config)
        left = sum(one.note.row == row.name and one.arguments is not None for one in planned)
        total += left * (cost.seconds or 0)
        each = {"time a run": cost.seconds and duration(cost.seconds), "memory a device (GB)": cost.megabytes / 1024}
        rows.append({"row": row.name, "parameters": cost.parameters, "runs left": left, **each})
    show_table(rows)
    info(f"About {duration(total)} in all, one job at a time. Times are from a few uncompiled steps here.")
