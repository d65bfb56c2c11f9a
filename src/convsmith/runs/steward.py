"""The callback that evaluates, saves and stops a run. The ranks decide each of these together."""

import math
import time
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import Callback

from convsmith.build import evaluation_feed
from convsmith.config.trainer import peak_megabytes
from convsmith.core.console import duration, info, warn
from convsmith.core.errors import Interrupted, UserError
from convsmith.data.loaders import Batch
from convsmith.runs.record import Record
from convsmith.runs.tracking import Tracker
from convsmith.training.evaluation import Mistake, evaluate

_GPU_STEPS_PER_CHECK = 50  # reading the loss waits for the GPU


class Steward(Callback):
    def __init__(self, record: Record, tracker: Tracker, signals: list[int]) -> None:
        self.record, self.tracker, self.signals = record, tracker, signals
        self.module, self.ranks, self.history = record.module, record.module.ranks, record.history
        sets = {"test": record.splits.test, "val": record.splits.val}
        self.feeds = {name: evaluation_feed(record.config, s, self.ranks) for name, s in sets.items() if s is not None}
        self.mistakes: list[Mistake] = []
        self._saved = self._ticked = time.monotonic()

    def on_train_epoch_start(self, *_: Any) -> None:
        self._ticked = time.monotonic()

    def on_train_batch_end(self, _: Any, __: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        module = self.module
        fresh = [fault for fault in batch.broken if fault not in self.history.skipped]
        looks = self.ranks.device.type == "cpu" or module.step % _GPU_STEPS_PER_CHECK == 0
        due = time.monotonic() - self._saved > 60 * module.hardware.checkpoint_minutes
        flags = max(self.signals, default=0), due, bool(fresh), looks and not module.errors.totals.isfinite().all()
        stop, save, broken, diverged = self.ranks.all_reduce_max(*map(int, flags))
        if diverged:
            raise self._divergence()
        for fault in dict.fromkeys(f for faults in self.ranks.gather(fresh) for f in faults) if broken else ():
            self.history.skipped.append(fault)
            if self.ranks.main:
                warn(f"Skipped: {fault}")
        if (stop or save) and not module.at_epoch_end:  # an epoch's last batch waits for its evaluation
            self._tick()
            self._save()
            if stop:
                raise Interrupted(stop)

    def on_train_epoch_end(self, *_: Any) -> None:
        module, history = self.module, self.history
        scores = {"train": module.errors.scores()}
        module.errors.reset()
        training_seconds = self._tick()
        if not scores["train"].samples:
            raise self.ranks.shared_error("No training image could be read. task=check_data lists the faults.")
        self.ranks.broadcast_buffers(module.evaluated)
        self.mistakes.clear()
        for name, feed in self.feeds.items():
            mistakes = self.mistakes if name == "test" and self.tracker.wants_pictures else None
            scores[name] = evaluate(module.evaluated, feed, module.normalize, self.ranks, mistakes)
        if not all(math.isfinite(found.loss) for found in scores.values()):
            raise self._divergence()
        row = {
            "epoch": module.epochs_done,
            "step": module.step,
            "lr": module.optimizer.param_groups[0]["lr"],
            **{f"{part}_{key}": value for part, found in scores.items() for key, value in asdict(found).items()},
            "images_per_second": scores["train"].samples / training_seconds,
            "seconds": self._tick(),
            "peak_memory_mb": peak_megabytes(self.ranks.device),
        }
        history.epochs.append(row)
        history.epoch_seconds = 0.0
        try:
            self._save()
        except UserError:
            history.epochs.pop()
            raise
        if self.ranks.main:
            self.tracker.log_epoch(row)
            val = f", validation {scores['val'].top1_error:.2f}%" if "val" in scores else ""
            info(
                f"Epoch {module.epochs_done}/{module.recipe.epochs}: training loss {scores['train'].loss:.4f}, "
                f"test error {scores['test'].top1_error:.2f}%{val} "
                f"({row['images_per_second']:,.0f} images/s, {duration(row['seconds'])})"
            )
        (stop,) = self.ranks.all_reduce_max(max(self.signals, default=0))
        if stop and module.step < module.total_steps:
            raise Interrupted(stop)

    def _tick(self) -> float:
        """The time spent on this epoch so far."""
        now = time.monotonic()
        self.history.epoch_seconds += now - self._ticked
        self._ticked = now
        return self.history.epoch_seconds

    def _save(self) -> None:
        tensors = [tensor for tensor in self.module.network.state_dict().values() if tensor.is_floating_point()]
        sums = torch.stack([tensor.sum() for tensor in (*tensors, self.module.errors.totals.float())])
        if self.ranks.all_reduce_max(int(not sums.isfinite().all()))[0]:
            raise self._divergence()
        captured = self.module.capture()

        def write() -> None:
            self.record.write_checkpoints(captured)
            self.record.write_files("interrupted")

        self.ranks.on_main(write)
        self._saved = time.monotonic()

    def _divergence(self) -> UserError:
        epoch = (self.module.step - 1) // self.module.sampler.steps_per_epoch + 1
        return self.ranks.shared_error(
            f"The loss became NaN or infinite in epoch {epoch}, by step {self.module.step}. Any checkpoint in "
            f"{self.record.folder} is from before that. Lower recipe.lr, or set recipe.warmup or recipe.clip_grad_norm."
        )
