from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor, nn

from convsmith.distributed.ranks import Ranks


class FiniteLoss(Callback):
    """Ends a run whose loss or weights are NaN or infinite, before they can replace a good checkpoint."""

    def __init__(self, ranks: Ranks, folder: Path) -> None:
        self.ranks = ranks
        self.folder = folder

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        # Reading the loss waits for a GPU, so there it is read when the loggers read it anyway.
        if self.ranks.device.type == "cpu" or trainer.global_step % module.config.trainer.log_every_n_steps == 0:
            self._check(trainer, module.train_metrics.totals)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        metrics = module.train_metrics, module.val_metrics, module.test_metrics
        self._check(trainer, _sums([*(metric.totals for metric in metrics), *_learned(module)]))

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._check(trainer, _sums([module.train_metrics.totals, *_learned(module)]))

    def _check(self, trainer: Trainer, values: Tensor) -> None:
        if self.ranks.all_reduce_max(not values.isfinite().all()):
            epoch = (trainer.global_step - 1) // trainer.num_training_batches + 1
            raise self.ranks.shared_error(
                f"The loss became NaN or infinite in epoch {epoch}, by step {trainer.global_step}. Any checkpoint in "
                f"{self.folder} is from before that. Lower recipe.lr, or set recipe.warmup or recipe.clip_grad_norm."
            )


def _learned(module: nn.Module) -> list[Tensor]:
    """Other buffers may be infinite by design, as attention masks are."""
    return [*module.parameters(), *(buffer for name, buffer in module.named_buffers() if ".running_" in name)]


def _sums(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack([tensor.detach().sum().double() for tensor in tensors])
