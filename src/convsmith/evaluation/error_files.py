"""The files that show what a network made of images: its errors by class, its mistakes and its heatmaps."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from PIL import Image
from torch import Tensor

from convsmith.analysis.evidence import Vocabulary, find_evidence, overlay
from convsmith.analysis.pictures import draw_images
from convsmith.core.figures import figure, short
from convsmith.core.files import atomic, write_csv
from convsmith.core.messages import warn
from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ImageSet
from convsmith.data.loaders import Batch
from convsmith.data.transforms import EvalTransform
from convsmith.evaluation.metrics import Predictions
from convsmith.models.classifier import Classifier
from convsmith.runs.folder import CONFUSION, MISTAKES, PER_CLASS, PREDICTIONS

_MISTAKES_SHOWN = 24
_MOST_NAMED = 30
_PAIRS = 25
MAPS, SHEET, WORDS, WORD_TABLE = HEATMAP_FILES = "heatmaps", "heatmaps.png", "words", "words.csv"
_ON_THE_SHEET = 32
_IMAGES_PER_PASS = 8  # a pass keeps its activations


def write_error_files(
    folder: Path, predictions: Predictions, images: ImageSet, names: Sequence[str], transform: EvalTransform
) -> None:
    per_class = [{"class": name, "samples": 0, "top1_error": None} for name in names]
    for label, count, error in zip(*predictions.class_errors(), strict=True):
        per_class[label] |= {"samples": int(count), "top1_error": float(error)}
    write_csv(folder / PER_CLASS, per_class)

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


class HeatmapWriter:
    def __init__(self, folder: Path, network: Classifier, images: ImageSet, names: Sequence[str]) -> None:
        self.folder, self.network, self.images, self.names = folder, network, images, names
        self.vocabulary = Vocabulary()
        self._sheet: list[Tensor] = []
        self._captions: list[tuple[str, str]] = []

    def add(self, batch: Batch, inputs: Tensor) -> Tensor:
        """Runs the network, writes a map for each image, and returns the logits."""
        logits = []
        for start in range(0, len(inputs), _IMAGES_PER_PASS):
            part = slice(start, start + _IMAGES_PER_PASS)
            evidence, indices = find_evidence(self.network, inputs[part]), batch.indices[part]
            labels = evidence.logits.topk(1).indices[:, 0].tolist()
            if evidence.words is not None:
                self.vocabulary.add(evidence, torch.from_numpy(indices), labels)
            for index, pixels, heat, label in zip(indices, batch.pixels[part], evidence.maps, labels, strict=True):
                self._write_map(index, overlay(pixels, heat), label)
            logits.append(evidence.logits)
        return torch.cat(logits)

    def path_of(self, index: int) -> str:
        """That of an image's map, from the folder."""
        return f"{MAPS}/{index:05d}_{_as_file_name(Path(self.images.name(index)).stem)}.png"

    def _write_map(self, index: int, picture: Tensor, label: int) -> None:
        with atomic(self.folder / self.path_of(index)) as file:
            Image.fromarray(picture.numpy()).save(file, "PNG")
        if len(self._sheet) < _ON_THE_SHEET:
            self._sheet.append(picture)
            self._captions.append((self.images.name(index), self.names[label]))

    def finish(self, transform: EvalTransform) -> None:
        draw_images(self.folder / SHEET, self._sheet, self._captions)
        vocabulary, rows = self.vocabulary, []
        for label in sorted(vocabulary.images_per_class):
            pictures, captions, name = [], [], self.names[label]
            for word, weight in vocabulary.words_of(label).items():
                patches = vocabulary.patches_of(word)
                for patch in patches:
                    file = self.images.name(patch.image)
                    place = {"file": file, "row": patch.row, "column": patch.column, "activation": patch.activation}
                    rows.append({"class": name, "word": word, "evidence": weight, **place})
                    pictures.append(vocabulary.cut(transform(self.images.open(patch.image)), patch))
                    captions.append((f"word {word}: {weight:+.2g}", file))
            draw_images(self.folder / WORDS / f"{label}_{_as_file_name(name)}.png", pictures, captions, len(patches))
        if rows:
            write_csv(self.folder / WORD_TABLE, rows)


def _as_file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)[:50]
