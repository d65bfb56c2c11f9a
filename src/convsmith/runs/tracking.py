"""Where metrics go besides the run folder. This base sends them nowhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convsmith.config.root import Config, WandbLogger
from convsmith.models.classifier import Classifier
from convsmith.training.evaluation import Mistake


class Tracker:
    wants_pictures = False

    def log_epoch(self, row: Mapping[str, Any]) -> None:
        """`row` is a row of metrics.csv."""

    def log_pictures(self, network: Classifier, mistakes: Sequence[Mistake], class_names: Sequence[str]) -> None:
        """The first layer's filters, the width profile and misclassified images."""

    def log_report(self, rows: Sequence[Mapping[str, Any]], figures: Sequence[Path]) -> None:
        """The table and figures of task=report."""

    def finish(self, exit_code: int, summary: Mapping[str, Any]) -> None:
        """End with the process's true state."""


def start_tracker(config: Config, folder: Path) -> Tracker:
    if not isinstance(config.logger, WandbLogger):
        return Tracker()
    from convsmith.training.loggers.wandb import WandbTracker

    return WandbTracker(config, config.logger, folder)
