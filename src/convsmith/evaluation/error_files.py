"""The files that show what went wrong on the test images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from convsmith.analysis.pictures import draw_images
from convsmith.core.figures import figure, short
from convsmith.core.files import write_csv
from convsmith.core.messages import warn
from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ImageSet
from convsmith.data.transforms import EvalTransform
from convsmith.evaluation.metrics import Predictions
from convsmith.runs.folder import CONFUSION, MISTAKES, PER_CLASS, PREDICTIONS

_MISTAKES_SHOWN = 24
_MOST_NAMED = 30
_PAIRS = 25


def write_error_files(
    folder: Path, predictions: Predictions, images: ImageSet, names: Sequence[str], transform: EvalTransform
) -> None:
    errors = {
        label: (count, error)
        for label, count, error in zip(*map(np.ndarray.tolist, predictions.class_errors()), strict=True)
    }
    per_class = [(name, *errors.get(label, (0, None))) for label, name in enumerate(names)]
    write_csv(
        folder / PER_CLASS, [dict(zip(("class", "samples", "top1_error"), row, strict=True)) for row in per_class]
    )

    columns = predictions.labels.tolist(), predictions.predicted.tolist(), predictions.confidences.tolist()
    rows = [
        {"file": images.name(index), "label": names[label], "class_1": names[taken], "probability_1": round(share, 6)}
        for index, (label, taken, share) in enumerate(zip(*columns, strict=True))
    ]
    write_csv(folder / PREDICTIONS, rows)
    draw_confusion(folder / CONFUSION, predictions, names)

    (folder / MISTAKES).unlink(missing_ok=True)  # from before epochs were added
    if mistakes := predictions.surest_mistakes(_MISTAKES_SHOWN):
        captions = [
            (Path(row["file"]).name, f"is {row['label']}", f"{row['probability_1']:.0%} {row['class_1']}")
            for row in (rows[index] for index in mistakes)
        ]
        try:
            draw_images(folder / MISTAKES, [transform(images.open(index)) for index in mistakes], captions)
        except BrokenImage as error:  # the result stands without the picture
            warn(f"{MISTAKES} was not drawn: {error}.")


def draw_confusion(path: Path, predictions: Predictions, names: Sequence[str]) -> None:
    """Few classes get a table with names and counts. Many get an overview, beside the commonest confusions."""
    classes = np.union1d(predictions.labels, predictions.predicted)
    if len(classes) <= _MOST_NAMED:
        side = 3.5 + 0.25 * len(classes)
        with figure(path, side, side, pdf=False) as canvas:
            _draw_table(canvas.subplots(), predictions, classes, names)
        return
    with figure(path, 13, 6.5, pdf=False) as canvas:
        left, right = canvas.subplots(1, 2, width_ratios=(2, 1))
        _draw_overview(left, predictions, len(names))
        _draw_pairs(right, predictions, names)


def _draw_table(axes: Axes, predictions: Predictions, classes: np.ndarray, names: Sequence[str]) -> None:
    labels, predicted, counts = predictions.confusions()
    rows, columns = np.searchsorted(classes, labels), np.searchsorted(classes, predicted)
    shares = np.zeros((len(classes), len(classes)))
    shares[rows, columns] = counts / np.bincount(predictions.labels)[labels]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column, count in zip(rows, columns, counts, strict=True):
        color = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), color=color, fontsize=7, ha="center", va="center", in_layout=False)
    shown = [short(names[label]) for label in classes]
    axes.set_xticks(range(len(classes)), shown, rotation=90)
    axes.set_yticks(range(len(classes)), shown)
    axes.set(xlabel="Predicted class", ylabel="True class", title="Images, shaded by their share of the row")
    axes.grid(False)


def _draw_overview(axes: Axes, predictions: Predictions, classes: int) -> None:
    """Dots, since a cell of a large matrix is smaller than a pixel and would vanish."""
    labels, predicted, counts = predictions.confusions()
    shares = counts / np.bincount(predictions.labels)[labels]
    order = np.argsort(shares)
    area = max(1.5, 360 / classes) ** 2
    dots = axes.scatter(
        predicted[order], labels[order], area, shares[order], marker="s", cmap="viridis_r", vmin=0, vmax=1, lw=0
    )
    axes.figure.colorbar(dots, label="Share of the true class", shrink=0.6)
    axes.set(xlim=(-1, classes), ylim=(classes, -1), aspect=1, xlabel="Predicted class", ylabel="True class")
    axes.grid(False)


def _draw_pairs(axes: Axes, predictions: Predictions, names: Sequence[str]) -> None:
    labels, predicted, counts = predictions.confusions()
    wrong = np.flatnonzero(labels != predicted)
    worst = wrong[np.argsort(-counts[wrong], kind="stable")[:_PAIRS]]
    axes.barh(range(len(worst)), counts[worst])
    axes.set_yticks(range(len(worst)), [f"{short(names[labels[i]])} → {short(names[predicted[i]])}" for i in worst])
    axes.set(xlabel="Images", ylim=(_PAIRS, -1), title="The commonest confusions")
    axes.locator_params("x", integer=True)
