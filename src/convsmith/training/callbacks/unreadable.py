from typing import Any

from lightning.pytorch import Callback, Trainer

from convsmith.core.console import counted, warn
from convsmith.core.errors import Resumable
from convsmith.data.readers import Batch
from convsmith.distributed.ranks import Ranks
from convsmith.training.callbacks.checkpoint import RunCheckpoint


class UnreadableImages(Callback):
    """Names and counts each unreadable training image once. If one has vanished, or there are many, it saves and
    stops before the step that would lack them.
    """

    def __init__(self, checkpoint: RunCheckpoint, ranks: Ranks) -> None:
        self.checkpoint = checkpoint
        self.record = checkpoint.record
        self.ranks = ranks

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Batch, batch_idx: int) -> None:
        skipped = self.record.history.skipped
        mine = [fault for fault in batch.broken if fault not in skipped]
        if not self.ranks.all_reduce_max(bool(mine)):
            return
        fresh = [fault for faults in self.ranks.all_gather(mine) for fault in faults]
        missing = next(filter(None, self.ranks.all_gather(batch.missing)), None)
        limit = self.record.config.data.max_unreadable
        if missing:
            self._stop(trainer, f"The training image {missing}. The run can go on once it is restored.")
        if len(skipped) + len(fresh) > limit * self.record.sampler.num_images:
            self._stop(
                trainer,
                f"More than {100 * limit:g}% of the training images are unreadable, "
                f"{counted(len(skipped) + len(fresh), 'file')} so far: {fresh[0]}. task=check_data lists them. "
                "Restore them, or raise data.max_unreadable to go on without them.",
            )
        skipped += fresh
        for fault in fresh if self.ranks.main else ():
            warn(f"Skipped: {fault}")

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not module.train_metrics.scores().samples:
            raise self.ranks.shared_error("No training image could be read. task=check_data lists the faults.")

    def _stop(self, trainer: Trainer, message: str) -> None:
        self.checkpoint.save(trainer)
        raise Resumable(message) if self.ranks.main else self.ranks.shared_error(message)
