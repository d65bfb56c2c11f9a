import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from convsmith.core.console import duration, info
from convsmith.data.readers import Batch

_SECONDS_PER_LINE = 60
_SECONDS_PER_REFRESH = 0.2


class Progress(Callback):
    """One bar for the whole run in a terminal, or a line a minute in a log."""

    bar: "tqdm[Any] | None" = None
    loss: float | None = None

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

    def on_exception(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def _restart_rate(self, *_: Any) -> None:
        self.shown = time.monotonic()
        self.images = 0

    on_train_end: Any = on_exception
    on_train_epoch_start: Any = _restart_rate
