"""The report of a folder of runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from convsmith.config.root import Config
from convsmith.config.sections import WandbConfig
from convsmith.core.messages import UserError, counted, info, show_table, warn
from convsmith.reports.baselines import compared
from convsmith.reports.commands import repeating_commands
from convsmith.reports.further import interval_table
from convsmith.reports.grid import grid_table
from convsmith.reports.grouping import experiment_groups, sweep_groups
from convsmith.reports.groups import Group
from convsmith.reports.page import FILES, write_page
from convsmith.reports.tables import for_reading, numbers
from convsmith.reports.web_page import Preface
from convsmith.runs.folder import require_no_run, task_outputs
from convsmith.runs.stored import StoredRun, find_runs
from convsmith.sweeps.experiment import COPY, Experiment, read_experiment

_EXPLANATION = "Test errors after the last epoch: the mean ± the sample deviation of n runs."
_ON_BASELINES = "Brackets hold Welch's 95% interval. Of many equal rows, one in twenty will seem to differ by chance."


@dataclass(frozen=True)
class FolderReport:
    source: Path
    runs: list[StoredRun]
    groups: list[Group]
    experiment: tuple[Experiment, Path] | None  # with its file
    baseline: str | None  # as it was typed

    @classmethod
    def of(cls, source: Path, experiment_file: Path | None = None, baseline: str | None = None) -> Self:
        """Without an `experiment_file`, the folder's own copy gives the rows, if it has one."""
        if experiment_file or (source / COPY).is_file():
            file = experiment_file or source / COPY
            experiment = read_experiment(file)  # its plugins stay unloaded
            groups = experiment_groups(experiment, source)
            runs = [run for group in groups for run in group.runs]
            return cls(source, runs, compared(groups, baseline), (experiment, file), baseline)
        if not (found := find_runs(source, at_any_depth=True)):
            raise UserError(f"{source} holds no runs.")
        runs = [run for run in found if run.trains] or found
        if len(runs) < len(found):
            info(f"Left out {counted(len(found) - len(runs), 'folder')} of other tasks than training.")
        return cls(source, runs, compared(sweep_groups(runs), baseline), None, baseline)

    def publish(self, config: Config, photographs: bool = False) -> None:
        """Into `run_dir`, or else report/ in the folder; to the terminal; and to wandb if that is the logger."""
        folder, groups = Path(config.run_dir or self.source / "report"), self.groups
        require_no_run(folder)
        # A report inside its sweep's folder stays that sweep's wherever the two are moved.
        origin = "report", "." if folder.parent == self.source else self.source.resolve()
        with task_outputs(folder, "report", origin, FILES):
            for fault in dict.fromkeys(run.fault for run in self.runs if run.fault):
                warn(f"Left out: {fault}")
            figures = write_page(folder, self._preface(), groups, photographs)
            show_table(for_reading(groups))
            for table in filter(None, (grid_table(groups), interval_table(groups))):
                info()
                show_table(table)
            if self.experiment and (note := self.experiment[0].note):
                info(note)
            if isinstance(config.logger, WandbConfig):
                from convsmith.training.loggers.wandb import RunLogger

                logger = RunLogger(config, folder)
                logger.log_report(numbers(groups), figures)
                logger.finish(0, {})

    def _preface(self) -> Preface:
        experiment = self.experiment[0] if self.experiment else None
        about = [experiment.source and f"Source: {experiment.source}", experiment.note] if experiment else []
        has_baselines = any(group.comparison for group in self.groups)
        notes = [*filter(None, about), f"{_EXPLANATION} {_ON_BASELINES}" if has_baselines else _EXPLANATION]
        commands = repeating_commands(self.source, self.runs, self.experiment, self.baseline)
        return Preface(experiment.title if experiment else self.source.name, notes, commands)
