"""The loggers' common interface, and the one that every run has."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from convsmith.config.root import Config
from convsmith.core.files import csv_lines, write_text, writing
from convsmith.core.messages import first_line, warn
from convsmith.runs.folder import LOG


class DashboardLogger(Logger):
    """What the command needs of wandb, TensorBoard and MLflow beyond Lightning's interface."""

    def log_pictures(self, paths: Mapping[str, Path], step: int) -> None:
        raise NotImplementedError

    def log_tables(self, paths: Mapping[str, Path], step: int) -> None:
        """CSV files, where the logger has a place for them."""

    def finish(self, exit_code: int, result: Mapping[str, Any]) -> None:
        """End with the run's true state. Lightning's `finalize` comes earlier, and takes a stop for a failure."""

    def contain_errors(self) -> None:
        """From now on a failure here is one warning. The run's own files hold all that is logged."""
        warned = False

        def contained(method: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            nonlocal warned
            try:
                method(*args, **kwargs)
            except Exception as error:
                if not warned:
                    warn(f"{type(self).__name__} has failed, which does not affect the run: {first_line(error)}")
                warned = True

        for name in ("log_metrics", "log_pictures", "log_tables", "log_graph", "save", "finalize", "finish"):
            setattr(self, name, partial(contained, getattr(self, name)))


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
        write_text(self.path, "".join(kept))

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(csv_lines((step, name, value) for name, value in metrics.items() if name != "epoch"))

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""
