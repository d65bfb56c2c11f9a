"""One bar for the whole run in a terminal, and a line a minute in a log."""

import time
from typing import Any

from lightning.pytorch import Callback
from tqdm import tqdm

from convsmith.core.console import duration, info
from convsmith.data.loaders import Batch
from convsmith.training.module import Training

_SECONDS_PER_LINE = 60


class Progress(Callback):
    def __init__(self, module: Training) -> None:
        self.module = module
        self.bar: tqdm[Any] | None = None

    def on_train_start(self, *_: Any) -> None:
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        total, done = self.module.total_steps, self.module.step
        self.bar = tqdm(total=total, initial=done, bar_format=layout, disable=None, leave=False, dynamic_ncols=True)
        self.first_step, self.images = self.module.step + 1, 0
        self.started = self.shown = time.monotonic()

    def on_train_batch_end(self, _: Any, __: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        assert self.bar is not None
        now, module = time.monotonic(), self.module
        if module.step == self.first_step:  # it includes compiling and starting the workers
            self.started = self.shown = now
            return
        self.images += batch.total
        if now - self.shown < (_SECONDS_PER_LINE if self.bar.disable else 0.2):
            return
        epoch, step = divmod(module.step - 1, module.sampler.steps_per_epoch)
        left = (now - self.started) / (module.step - self.first_step) * (module.total_steps - module.step)
        text = (
            f"epoch {epoch + 1}/{module.recipe.epochs}, batch {step + 1}/{module.sampler.steps_per_epoch}, "
            f"{self.images / (now - self.shown):,.0f} images/s, {duration(left)} left"
        )
        self.shown, self.images = now, 0
        if self.bar.disable:
            info(text)
        else:
            self.bar.n = module.step
            self.bar.set_description_str(text)

    def on_train_epoch_start(self, *_: Any) -> None:
        self.shown, self.images = time.monotonic(), 0

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
