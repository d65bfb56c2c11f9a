from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from convsmith.analysis.pictures import Mistake, draw_first_filters, draw_mistakes, draw_widths
from convsmith.core.console import warn
from convsmith.core.errors import first_line
from convsmith.data.readers import Batch
from convsmith.training.loggers.base import DashboardLogger

_MISTAKES = 16


class Pictures(Callback):
    """Logs the first layer's filters, the widths and the most confident mistakes on the test images."""

    def __init__(self, logger: DashboardLogger, folder: Path, class_names: list[str]) -> None:
        self.logger = logger
        self.folder = folder
        self.class_names = class_names
        self.kept: list[Tensor] = []  # confidences, pixels, labels and predictions

    def on_validation_start(self, *_: Any) -> None:
        self.kept = []

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, logits: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if batch.split != "test":
            return
        # Right answers sink to the bottom. Picking the wrong ones out would wait for the GPU.
        confidences, predictions = logits.softmax(1).max(1)
        found = [confidences * (predictions != batch.labels), batch.pixels, batch.labels, predictions]
        if self.kept:
            found = [torch.cat(pair) for pair in zip(self.kept, found, strict=True)]
        worst = found[0].topk(min(_MISTAKES, len(found[0]))).indices
        self.kept = [values[worst] for values in found]

    def upload(self, module: Any) -> None:
        """Called once the result has been written."""
        paths = {name: self.folder / f"{name}.png" for name in ("first_filters", "widths", "mistakes")}
        try:
            draw_first_filters(paths["first_filters"], module.evaluated)
            draw_widths(paths["widths"], module.evaluated)
            rows = zip(*(values.cpu() for values in self.kept), strict=True)
            if mistakes := [Mistake(pixels, int(label), int(taken)) for wrong, pixels, label, taken in rows if wrong]:
                draw_mistakes(paths["mistakes"], mistakes, self.class_names)
            drawn = {f"pictures/{name}": path for name, path in paths.items() if path.is_file()}
            self.logger.log_pictures(drawn, module.global_step - 1)
        except Exception as error:  # the training is done, and no picture is worth its result
            warn(f"The pictures were not logged: {first_line(error)}")
