"""From the `logger` group to a logger. Each library is imported only when it is chosen."""

from pathlib import Path

from convsmith.config.loggers import MLflowConfig, TensorBoardConfig, WandbConfig
from convsmith.config.root import Config
from convsmith.training.loggers.base import DashboardLogger


def create_dashboard_logger(config: Config, folder: Path, first_step: int) -> DashboardLogger | None:
    """None for logger=local."""
    match config.logger:
        case WandbConfig():
            from convsmith.training.loggers.wandb import WandbLogger

            return WandbLogger(config, config.logger, folder)
        case TensorBoardConfig():
            from convsmith.training.loggers.tensorboard import TensorBoardLogger

            return TensorBoardLogger(folder, first_step)
        case MLflowConfig():
            from convsmith.training.loggers.mlflow import MLflowLogger

            return MLflowLogger(config, config.logger)
    return None
