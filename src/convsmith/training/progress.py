import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from convsmith.core.console import duration, info
from convsmith.data.readers import Batch
from convsmith.runs.record import History

_SECONDS_PER_LINE = 60
_SECONDS_PER_REFRESH = 0.2


class Progress(Callback):
    """One bar for the whole run in a terminal, or a line a minute in a log; and a line for each epoch."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.bar: tqdm[Any] | None = None
        self.loss: float | None = None
        self.epoch_ended = False

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self.total_steps = int(trainer.estimated_stepping_batches)
        self.first_step = trainer.global_step + 1
        self.bar = tqdm(
            total=self.total_steps,
            initial=trainer.global_step,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            disable=None,  # outside a terminal
            leave=False,
            dynamic_ncols=True,
        )

    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        self._show_epoch(trainer)
        self._restart_rate()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        assert self.bar is not None
        step, now = trainer.global_step, time.monotonic()
        # Reading the loss waits for a GPU, so there it is read when the loggers read it anyway.
        if module.device.type == "cpu" or step % module.config.trainer.log_every_n_steps == 0:
            *_, summed_loss, images = module.train_metrics.totals.tolist()
            self.loss = summed_loss / max(images, 1)
        if step == self.first_step:  # it includes compiling and starting the workers
            self.started = now
            self._restart_rate()
            return
        self.images += batch.total
        if now - self.shown < (_SECONDS_PER_LINE if self.bar.disable else _SECONDS_PER_REFRESH):
            return

        seconds_left = (now - self.started) / (step - self.first_step) * (self.total_steps - step)
        loss = "" if self.loss is None else f"loss {self.loss:.4f}, "
        text = (
            f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}, "
            f"batch {batch_idx + 1}/{trainer.num_training_batches}, {loss}"
            f"{self.images / (now - self.shown):,.0f} images/s, {duration(seconds_left)} left"
        )
        self._restart_rate()
        if self.bar.disable:
            info(text)
        else:
            self.bar.n = step
            self.bar.set_description_str(text)

    def on_train_epoch_end(self, *_: Any) -> None:
        self.epoch_ended = True  # its line waits until the epoch has been saved

    def on_train_end(self, trainer: Trainer, _: Any) -> None:
        self._show_epoch(trainer)
        self.on_exception()

    def on_exception(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def _restart_rate(self) -> None:
        self.shown = time.monotonic()
        self.images = 0

    def _show_epoch(self, trainer: Trainer) -> None:
        if not self.epoch_ended:
            return
        self.epoch_ended = False
        row = self.history.epochs[-1]
        validation = f", validation {row['val_top1_error']:.2f}%" if "val_top1_error" in row else ""
        info(
            f"Epoch {row['epoch']}/{trainer.max_epochs}: training loss {row['train_loss']:.4f}, "
            f"test error {row['test_top1_error']:.2f}%{validation} "
            f"({row['images_per_second']:,.0f} images/s, {duration(row['seconds'])})"
        )
