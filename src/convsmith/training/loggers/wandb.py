"""logger=wandb."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import wandb

from convsmith.analysis.pictures import draw_first_filters, draw_mistakes, draw_widths
from convsmith.config.root import Config, WandbLogger
from convsmith.core.console import info
from convsmith.core.errors import first_line
from convsmith.models.classifier import Classifier
from convsmith.runs.tracking import Tracker
from convsmith.training.evaluation import Mistake

STEP = "trainer/step"  # wandb's own step restarts when an offline run is resumed


def logged_in() -> bool:
    return wandb.login(prompt=False, verify=False)


class WandbTracker(Tracker):
    wants_pictures = True

    def __init__(self, config: Config, logger: WandbLogger, folder: Path) -> None:
        self.folder, self.step = folder, 0
        task, choices = config.task["name"], (config.model, config.conv, config.head, config.data)
        name = "-".join([*(choice.name for choice in choices), f"seed{config.seed}"]) if task == "train" else task

        def start(mode: Literal["offline"] | None) -> wandb.Run:
            settings = wandb.Settings(silent=True, console="off", init_timeout=20, finish_timeout=120, save_code=False)
            return wandb.init(
                project=logger.project,
                entity=logger.entity,
                group=logger.group,
                name=logger.run_name or name,
                job_type=task,
                tags=logger.tags,
                id=logger.id,
                resume="allow" if logger.id else None,
                dir=folder,
                config=config.plain(),
                mode=mode,
                settings=settings,
            )

        wandb.setup(wandb.Settings(silent=True))
        chosen = wandb.setup().settings.mode  # by WANDB_MODE or `wandb offline`
        why = ""
        try:
            if chosen == "online" and not (logger.offline or logged_in()):
                why = " (there is no login)"
            self.run = start("offline" if why or logger.offline else None)
        except wandb.Error as error:
            why = f" ({first_line(error)})"
            self.run = start("offline")
        self.run.define_metric("*", step_metric=STEP)
        if self.run.offline:
            info(f"wandb is offline{why}. To upload: wandb sync {shlex.quote(str(folder))}/wandb/offline-run-*")
        elif self.run.url:
            info(f"wandb: {self.run.url}")

    def log_epoch(self, row: Mapping[str, Any]) -> None:
        self.step = row["step"]
        self.run.log({metric_name(column): value for column, value in row.items()})

    def log_pictures(self, network: Classifier, mistakes: Sequence[Mistake], class_names: Sequence[str]) -> None:
        paths = {name: self.folder / "pictures" / f"{name}.png" for name in ("first_filters", "widths", "mistakes")}
        draw_first_filters(paths["first_filters"], network)
        draw_widths(paths["widths"], network)
        if mistakes:
            draw_mistakes(paths["mistakes"], mistakes, class_names)
        pictures = {f"pictures/{name}": wandb.Image(str(path)) for name, path in paths.items() if path.is_file()}
        self.run.log(pictures | ({STEP: self.step} if self.step else {}))

    def log_report(self, rows: Sequence[Mapping[str, Any]], figures: Sequence[Path]) -> None:
        table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        self.run.log({"report/table": table, **{f"report/{path.stem}": wandb.Image(str(path)) for path in figures}})

    def finish(self, exit_code: int, summary: Mapping[str, Any]) -> None:
        self.run.summary.update(dict(summary))
        self.run.finish(exit_code)


def metric_name(column: str) -> str:
    """What a column of metrics.csv is called in wandb."""
    part, _, metric = column.partition("_")
    return f"{part}/{metric}" if part in ("train", "test", "val") else f"trainer/{column}"
