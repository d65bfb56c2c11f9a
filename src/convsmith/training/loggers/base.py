"""The loggers' common interface, the one that every run has, and what the chosen one gets at the end."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from convsmith.analysis.pictures import draw_first_filters, draw_widths
from convsmith.config.root import Config
from convsmith.core.files import csv_lines, write_file, writing
from convsmith.core.messages import first_line, warn
from convsmith.evaluation.metrics import Scores
from convsmith.models.classifier import Classifier
from convsmith.runs.folder import CONFUSION, LOG, MISTAKES, PER_CLASS, PICTURES, PREDICTIONS
from convsmith.runs.result import Result


class DashboardLogger(Logger):
    """What the command needs of wandb, TensorBoard and MLflow. Each has a module with a `RunLogger`."""

    def log_pictures(self, paths: Mapping[str, Path], step: int) -> None:
        raise NotImplementedError

    def log_tables(self, paths: Mapping[str, Path], step: int) -> None:
        """CSV files, where the logger has a place for them."""

    def finish(self, exit_code: int, result: Mapping[str, Any]) -> None:
        """End with the run's true state. Lightning's `finalize` comes earlier, and takes a stop for a failure."""

    def contain_errors(self, name: str) -> None:
        """From now on a failure here is one warning. The run's own files hold all that is logged."""
        warned = False

        def contained(method: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            nonlocal warned
            try:
                method(*args, **kwargs)
            except Exception as error:
                if not warned:
                    warn(f"logger={name} has failed, which does not affect the run: {first_line(error)}")
                warned = True

        for call in ("log_metrics", "log_pictures", "log_tables", "log_graph", "save", "finalize", "finish"):
            setattr(self, call, partial(contained, getattr(self, call)))


def default_run_name(config: Config) -> str:
    if config.task["name"] != "train":
        return str(config.task["name"])
    return f"{config.model.name}-{config.conv.name}-{config.head.name}-{config.data.name}-seed{config.seed}"


class LocalLogger(Logger):
    """Appends all that is logged to the run's log.csv. Lightning's CSVLogger would start anew at each resume."""

    name = "lightning"  # the folder that a ModelCheckpoint of the user's writes to
    version = ""

    def __init__(self, folder: Path, first_step: int) -> None:
        self.path = folder / LOG
        # A killed run has logged steps that it will now take again, and may have left half a line.
        kept = [csv_lines([("step", "metric", "value")])]
        logged = self.path.read_bytes() if self.path.is_file() else b""
        for line in logged.decode(errors="replace").splitlines(keepends=True):
            step = line.partition(",")[0]
            if step.isdecimal() and int(step) < first_step and line.endswith("\n"):
                kept.append(line)
        write_file(self.path, "".join(kept))

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(csv_lines((step, name, value) for name, value in metrics.items() if name != "epoch"))

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""


def create_dashboard_logger(config: Config, folder: Path, first_step: int) -> DashboardLogger | None:
    """None for logger=local. Each library is imported only when it is chosen."""
    if (name := config.logger.name) == "local":
        return None
    logger: DashboardLogger = import_module(f"convsmith.training.loggers.{name}").RunLogger(config, folder, first_step)
    logger.contain_errors(name)
    return logger


def upload_errors(logger: DashboardLogger, folder: Path, step: int) -> None:
    pictures = [folder / name for name in (CONFUSION, MISTAKES)]
    logger.log_pictures({f"pictures/{path.stem}": path for path in pictures if path.is_file()}, step)
    logger.log_tables({f"tables/{Path(name).stem}": folder / name for name in (PER_CLASS, PREDICTIONS)}, step)


def upload_network(logger: DashboardLogger, folder: Path, network: Classifier, step: int) -> None:
    filters, widths = (folder / PICTURES / f"{name}.png" for name in ("first_filters", "widths"))
    try:
        draw_first_filters(filters, network)
        draw_widths(widths, network)
        logger.log_pictures({f"pictures/{path.stem}": path for path in (filters, widths)}, step)
    except Exception as error:  # the training is done, and no picture of someone's own network is worth its result
        warn(f"The network's pictures were not logged: {first_line(error)}")


def upload_evaluation(config: Config, folder: Path, scores: Scores, result: Result) -> None:
    if logger := create_dashboard_logger(config.changed(logger=config.logger.with_identity()), folder, first_step=0):
        logger.log_metrics({f"test/{name}": value for name, value in scores.numbers().items()}, 0)
        upload_errors(logger, folder, 0)
        logger.finalize("success")
        logger.finish(0, result.model_dump())
