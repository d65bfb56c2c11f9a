import csv
import os
import shlex
import zlib
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, cast

import wandb
from lightning.pytorch import loggers

from convsmith.config.root import Config
from convsmith.config.sections import WandbConfig
from convsmith.core.messages import first_line, info
from convsmith.training.loggers.base import DashboardLogger, default_run_name

STEP = "trainer/step"  # the steps taken. wandb's own step restarts when an offline run is resumed.
_INIT_SECONDS = 20
_LONGEST_NAME = 128


def _within_limit(name: str) -> str:
    """A shortened name ends in a checksum, so that different ones stay different."""
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}-{zlib.crc32(ascii(name).encode()):08x}"


def _table(path: Path) -> wandb.Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        columns, *rows = islice(csv.reader(file), 1 + wandb.Table.MAX_ARTIFACT_ROWS)
    is_number = [column in ("samples", "top1_error", "probability_1") for column in columns]

    def typed(cell: str, number: bool) -> Any:
        return (float(cell) if cell else None) if number else cell

    return wandb.Table(list(columns), [list(map(typed, row, is_number)) for row in rows])


def logged_in() -> bool:
    return wandb.login(prompt=False, verify=False)


class RunLogger(loggers.WandbLogger, DashboardLogger):
    """Decides between online and offline before training begins, and ends its run with the true exit code."""

    def __init__(self, config: Config, folder: Path, first_step: int = 0) -> None:
        settings = cast(WandbConfig, config.logger)
        init_timeout = float(os.environ.get("WANDB_INIT_TIMEOUT", _INIT_SECONDS))

        def start(mode: Literal["offline"] | None) -> wandb.Run:
            return wandb.init(
                project=settings.project,
                entity=settings.entity,
                group=settings.group and _within_limit(settings.group),
                name=_within_limit(settings.run_name or default_run_name(config)),
                job_type=config.task["name"],
                tags=settings.tags,
                id=settings.id,
                resume="allow" if settings.id else None,
                dir=folder,
                config=config.plain(),
                mode=mode,
                reinit="create_new",  # the calling program may have a run of its own
                settings=wandb.Settings(
                    silent=True, console="off", init_timeout=init_timeout, finish_timeout=60, save_code=False
                ),
            )

        wandb.setup(wandb.Settings(silent=True))
        wants_online = wandb.setup().settings.mode == "online" and not settings.offline  # WANDB_MODE may say otherwise
        why = ""
        try:
            if wants_online and not logged_in():
                why = " (there is no login)"
            run = start("offline" if why or settings.offline else None)
        except (wandb.Error, TimeoutError) as error:
            why = f" ({first_line(error)})"
            wandb.teardown()  # its service still holds the run's id
            os.environ.pop("WANDB_SERVICE", None)  # as would one that an agent has started
            wandb.setup(wandb.Settings(silent=True))
            run = start("offline")
        run.define_metric("*", step_metric=STEP)
        super().__init__(experiment=run, save_dir=folder)
        if run.offline:
            info(f"wandb is offline{why}. To upload: wandb sync {shlex.quote(str(folder))}/wandb/offline-run-*")
        elif run.url:
            info(f"wandb: {run.url}")

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.experiment.log({**metrics, STEP: step + 1} if step is not None else dict(metrics))

    def log_pictures(self, paths: Mapping[str, Path], step: int) -> None:
        self.log_metrics({name: wandb.Image(str(path)) for name, path in paths.items()}, step)

    def log_tables(self, paths: Mapping[str, Path], step: int) -> None:
        self.log_metrics({name: _table(path) for name, path in paths.items()}, step)

    def log_report(self, rows: Sequence[Mapping[str, Any]], figures: Sequence[Path]) -> None:
        table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        self.log_metrics({"report/table": table, **{f"report/{path.stem}": wandb.Image(str(path)) for path in figures}})

    def finish(self, exit_code: int, result: Mapping[str, Any]) -> None:
        self.experiment.summary.update(dict(result))
        self.experiment.finish(exit_code)
