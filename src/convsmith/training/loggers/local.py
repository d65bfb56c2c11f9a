from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from convsmith.core.files import csv_lines, write_text, writing

LOG = "log.csv"


class LocalLogger(Logger):
    """Appends all that is logged to the run's log.csv. Lightning's CSVLogger would start anew at each resume."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self.path = folder / LOG
        self.lines_before = [csv_lines([("step", "metric", "value")])]
        if self.path.is_file():  # a killed run has logged steps that it will now take again
            for line in self.path.read_bytes().decode(errors="replace").splitlines(keepends=True):
                step = line.partition(",")[0]
                if step.isdecimal() and int(step) < first_step and line.endswith("\n"):
                    self.lines_before.append(line)

    @property
    def name(self) -> str:
        return "lightning"  # the folder that a ModelCheckpoint of the user's writes to

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.lines_before:
            write_text(self.path, "".join(self.lines_before))
            self.lines_before = []
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(csv_lines([(step, name, value) for name, value in metrics.items() if name != "epoch"]))

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""
