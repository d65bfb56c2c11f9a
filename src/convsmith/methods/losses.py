"""The training loss."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def class_weights(labels: np.ndarray, classes: int) -> Tensor:
    """Each class weighs the same in all, and the mean over the images is 1, so that the rate keeps its meaning."""
    counts = np.bincount(labels, minlength=classes)
    return torch.from_numpy(len(labels) / np.count_nonzero(counts) / counts.clip(min=1)).float()


def summed_loss(logits: Tensor, targets: Tensor, smoothing: float, weights: Tensor | None) -> Tensor:
    """Cross-entropy with labels, or with the class probabilities of a mixed batch."""
    if weights is None:
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing).sum()
    # PyTorch's own `weight` would also weigh the smoothing, and so draw every image towards the rare classes.
    weighted = weights * (F.one_hot(targets, len(weights)) if targets.ndim == 1 else targets)
    per_image = weighted.sum(1)
    losses = F.cross_entropy(logits, weighted / per_image[:, None], reduction="none", label_smoothing=smoothing)
    return (per_image * losses).sum()
