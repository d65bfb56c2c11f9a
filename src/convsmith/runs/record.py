"""What a training run has done so far, and the files that say so."""

import time
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from convsmith.config.root import Config
from convsmith.core.files import write_csv
from convsmith.data.image_set import Splits
from convsmith.runs.curves import draw_curves
from convsmith.runs.folder import BEST, LAST, METRICS
from convsmith.runs.result import Best, Result, Status, facts, write_result
from convsmith.training.module import Training
from convsmith.weights.files import Weights, write_checkpoint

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

    @property
    def best(self) -> Best | None:
        if not self.epochs:
            return None
        validated = "val_top1_error" in self.epochs[0]
        row = min(self.epochs, key=lambda row: row["val_top1_error" if validated else "test_top1_error"])
        errors = {name: row[f"test_{name}"] for name in ("top1_error", "top5_error")}
        return Best(epoch=row["epoch"], selected_on="validation" if validated else "test", **errors)


@dataclass
class Record:
    """Only rank 0 calls the methods that write."""

    folder: Path
    config: Config
    splits: Splits
    module: Training
    history: History
    _drawn: float = float("-inf")

    def write_checkpoints(self, captured: dict[str, Any]) -> None:
        """best.ckpt goes first: if the process dies between the two, the epoch is repeated and writes it again."""
        module, best = self.module, self.history.best

        def write(name: str, **training: Any) -> None:
            tensors, training["epochs"] = module.evaluated.state_dict(), module.epochs_done
            write_checkpoint(
                self.folder / name, Weights("", tensors, self.config.plain(), self.splits.classes, training)
            )

        if module.at_epoch_end and best and best.epoch == module.epochs_done:
            write(BEST, best=best.model_dump())
        write(LAST, state=captured, history=asdict(self.history))

    def write_files(self, status: Status, **fields: Any) -> Result:
        rows = self.history.epochs
        if rows:
            write_csv(self.folder / METRICS, rows)
        result = self.result(status, **fields)
        if rows and (status != "interrupted" or time.monotonic() - self._drawn > _SECONDS_PER_PICTURE):
            draw_curves(self.folder / "curves.png", self.config.network.describe(), rows)
            self._drawn = time.monotonic()
        write_result(self.folder, result)
        return result

    def result(self, status: Status, **fields: Any) -> Result:
        history = self.history
        last = history.epochs[-1] if history.epochs else {}

        def scores(part: str) -> dict[str, Any]:
            return {key.removeprefix(part): value for key, value in last.items() if key.startswith(part)}

        return Result(
            status=status,
            **scores("test_"),
            validation=scores("val_") or None,
            epochs=len(history.epochs),
            best=history.best,
            batchnorm_images=history.batchnorm_images,
            skipped_images=len(history.skipped),
            skipped=history.skipped,
            departures=self._departures(),
            seconds=sum(row["seconds"] for row in history.epochs),
            **self._constants,
            **fields,
        )

    @cached_property
    def _constants(self) -> dict[str, Any]:
        return {
            **facts(self.config),
            "schedule_epochs": self.config.recipe.schedule_epochs or self.config.recipe.epochs,
            "packed_data": self.splits.packed,
            "provenance": self.history.provenance[-1],
            "earlier_provenance": self.history.provenance[:-1],
        }

    def _departures(self) -> list[str]:
        sampler, recipe, reasons = self.module.sampler, self.config.recipe, list(self.splits.departures)
        if sampler.steps_per_epoch < sampler.full_steps:
            reasons.append(f"trainer.limit_train_batches: {sampler.steps_per_epoch} of {sampler.full_steps} batches")
        if recipe.schedule_epochs not in (None, recipe.epochs):
            reasons.append(f"{recipe.epochs} epochs on a schedule of {recipe.schedule_epochs}")
        if self.history.skipped:
            reasons.append(f"unreadable training images skipped: {len(self.history.skipped):,}")
        return reasons
