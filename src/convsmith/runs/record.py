"""What a training run has done so far, and the files that say so."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from convsmith.config.root import Config
from convsmith.config.sections import RecipeConfig
from convsmith.core.figures import figure, log_if_wide
from convsmith.core.files import write_csv
from convsmith.core.fingerprint import EARLIER, Code
from convsmith.data.identity import key_of
from convsmith.data.image_set import Splits
from convsmith.data.samplers import TrainingSampler
from convsmith.runs.folder import CURVES, METRICS
from convsmith.runs.provenance import fields_of_setup
from convsmith.runs.result import Best, Result, Status, fields_of_scores, write_result

_SECONDS_PER_PICTURE = 60


@dataclass
class History:
    """Travels in last.ckpt, so a resumed run writes the same files as an uninterrupted one."""

    data_fingerprint: str
    epochs: list[dict[str, Any]] = field(default_factory=list)  # the rows of metrics.csv
    skipped: list[str] = field(default_factory=list)
    batchnorm_images: list[int] = field(default_factory=list)
    provenance: list[dict[str, Any]] = field(default_factory=list)  # of each start that had steps left to take
    epoch_seconds: float = 0.0  # spent on the epoch that is under way
    stopped_early: bool = False  # by a callback
    checkpoint_digest: str | None = None  # of the weights that it was fine-tuned from
    plugins: dict[str, str] = field(default_factory=dict)  # each file's SHA-256
    owns_error_files: bool = False  # whether the folder's files of those names are this run's, and may be replaced
    begun_without: str | None = None  # as in the recipe, for what is too slight to make another method
    code: Code | None = None  # the user's, as of the last start. None if the run began before it was recorded.
    code_changes: list[str] = field(default_factory=list)  # that the user allowed on resuming
    first_for_best: int = 0  # the first row whose weights best.ckpt may still hold

    def note_code(self, code: Code, changes: str, step: int) -> None:
        """A run that has trained with two versions of its code shares a row with neither."""
        earlier = (self.code or {}).get(EARLIER, {})
        if changes:
            self.code_changes.append(f"resumed at step {step:,} with changed code of {changes}")
            earlier = {"": f"0 {key_of(ascii((self.code, self.plugins, step)).encode()):x} 0"}
        if self.code is not None or changes or not step:
            self.code = code | ({EARLIER: earlier} if earlier else {})

    @property
    def best(self) -> Best | None:
        if not self.epochs:
            return None
        validated = "val_top1_error" in self.epochs[0]
        row = (
            min(self.epochs[self.first_for_best :], key=lambda row: row["val_top1_error"])
            if validated
            else self.epochs[-1]
        )
        errors = {name: row[f"test_{name}"] for name in ("top1_error", "top5_error")}
        return Best(epoch=row["epoch"], selected_on="validation" if validated else "last", **errors)


class RunRecord:
    """Every rank has one, and rank 0 writes."""

    def __init__(self, folder: Path, config: Config, splits: Splits, sampler: TrainingSampler, history: History):
        self.folder = folder
        self.config = config
        self.splits = splits
        self.sampler = sampler
        self.history = history
        self._setup = fields_of_setup(config, splits)
        self._drawn = time.monotonic()
        self.written = self.result("interrupted")  # the result that goes with the checkpoint
        self.has_saved = False

    def write(self, status: Status, **fields: Any) -> Result:
        rows = self.history.epochs
        self.written = self.result(status, **fields)
        self.has_saved = True
        if rows:
            write_csv(self.folder / METRICS, rows)
        if status == "finished" or time.monotonic() - self._drawn > _SECONDS_PER_PICTURE:
            self.draw_curves()
        write_result(self.folder, self.written)
        return self.written

    def draw_curves(self) -> None:
        if self.history.epochs:
            draw_curves(self.folder / CURVES, self.config.network.describe(), self.history.epochs)
            self._drawn = time.monotonic()

    def result(self, status: Status, **fields: Any) -> Result:
        history, recipe = self.history, self.config.recipe
        last = history.epochs[-1] if history.epochs else {}
        return Result(
            status=status,
            validation=_columns(last, "val_") or None,
            epochs=last.get("step", 0) // self.sampler.steps_per_epoch,
            schedule_epochs=recipe.schedule_epochs or recipe.epochs,
            best=history.best,
            batchnorm_images=history.batchnorm_images,
            skipped_images=len(history.skipped),
            skipped=history.skipped,
            checkpoint_digest=history.checkpoint_digest,
            plugins=history.plugins,
            code=history.code,
            departures=[*self.departures(), *self.config.data.departures],
            seconds=sum(row["seconds"] for row in history.epochs),
            provenance=history.provenance[-1],
            earlier_provenance=history.provenance[:-1],
            **self._setup | self._of_scored_images(last.get("test_samples")),
            **fields_of_scores(_columns(last, "test_")),
            **fields,
        )

    def _of_scored_images(self, count: int | None) -> dict[str, Any]:
        """`trainer.limit_val_batches` scores the first test images alone."""
        if count is None or count == len(self.splits.test):
            return {}
        return {"test_fingerprint": self.splits.test.take(np.arange(count)).in_content_order().fingerprint()}

    def departures(self) -> list[str]:
        """Why the errors of its weights cannot be compared with published ones, however they are tested."""
        sampler, recipe, history = self.sampler, self.config.recipe, self.history
        last = history.epochs[-1] if history.epochs else None
        lacked = filter(None, (history.begun_without, recipe.begun_without))
        reasons = [*self.splits.departures, *(f"begun without {what}, and resumed with it" for what in lacked)]
        reasons += history.code_changes
        if self.config.trainer.fast_dev_run:
            return [*reasons, "trainer.fast_dev_run"]
        shortened = [fewer_epochs(recipe)] if recipe.epochs < (recipe.full_epochs or 0) else []
        if sampler.steps_per_epoch < sampler.full_steps:
            shortened.append(f"trainer.limit_train_batches: {sampler.steps_per_epoch} of {sampler.full_steps} batches")
        if shortened:
            reasons.append(", with ".join(shortened))
        if last and last["test_samples"] < len(self.splits.test):
            reasons.append(f"trainer.limit_val_batches: {last['test_samples']:,} of {len(self.splits.test):,} images")
        if last and history.stopped_early:
            total = recipe.epochs * sampler.steps_per_epoch
            reasons.append(
                f"stopped early by a callback in epoch {last['epoch']} of {recipe.epochs}, "
                f"after {last['step']:,} of {total:,} steps"
            )
        if recipe.schedule_epochs not in (None, recipe.epochs):
            restarted = ", which then began again" if recipe.restarts else ""
            reasons.append(f"{recipe.epochs} epochs on a schedule of {recipe.schedule_epochs}{restarted}")
        if history.skipped:
            reasons.append(f"unreadable training images skipped: {len(history.skipped):,}")
        return reasons


def fewer_epochs(recipe: RecipeConfig) -> str:
    return f"{recipe.epochs} of the recipe's {recipe.full_epochs} epochs"


def _columns(row: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)}


def draw_curves(path: Path, title: str, rows: Sequence[Mapping[str, float]]) -> None:
    epochs = [row["epoch"] for row in rows]
    marker = "o" if len(rows) <= 30 else ""
    with figure(path, 10, 3.2, pdf=False, layout=False) as canvas:  # finding a layout would draw it twice
        canvas.subplots_adjust(left=0.07, right=0.99, bottom=0.14, top=0.88, wspace=0.3)
        canvas.suptitle(title)
        loss, error, rate = canvas.subplots(1, 3)
        for axes, metric in ((loss, "loss"), (error, "top1_error")):
            for part, name in (("train", "training"), ("test", "test"), ("val", "validation")):
                if f"{part}_{metric}" in rows[0]:
                    axes.plot(epochs, [row[f"{part}_{metric}"] for row in rows], marker=marker, label=name)
        rate.plot(epochs, [row["lr"] for row in rows], marker=marker, color="black")
        log_if_wide(loss, "y")
        for axes, label in ((loss, "Loss"), (error, "Top-1 error (%)"), (rate, "Learning rate at the epoch's end")):
            axes.set(xlabel="Epoch", ylabel=label)
            axes.locator_params("x", integer=True, min_n_ticks=1)
        error.set_ylim(bottom=0)
        rate.set_ylim(bottom=0)
        loss.legend()
