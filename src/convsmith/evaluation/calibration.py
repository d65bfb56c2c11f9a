"""The expected calibration error (Naeini et al., 2015; Guo et al., 2017)."""

import numpy as np
from torch import Tensor

from convsmith.evaluation.metrics import Measurement, predicted_classes
from convsmith.runs.result import Table


def calibration_error(logits: Tensor, labels: Tensor, bins: int) -> Measurement:
    """The mean gap between confidence and accuracy, in percent. A bin holds its upper edge, and not its lower one.

    torchmetrics sums in float32, and does not give the bins that a reliability diagram needs.
    """
    confidences = logits.softmax(1).amax(1).double().numpy()
    is_right = (predicted_classes(logits) == labels).numpy()
    edges = np.linspace(0, 1, bins + 1)
    places = np.searchsorted(edges[1:-1], confidences)
    images, confidence, right = (np.bincount(places, weights, bins) for weights in (None, confidences, is_right))
    table: Table = [
        {
            "above": float(100 * edges[place]),
            "up_to": float(100 * edges[place + 1]),
            "images": int(count),
            "confidence": float(100 * confidence[place] / max(count, 1)),
            "accuracy": float(100 * right[place] / max(count, 1)),
        }
        for place, count in enumerate(images)
    ]
    return Measurement(float(100 * np.abs(confidence - right).sum() / len(labels)), table)
