from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from convsmith.config.root import Config
from convsmith.core.console import warn
from convsmith.core.errors import first_line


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
