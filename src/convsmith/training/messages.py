"""What a run prints before and after its epochs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convsmith.analysis.complexity import describe_size
from convsmith.core.console import duration, info, show_fields
from convsmith.core.devices import device_name
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.metrics import Scores
from convsmith.evaluation.predictions import Predictions
from convsmith.runs.record import RunRecord
from convsmith.runs.result import Result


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
    method = [config.recipe.describe(), config.optimizer.name]
    method += [part.label for part in (config.part("loss"), config.part("augment")) if not part.is_default]
    unsmoothed = config.recipe.label_smoothing and config.part("loss").needs_plugin
    fields = {
        "Network": config.network.describe(),
        "Size": describe_size(config.network, config.data.image_size),
        "Weights": origin,
        "Data": config.data.describe(record.splits),
        "Recipe": f"{', '.join(method)}, seed {config.seed}",
        "Note": unsmoothed and "label smoothing applies only if your loss reads step.label_smoothing",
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


def show_result(result: Result, scores: Scores, other_sizes: dict[int, Scores]) -> None:
    info(f"Test error after the last epoch: {scores.describe()} ({scores.samples:,} images)")
    for size, other in other_sizes.items():
        info(f"At {size}×{size}: {other.describe()}")
    best = result.best
    if best and best.epoch < (result.epochs or 0):
        info(f"Best epoch, chosen on {best.selected_on} data: {best.epoch}, test error {best.top1_error:.2f}%")
    if result.departures:
        info(f"Not comparable with published errors: {'; '.join(result.departures)}.")


def show_class_errors(result: Result, predictions: Predictions, names: Sequence[str]) -> None:
    classes, counts, errors = predictions.class_errors()
    worst = errors.argmax()
    highest = f"; the highest is {errors[worst]:.2f}%, on '{names[classes[worst]]}'" if errors[worst] else ""
    info(f"Mean error over the classes: {predictions.mean_class_error:.2f}%{highest}")
    if result.no_better_than_guessing:
        info(
            f"This is no better than always guessing the commonest class, '{names[classes[counts.argmax()]]}', "
            f"which gives {result.guessing_error:.2f}% error."
        )
    favorite = int(np.bincount(predictions.predicted).argmax())
    given, due = (predictions.predicted == favorite).sum(), (predictions.labels == favorite).sum()
    if given > max(result.samples / 2, 1.5 * due):
        info(
            f"It gave {given:,} of the {result.samples:,} images to '{names[favorite]}', which has {due:,}. "
            "More epochs, a pretrained checkpoint= or recipe.balance=sample may help."
        )
