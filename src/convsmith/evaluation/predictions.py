"""What a network made of each test image, and what that says of each class."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """For the first images of a set, in its order: all of them, unless the evaluation was limited."""

    labels: np.ndarray
    predicted: np.ndarray
    confidences: np.ndarray  # the probability of the predicted class

    @property
    def wrong(self) -> np.ndarray:
        return self.labels != self.predicted

    def class_errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The classes that have images, their numbers of images, and their top-1 errors in percent."""
        classes, places, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        return classes, counts, 100 * np.bincount(places, self.wrong) / counts

    @property
    def mean_class_error(self) -> float:
        return float(self.class_errors()[2].mean())

    @property
    def guessing_error(self) -> float | None:
        """Of always answering with the commonest class. With one class, that says nothing."""
        counts = self.class_errors()[1]
        return float(100 * (counts.sum() - counts.max()) / counts.sum()) if len(counts) > 1 else None

    def confusions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair of a label and a prediction that occurs, and how often."""
        pairs, counts = np.unique(np.stack([self.labels, self.predicted]), axis=1, return_counts=True)
        return pairs[0], pairs[1], counts

    def surest_mistakes(self, count: int) -> list[int]:
        wrong = np.flatnonzero(self.wrong)
        return wrong[np.argsort(-self.confidences[wrong], kind="stable")[:count]].tolist()
