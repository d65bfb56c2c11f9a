"""task=report"""

from pathlib import Path

from convsmith.config.compose import Job
from convsmith.config.loggers import WandbConfig
from convsmith.core.console import info, show_table, warn
from convsmith.core.errors import UserError
from convsmith.core.files import write_csv, write_text
from convsmith.experiments.collection import Group, experiment_groups, find_runs, sweep_groups
from convsmith.experiments.experiment import COPY, Experiment, find_experiment, read_experiment
from convsmith.experiments.plots import draw_error_against_parameters, draw_mean_curves
from convsmith.experiments.tables import for_reading, latex, markdown, markdown_text, numbers
from convsmith.runs.folder import require_no_run

_FIGURES = {"curves": draw_mean_curves, "error_against_parameters": draw_error_against_parameters}


def run(job: Job, _: object) -> None:
    source, experiment, groups = _collect(job)
    folder = Path(job.config.run_dir or source / "report")
    require_no_run(folder)
    for fault in dict.fromkeys(run.fault for group in groups for run in group.runs if run.fault):
        warn(f"Left out: {fault}")

    figures = []
    for name, draw in _FIGURES.items():
        if draw(folder / f"{name}.png", groups):
            figures.append(folder / f"{name}.png")
    rows, readable = [numbers(group) for group in groups], for_reading(groups)
    about = [f"Source: {experiment.source}", experiment.note] if experiment else []
    page = [
        f"# {markdown_text(experiment.title if experiment else source.name)}",
        *(markdown_text(text) for text in about if text),
        "Test errors after the last epoch: the mean ± the sample deviation of n runs.",
        markdown(readable).rstrip(),
        *(f"![{path.stem.replace('_', ' ')}]({path.name})" for path in figures),
    ]
    write_text(folder / "report.md", "\n\n".join(page) + "\n")
    write_text(folder / "report.tex", latex(readable))
    write_csv(folder / "report.csv", rows)
    show_table(readable)
    if experiment and experiment.note:
        info(experiment.note)
    if isinstance(job.config.logger, WandbConfig):
        from convsmith.training.loggers.wandb import WandbLogger

        logger = WandbLogger(job.config, job.config.logger, folder)
        logger.log_report(rows, figures)
        logger.finish(0, {})
    info(f"Wrote {folder}")


def _collect(job: Job) -> tuple[Path, Experiment | None, list[Group]]:
    config = job.config
    if not (config.input or config.experiment):
        raise UserError("task=report needs experiment=NAME, or input= with a sweep's folder.")
    if config.input and not Path(config.input).is_dir():
        raise UserError(f"There is no folder {config.input}.")
    file = find_experiment(config.experiment, job.request) if config.experiment else Path(config.input or "", COPY)
    source = Path(config.input or Path("runs", file.stem)).absolute()
    if config.experiment or file.is_file():
        experiment = read_experiment(file)
        return source, experiment, experiment_groups(experiment, source, job.request)
    if not (runs := find_runs(source)):
        raise UserError(f"{source} holds no runs.")
    return source, None, sweep_groups(runs)
