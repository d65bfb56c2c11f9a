from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from convsmith.analysis.pictures import Mistake, draw_first_filters, draw_mistakes, draw_widths
from convsmith.core.console import warn
from convsmith.core.errors import first_line
from convsmith.data.readers import Batch
from convsmith.training.loggers.base import DashboardLogger

_MISTAKES = 16


class Pictures(Callback):
    """At the end, logs the first layer's filters, the widths and some misclassified test images."""

    def __init__(self, logger: DashboardLogger, folder: Path, class_names: list[str]) -> None:
        self.logger = logger
        self.folder = folder
        self.class_names = class_names
        self.mistakes: list[Mistake] = []

    def on_validation_start(self, *_: Any) -> None:
        self.mistakes.clear()

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, logits: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        wanted = _MISTAKES - len(self.mistakes)
        if batch.split == "test" and wanted:
            predictions = logits.argmax(1)
            for row in (predictions != batch.labels).nonzero().flatten()[:wanted]:
                self.mistakes.append(Mistake(batch.pixels[row].cpu(), int(batch.labels[row]), int(predictions[row])))

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        paths = {name: self.folder / f"{name}.png" for name in ("first_filters", "widths", "mistakes")}
        try:
            draw_first_filters(paths["first_filters"], module.evaluated)
            draw_widths(paths["widths"], module.evaluated)
            if self.mistakes:
                draw_mistakes(paths["mistakes"], self.mistakes, self.class_names)
            drawn = {f"pictures/{name}": path for name, path in paths.items() if path.is_file()}
            self.logger.log_pictures(drawn, trainer.global_step - 1)
        except Exception as error:  # the training is done, and no picture is worth its result
            warn(f"The pictures were not logged: {first_line(error)}")
