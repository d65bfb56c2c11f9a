"""task=dashboard"""

import wandb

from convsmith.config.compose import Job
from convsmith.config.loggers import WandbConfig
from convsmith.core.console import info
from convsmith.core.errors import UserError, first_line
from convsmith.reports.dashboard import make_dashboard
from convsmith.training.loggers.wandb import logged_in


def run(job: Job, _: object) -> None:
    logger = job.config.logger
    if not isinstance(logger, WandbConfig):
        raise UserError("task=dashboard needs logger=wandb, and logger.project if that is not convsmith.")
    wandb.setup(wandb.Settings(silent=True))
    if logger.offline or not logged_in():
        raise UserError("A dashboard is created on wandb's server. Run `wandb login`, and leave offline mode.")
    try:
        saved = make_dashboard(logger.entity or wandb.Api().default_entity or "", logger.project).save()
    except wandb.Error as error:
        raise UserError(f"wandb refused the dashboard: {first_line(error)}") from error
    info(f"Created {saved.url}")
