from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from convsmith.core.files import csv_lines, write_text, writing
from convsmith.runs.folder import LOG

_HEADER = ("step", "metric", "value")


class LocalLogger(Logger):
    """Appends all that is logged to the run's log.csv. Lightning's CSVLogger would start anew at each resume."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self.path = folder / LOG
        if not self.path.is_file():
            self._append([_HEADER])
            return
        # A killed run has logged steps that it will now take again, and may have left half a line.
        kept = [csv_lines([_HEADER])]
        for line in self.path.read_bytes().decode(errors="replace").splitlines(keepends=True):
            step = line.partition(",")[0]
            if step.isdecimal() and int(step) < first_step and line.endswith("\n"):
                kept.append(line)
        write_text(self.path, "".join(kept))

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
        self._append([(step, name, value) for name, value in metrics.items() if name != "epoch"])

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""

    def _append(self, rows: list[tuple[Any, ...]]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(csv_lines(rows))
