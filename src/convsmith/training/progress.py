"""What a run prints before, during and after its epochs."""

import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from convsmith.analysis.complexity import describe_network
from convsmith.core.devices import device_name
from convsmith.core.messages import duration, info, show_fields
from convsmith.data.loaders import Batch
from convsmith.distributed.ranks import Ranks
from convsmith.runs.record import RunRecord

_SECONDS_PER_LINE = 60
_SECONDS_PER_REFRESH = 0.2


def show_header(record: RunRecord, ranks: Ranks, origin: str | None) -> None:
    config = record.config
    device = device_name(ranks.device)
    if ranks.world_size > 1:
        device = f"{ranks.world_size} × {device}"
    fast_path = record.history.provenance[-1].get("fast_path", {})
    candidates = [
        f"{name}: {outcome if isinstance(outcome, str) else f'{1000 * outcome:,.1f} ms'}"
        for name, outcome in fast_path.get("candidates", {}).items()
    ]
    method = [config.recipe.describe(record.sampler.steps_per_epoch)]
    if not config.recipe.is_probe:
        unit = " (the rate is in percent of each tensor's size)" if config.optimizer.kind == "adam_relative" else ""
        method.append(config.optimizer.name + unit)
    method += [part.label for part in (config.part("loss"), config.part("augment")) if not part.is_default]
    unsmoothed = config.recipe.label_smoothing and config.part("loss").needs_plugin
    fields = {
        **describe_network(config.network, config.data.image_size),
        "Weights": origin,
        "Data": config.data.describe(record.splits),
        "Recipe": f"{', '.join(method)}, seed {config.seed}",
        "Note": unsmoothed and "label smoothing applies only if your loss reads step.label_smoothing",
        "Sizes": len(config.recipe.sizes) > 1 and "errors are measured at full size, so they stay high until the last",
        "Device": f"{device}, {config.trainer.training_precision()}",
        "Path": fast_path and f"{fast_path['chosen']} ({'; '.join(candidates)})",
        "Folder": record.folder,
    }
    show_fields({name: text for name, text in fields.items() if text})


def show_epoch(row: dict[str, Any], epochs: int | None) -> None:
    validation = f", validation {row['val_top1_error']:.2f}%" if "val_top1_error" in row else ""
    info(
        f"Epoch {row['epoch']}/{epochs}: training loss {row['train_loss']:.4f}, "
        f"test error {row['test_top1_error']:.2f}%{validation} "
        f"({row['images_per_second']:,.0f} images/s, {duration(row['seconds'])})"
    )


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
