"""task=dashboard"""

from typing import Any

import wandb

from convsmith.config.compose import Job
from convsmith.config.sections import WandbConfig
from convsmith.core.messages import UserError, first_line, info, needs_extra
from convsmith.training.loggers.wandb import STEP, logged_in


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


def make_dashboard(entity: str, project: str) -> Any:
    """The workspace, not yet saved. wandb accepts any metric name, so a test compares these with a real run's."""
    with needs_extra("dashboard"):
        import wandb_workspaces.reports.v2 as wr
        import wandb_workspaces.workspaces as ws

    def curves(group: str) -> Any:
        panels: list[Any] = [
            wr.LinePlot(
                title=f"{metric} by {group}",
                x=STEP,
                y=[metric],
                groupby=wr.Config(f"{group}.name"),
                groupby_aggfunc="mean",
                groupby_rangefunc="stddev",
            )
            for metric in ("test/top1_error", "test/loss", "train/loss")
        ]
        return ws.Section(name=f"By {group}", panels=panels, is_open=True)

    trade_off: list[Any] = [
        wr.ScatterPlot(
            title=f"Error against {cost}", x=wr.SummaryMetric(cost), y=wr.SummaryMetric("top1_error"), log_x=True
        )
        for cost in ("parameters", "flops")
    ]
    machine: list[Any] = [
        wr.LinePlot(title=name, x=STEP, y=[f"trainer/{name}"]) for name in ("lr", "images_per_second", "peak_memory_mb")
    ]
    pictures: list[Any] = [
        wr.MediaBrowser(media_keys=[f"pictures/{name}"])
        for name in ("first_filters", "widths", "mistakes", "confusion")
    ]
    sections = [
        ws.Section(name="Error against cost", panels=trade_off, is_open=True),
        *map(curves, ("model", "conv", "head")),
        ws.Section(name="Schedule and speed", panels=machine),
        ws.Section(name="Pictures", panels=pictures),
    ]
    return ws.Workspace(entity=entity, project=project, name="convsmith", sections=sections)
