"""task=report"""

from pathlib import Path

from convsmith.config.compose import Job
from convsmith.config.sections import WandbConfig
from convsmith.core.messages import UserError, counted, info, show_table, warn
from convsmith.core.schema import Name, Schema
from convsmith.reports.baselines import compared
from convsmith.reports.grid import grid_table
from convsmith.reports.groups import Group, experiment_groups, sweep_groups
from convsmith.reports.page import FILES, write_page
from convsmith.reports.tables import for_reading, numbers
from convsmith.runs.folder import require_no_run, task_outputs
from convsmith.runs.stored import find_runs
from convsmith.sweeps.experiment import COPY, Experiment, find_experiment, read_experiment

_EXPLANATION = "Test errors after the last epoch: the mean ± the sample deviation of n runs."
_ON_BASELINES = "Brackets hold Welch's 95% interval. Of many equal rows, one in twenty will seem to differ by chance."


class Options(Schema):
    baseline: Name | None = None


def run(job: Job, options: Options) -> None:
    source, experiment, groups = _collect(job)
    groups = compared(groups, options.baseline)
    folder = Path(job.config.run_dir or source / "report")
    require_no_run(folder)
    # A report inside its sweep's folder stays that sweep's wherever the two are moved.
    origin = "report", "." if folder.parent == source else source.resolve()
    with task_outputs(folder, "report", origin, FILES):
        _write(job, source, experiment, groups, folder)


def _write(job: Job, source: Path, experiment: Experiment | None, groups: list[Group], folder: Path) -> None:
    for fault in dict.fromkeys(run.fault for group in groups for run in group.runs if run.fault):
        warn(f"Left out: {fault}")

    about = [experiment.source and f"Source: {experiment.source}", experiment.note] if experiment else []
    explanation = f"{_EXPLANATION} {_ON_BASELINES}" if any(group.comparison for group in groups) else _EXPLANATION
    title = experiment.title if experiment else source.name
    figures = write_page(folder, title, [*filter(None, about), explanation], groups)
    show_table(for_reading(groups))
    if grid := grid_table(groups):
        info()
        show_table(grid)
    if experiment and experiment.note:
        info(experiment.note)
    if isinstance(job.config.logger, WandbConfig):
        from convsmith.training.loggers.wandb import RunLogger

        logger = RunLogger(job.config, folder)
        logger.log_report(numbers(groups), figures)
        logger.finish(0, {})


def _collect(job: Job) -> tuple[Path, Experiment | None, list[Group]]:
    config = job.config
    if not (config.input or config.experiment):
        raise UserError("task=report needs experiment=NAME, or input= with a sweep's folder.")
    if len(config.inputs) > 1:
        raise UserError("task=report takes one folder as input=. Put the runs, or links to them, into one.")
    given = next(iter(config.inputs), "")
    if given and not Path(given).is_dir():
        raise UserError(f"There is no folder {given}.")
    file = find_experiment(config.experiment, job.request) if config.experiment else Path(given, COPY)
    source = Path(given or Path("runs", file.stem)).absolute()
    if config.experiment or file.is_file():
        experiment = read_experiment(file)  # its plugins stay unloaded
        return source, experiment, experiment_groups(experiment, source)
    if not (runs := find_runs(source, at_any_depth=True)):
        raise UserError(f"{source} holds no runs.")
    trained = [run for run in runs if run.trains]
    if 0 < len(trained) < len(runs):
        info(f"Left out {counted(len(runs) - len(trained), 'folder')} of other tasks than training.")
    return source, None, sweep_groups(trained or runs)
