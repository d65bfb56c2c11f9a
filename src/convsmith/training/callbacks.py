"""The callbacks that save a run, record its epochs and stop it in good order."""

import math
import time
from dataclasses import asdict
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from convsmith.core.devices import peak_megabytes
from convsmith.core.messages import Interrupted, Resumable, UserError, counted, warn
from convsmith.core.turns import TURNS
from convsmith.data.loaders import Batch
from convsmith.distributed.ranks import LateNews, Ranks
from convsmith.methods.wrappers import learned_tensors
from convsmith.runs.folder import BEST, LAST
from convsmith.runs.record import History, RunRecord
from convsmith.runs.result import DIVERGED
from convsmith.training.progress import show_epoch


class RunCheckpoint(Checkpoint):
    """Saves the run after each epoch and every `trainer.checkpoint_minutes`, and stops it once `signals` holds one.

    Lightning calls a Checkpoint last.
    """

    def __init__(self, record: RunRecord, ranks: Ranks, signals: list[int]) -> None:
        self.record, self.signals = record, signals
        self.settings = record.config.trainer
        self.ranks, self.news = ranks, LateNews(ranks)

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self.saved_step = trainer.global_step
        self.saved_at = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """By now the step before has been logged, and a finished epoch evaluated. All ranks stop together."""
        due = time.monotonic() - self.saved_at > 60 * self.settings.checkpoint_minutes
        # A wish to save is sent as the first step that was not saved, so that it can be told from a fulfilled one.
        news = max(self.signals, default=0), self.saved_step + 1 if due else 0, TURNS.is_pause_wanted()
        signal, due_since, is_pause_wanted = self.news.exchange(*news)
        if signal or due_since > self.saved_step:  # late news of a save that has been made asks for none
            self.save(trainer)
        if signal:
            raise Interrupted(signal)
        if is_pause_wanted:
            self.ranks.pause()

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        history = self.record.history
        history.stopped_early = trainer.should_stop and trainer.global_step < trainer.estimated_stepping_batches
        # best.ckpt goes first: if the process dies between the two, the epoch is repeated and writes it again.
        if history.best and history.best.epoch == history.epochs[-1]["epoch"] and not self.settings.fast_dev_run:
            self._write(trainer, BEST, weights_only=True)
        self.save(trainer)
        if self.ranks.main:
            show_epoch(history.epochs[-1], trainer.max_epochs)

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


class UnreadableImages(Callback):
    """Names and counts each unreadable training image once. If one has vanished, or there are many, it saves and
    stops before the step that would lack them.
    """

    def __init__(self, checkpoint: RunCheckpoint) -> None:
        self.checkpoint, self.record, self.ranks = checkpoint, checkpoint.record, checkpoint.ranks
        self.news = LateNews(self.ranks)

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Batch, batch_idx: int) -> None:
        skipped = self.record.history.skipped
        mine = [fault for fault in batch.broken if fault not in skipped]
        # The ranks tell each other of the next batch, so that they need not wait for an answer about this one.
        (announced,) = self.news.exchange(any(fault not in skipped for fault in batch.broken_next), unknown=1)
        # A single rank needs no warning, and an epoch may begin with another batch than was announced.
        if not (mine if self.ranks.world_size == 1 else announced or batch_idx == 0):
            return
        if not (fresh := [fault for faults in self.ranks.all_gather(mine) for fault in faults]):
            return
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


class FiniteLoss(Callback):
    """Ends a run whose loss or weights are NaN or infinite, before they can replace a good checkpoint."""

    def __init__(self, record: RunRecord, ranks: Ranks) -> None:
        self.config, self.folder, self.ranks = record.config, record.folder, ranks
        self.news = LateNews(ranks)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        # Reading the loss waits for a GPU, so there it is read when the loggers read it anyway.
        if self.ranks.device.type == "cpu" or trainer.global_step % module.config.trainer.log_every_n_steps == 0:
            (failed,) = self.news.exchange(not math.isfinite(module.train_metrics.summed_loss()))
            if failed:
                raise self._error(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        metrics = module.train_metrics, module.val_metrics, module.test_metrics
        self._check(trainer, [*(metric.totals for metric in metrics), *learned_tensors(module)])

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._check(trainer, [module.train_metrics.totals, *learned_tensors(module)])

    def _check(self, trainer: Trainer, tensors: list[Tensor]) -> None:
        sums = torch.stack([tensor.detach().sum().double() for tensor in tensors])
        if self.ranks.all_reduce_max(not sums.isfinite().all()):
            raise self._error(trainer)

    def _error(self, trainer: Trainer) -> UserError:
        epoch = (trainer.global_step - 1) // trainer.num_training_batches + 1
        suspects = [part.label for part in self.config.parts if part.needs_plugin or part.its_group == "loss"]
        return self.ranks.shared_error(
            f"{DIVERGED} in epoch {epoch}, by step {trainer.global_step}, with "
            f"{', '.join(suspects)}. Any checkpoint in {self.folder} is from before that. "
            "Lower recipe.lr, or set recipe.warmup or recipe.clip_grad_norm."
        )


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


class OrderedSums(Callback):
    """Adds the gradients of CPU ranks in the ranks' order.

    A ring all-reduce adds in an order that depends on the bucket's layout, and DDP lays its buckets out anew after
    a process's first step. On three ranks or more, a resumed run would then round differently.
    """

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        assert isinstance(trainer.model, torch.nn.parallel.DistributedDataParallel)
        trainer.model.register_comm_hook(None, _average_in_rank_order)


def _average_in_rank_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer()
    shares = [torch.empty_like(gradients) for _ in range(dist.get_world_size())]

    def average(gathered: torch.futures.Future[Any]) -> Tensor:
        gathered.wait()  # which raises if a rank has stopped
        return gradients.copy_(sum(shares[1:], shares[0])).div_(len(shares))

    return dist.all_gather(shares, gradients, async_op=True).get_future().then(average)
