import time
from dataclasses import asdict
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import BEST, LAST
from convsmith.runs.record import RunRecord


class RunCheckpoint(Checkpoint):
    """Saves the run after each epoch and every `trainer.checkpoint_minutes`. Lightning calls a Checkpoint last."""

    def __init__(self, record: RunRecord, ranks: Ranks) -> None:
        self.record = record
        self.settings = record.config.trainer
        self.ranks = ranks

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self.saved_step = trainer.global_step
        self.saved_at = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        due = time.monotonic() - self.saved_at > 60 * self.settings.checkpoint_minutes
        if self.ranks.all_reduce_max(due):
            self.save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        history = self.record.history
        history.stopped_early = trainer.should_stop and trainer.global_step < trainer.estimated_stepping_batches
        # best.ckpt goes first: if the process dies between the two, the epoch is repeated and writes it again.
        if history.best and history.best.epoch == history.epochs[-1]["epoch"] and not self.settings.fast_dev_run:
            self._write(trainer, BEST, weights_only=True)
        self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """Every rank must call this."""
        if trainer.global_step == self.saved_step or self.settings.fast_dev_run:
            return
        self._write(trainer, LAST, weights_only=False)
        self.ranks.on_main(lambda: self.record.write("interrupted"))
        self.saved_step = trainer.global_step
        self.saved_at = time.monotonic()

    def _write(self, trainer: Trainer, name: str, weights_only: bool) -> None:
        trainer.lightning_module.departures = self.record.departures()  # type: ignore[assignment]
        trainer.save_checkpoint(self.record.folder / name, weights_only=weights_only)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = asdict(self.record.history)
