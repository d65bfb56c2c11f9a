"""The confusion matrix, as a figure that can be read at any number of classes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from convsmith.core.figures import figure, short
from convsmith.evaluation.predictions import Predictions

_MOST_NAMED = 30
_PAIRS = 25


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
