"""task=dashboard"""

import wandb

from convsmith.compose import Job
from convsmith.config import WandbLogger
from convsmith.console import say
from convsmith.errors import UserError, first_line
from convsmith.reports.dashboard import make_dashboard
from convsmith.runs.wandb_tracker import logged_in


def run(job: Job, _: object) -> None:
    logger = job.config.logger
    if not isinstance(logger, WandbLogger):
        raise UserError("task=dashboard needs logger=wandb, and logger.project if that is not convsmith.")
    wandb.setup(wandb.Settings(silent=True))
    if logger.offline or not logged_in():
        raise UserError("A dashboard is created on wandb's server. Run `wandb login`, and leave offline mode.")
    try:
        saved = make_dashboard(logger.entity or wandb.Api().default_entity or "", logger.project).save()
    except wandb.Error as error:
        raise UserError(f"wandb refused the dashboard: {first_line(error)}") from error
    say(f"Created {saved.url}")
