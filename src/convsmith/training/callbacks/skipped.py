from typing import Any

from lightning.pytorch import Callback, Trainer

from convsmith.core.console import warn
from convsmith.data.readers import Batch
from convsmith.distributed.ranks import Ranks
from convsmith.runs.record import History


class SkippedImages(Callback):
    """Names each unreadable training image once, and keeps their list."""

    def __init__(self, history: History, ranks: Ranks) -> None:
        self.history = history
        self.ranks = ranks

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        for fault in batch.broken:
            if fault not in self.history.skipped:
                self.history.skipped.append(fault)
                warn(f"Skipped: {fault}")

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not module.train_metrics.scores().samples:
            raise self.ranks.shared_error("No training image could be read. task=check_data lists the faults.")

    def on_save_checkpoint(self, *_: Any) -> None:
        """An image meets one rank in an epoch, so merging the ranks' lists at each save is soon enough."""
        lists = self.ranks.all_gather(self.history.skipped)
        self.history.skipped = list(dict.fromkeys(fault for faults in lists for fault in faults))
