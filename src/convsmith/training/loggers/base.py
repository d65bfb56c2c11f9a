from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from convsmith.config.root import Config


class DashboardLogger(Logger):
    """What the command needs of wandb, TensorBoard and MLflow beyond Lightning's interface."""

    def log_pictures(self, paths: Mapping[str, Path], step: int) -> None:
        raise NotImplementedError

    def finish(self, exit_code: int, result: Mapping[str, Any]) -> None:
        """End with the run's true state. Lightning's `finalize` comes earlier, and takes a stop for a failure."""


def default_run_name(config: Config) -> str:
    if config.task["name"] != "train":
        return str(config.task["name"])
    return f"{config.model.name}-{config.conv.name}-{config.head.name}-{config.data.name}-seed{config.seed}"
