from typing import Any

from lightning.pytorch import Callback, Trainer

from convsmith.core.errors import Interrupted
from convsmith.distributed.ranks import Ranks
from convsmith.training.callbacks.checkpoint import RunCheckpoint


class StopOnSignal(Callback):
    """Saves and stops all ranks together once any has had a signal.

    It looks just before a step, when the step before has been logged and a finished epoch has been evaluated.
    """

    def __init__(self, signals: list[int], checkpoint: RunCheckpoint, ranks: Ranks) -> None:
        self.signals = signals
        self.checkpoint = checkpoint
        self.ranks = ranks

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if number := self.ranks.all_reduce_max(max(self.signals, default=0)):
            self.checkpoint.save(trainer)
            raise Interrupted(number)
