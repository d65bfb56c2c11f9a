import time
from typing import Any

from lightning.pytorch import Callback, Trainer

from convsmith.core.devices import peak_megabytes
from convsmith.runs.record import History


class EpochRecorder(Callback):
    """Times each epoch, and adds its row of metrics.csv to the history."""

    def __init__(self, history: History) -> None:
        self.history = history

    def on_train_start(self, *_: Any) -> None:
        self.ticked = time.monotonic()

    def on_train_epoch_start(self, *_: Any) -> None:
        self.ticked = time.monotonic()
        self.history.epoch_seconds = 0.0

    def on_validation_start(self, *_: Any) -> None:
        self.training_seconds = self._tick()

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        row = {"epoch": trainer.current_epoch + 1, "step": trainer.global_step, "lr": module.last_lr}
        metrics = {"train": module.train_metrics, "test": module.test_metrics, "val": module.val_metrics}
        for split, metric in metrics.items():
            scores = metric.scores()
            if scores.samples:
                row |= {f"{split}_{name}": value for name, value in scores.numbers().items()}
        costs = {
            "images_per_second": row["train_samples"] / self.training_seconds,
            "seconds": self._tick(),
            "peak_memory_mb": peak_megabytes(module.device),
        }
        module.log_numbers({f"trainer/{name}": value for name, value in {"epoch": row["epoch"], **costs}.items()})
        # A run that was stopped early within this epoch, and then given more, has a row for its first part.
        self.history.epochs[trainer.current_epoch :] = [row | costs]

    def on_save_checkpoint(self, *_: Any) -> None:
        self._tick()

    def _tick(self) -> float:
        """The time spent on this epoch so far."""
        now = time.monotonic()
        self.history.epoch_seconds += now - self.ticked
        self.ticked = now
        return self.history.epoch_seconds
