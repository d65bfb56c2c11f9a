"""The chosen logger, and what it gets at the end of a run or an evaluation."""

from pathlib import Path

from convsmith.analysis.pictures import draw_first_filters, draw_widths
from convsmith.config.root import Config
from convsmith.config.sections import LocalConfig, MLflowConfig, WandbConfig
from convsmith.core.messages import first_line, warn
from convsmith.evaluation.metrics import Scores
from convsmith.models.classifier import Classifier
from convsmith.runs.folder import CONFUSION, MISTAKES, PER_CLASS, PICTURES, PREDICTIONS
from convsmith.runs.result import Result
from convsmith.training.loggers.base import DashboardLogger


def create_dashboard_logger(config: Config, folder: Path, first_step: int) -> DashboardLogger | None:
    """None for logger=local. Each library is imported only when it is chosen."""
    logger: DashboardLogger
    match config.logger:
        case WandbConfig():
            from convsmith.training.loggers.wandb import WandbLogger

            logger = WandbLogger(config, config.logger, folder)
        case LocalConfig(name="tensorboard"):
            from convsmith.training.loggers.tensorboard import TensorBoardLogger

            logger = TensorBoardLogger(folder, first_step)
        case MLflowConfig():
            from convsmith.training.loggers.mlflow import MLflowLogger

            logger = MLflowLogger(config, config.logger)
        case _:
            return None
    logger.contain_errors()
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
