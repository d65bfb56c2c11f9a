"""The files that show what went wrong on the test images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convsmith.analysis.pictures import draw_images
from convsmith.core.console import warn
from convsmith.core.files import write_csv
from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ImageSet
from convsmith.data.transforms import EvalTransform
from convsmith.evaluation.confusion import draw_confusion
from convsmith.evaluation.predictions import Predictions
from convsmith.runs.folder import CONFUSION, MISTAKES, PER_CLASS, PREDICTIONS

_MISTAKES_SHOWN = 24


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
