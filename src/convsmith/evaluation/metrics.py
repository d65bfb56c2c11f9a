"""Predictions, loss and errors, which count each image once however the images are spread over batches and ranks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric

from convsmith.config.root import Config
from convsmith.core.fingerprint import code_of_parts
from convsmith.core.messages import UserError, info, warn
from convsmith.core.registry import PartConfig
from convsmith.core.seeding import seeded
from convsmith.data.loaders import Batch, rank_and_world_size
from convsmith.evaluation.metric_files import show_details
from convsmith.runs.result import MetricDetails, Result, Table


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


@dataclass(frozen=True)
class Measurement:
    """What a metric gives. A user's gives the value alone."""

    value: float
    table: Table = field(default_factory=list)
    device: str | None = None


@dataclass(frozen=True)
class Scores:
    top1_error: float  # percent
    top5_error: float
    loss: float
    samples: int
    metrics: dict[str, float] = field(default_factory=dict)  # the registered ones
    details: dict[str, MetricDetails] = field(default_factory=dict, compare=False, repr=False)  # of those
    predictions: Predictions | None = field(default=None, compare=False, repr=False)  # of an evaluation

    def numbers(self) -> dict[str, Any]:
        """Every metric by its name, and the number of images."""
        numbers = {name: getattr(self, name) for name in ("top1_error", "top5_error", "loss", "samples")}
        if self.predictions:
            numbers["mean_class_error"] = float(self.predictions.class_errors()[2].mean())
        return numbers | self.metrics

    def with_measurements(self, measurements: Mapping[str, Measurement], config: Config) -> "Scores":
        metrics, details = dict(self.metrics), dict(self.details)
        for name, found in measurements.items():
            details[name] = MetricDetails(device=found.device)
            if math.isfinite(found.value):
                metrics[name], details[name].table = found.value, found.table
            elif rank_and_world_size()[0] == 0:  # the training is sound, and goes on
                warn(f"metrics={name} gave {found.value}, which is left out.")
        in_order = {name: metrics[name] for name in config.metric if name in metrics}
        return replace(self, metrics=in_order, details=details)

    @property
    def wrong(self) -> int:
        return round(self.top1_error * self.samples / 100)

    def describe(self) -> str:
        registered = "".join(f", {name} {value:.4g}" for name, value in self.metrics.items())
        return f"top-1 {self.top1_error:.2f}%, top-5 {self.top5_error:.2f}%, loss {self.loss:.4f}{registered}"


def predicted_classes(logits: Tensor) -> Tensor:
    """Ties are broken as in the top-1 error."""
    return _top_five(logits)[:, 0]


def _top_five(logits: Tensor) -> Tensor:
    return logits.topk(min(5, logits.shape[1])).indices


class ErrorMetrics(Metric):
    """With fewer than five classes, the top five hold every class and the top-5 error is 0."""

    full_state_update = False
    totals: Tensor  # wrong at top-1, wrong at top-5, loss, images

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("totals", torch.zeros(4, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor, summed_loss: Tensor) -> None:
        misses = _top_five(logits) != labels[:, None]
        counts = misses[:, 0].sum(), misses.all(1).sum(), summed_loss, labels.new_full((), len(labels))
        # Not in place: trainer.test leaves an inference tensor here, which only inference mode may change.
        self.totals = self.totals + torch.stack([count.double() for count in counts])

    def summed_loss(self) -> float:
        """On this rank so far. Reading it waits for a GPU."""
        return float(self.totals[2])

    def compute(self) -> Tensor:
        return self.totals.clone()

    def scores(self) -> Scores:
        """The means over all ranks, every one of which must call this."""
        with self.sync_context():
            top1, top5, loss, images = self.totals.tolist()
        divisor = max(images, 1)
        return Scores(100 * top1 / divisor, 100 * top5 / divisor, loss / divisor, int(images))


class EvaluationMetrics(ErrorMetrics):
    """Also keeps each image's prediction, and for registered metrics its logits, until the scores are asked for."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self._keeps_logits = not all(part.supports("network") for part in config.metric.values())
        self._batches: list[tuple[Tensor, ...]] = []
        self._scores: Scores | None = None

    def record(self, batch: Batch, logits: Tensor) -> None:
        self.update(logits, batch.labels, F.cross_entropy(logits, batch.labels, reduction="sum"))
        answers = predicted_classes(logits), logits.softmax(1).amax(1)
        kept_logits = logits if self._keeps_logits else logits.new_empty(len(logits), 0)
        self._batches.append((torch.from_numpy(batch.indices), batch.labels, *answers, kept_logits))
        self._scores = None

    def reset(self) -> None:
        super().reset()
        self._batches, self._scores = [], None

    def scores(self) -> Scores:
        """The first call after a pass gathers from all ranks. The logs, the history and the result share its answer."""
        self._scores = self._scores or self._gather(super().scores())
        return self._scores

    def _gather(self, means: Scores) -> Scores:
        if not means.samples:
            return means
        mine = [torch.cat(column).cpu().numpy() for column in zip(*self._batches, strict=True)]
        everyone = [mine] * rank_and_world_size()[1]
        if len(everyone) > 1:
            dist.all_gather_object(everyone, mine)
        indices, *columns = map(np.concatenate, zip(*filter(None, everyone), strict=True))
        labels, predicted, confidences, logits = (column[indices.argsort()] for column in columns)
        scores = replace(means, predictions=Predictions(labels, predicted, confidences))
        return scores.with_measurements(registered_metrics(self.config, logits, labels), self.config)


def registered_metrics(config: Config, logits: np.ndarray, labels: np.ndarray) -> dict[str, Measurement]:
    """Those of `config.metrics` that take a whole split's logits. Each gets copies on the CPU, which it may change."""
    measurements = {}
    for name, part in config.metric.items():
        if not part.supports("network"):
            with seeded(config.seed):
                measurements[name] = _as_measurement(part.bind()(torch.tensor(logits), torch.tensor(labels)), part)
    return measurements


def _as_measurement(value: Any, part: PartConfig) -> Measurement:
    if isinstance(value, Measurement):
        return value
    if isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, Real):
        found = f"the shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise UserError(f"{part.label} gave {found}, and must give one number.")
    return Measurement(float(value))


def wanted_details(config: Config) -> dict[str, MetricDetails]:
    """The keys and the code of each metric that a config asks for."""
    code = code_of_parts(config.metric.values())
    return {
        name: MetricDetails(
            settings=part.model_dump(mode="json", exclude={"name", "kind"}), code=code.get(part.label, {})
        )
        for name, part in config.metric.items()
    }


def final_details(config: Config, scores: Scores, validation: Scores | None = None) -> dict[str, MetricDetails]:
    """With the keys and the code, which is too slow to read after every epoch."""
    details = wanted_details(config)
    for name, found in details.items():
        found.device, found.table = scores.details[name].device, scores.details[name].table
        found.validation_table = validation.details[name].table if validation else []
    return details


def final_fields(
    config: Config, scores: Scores, other_sizes: Mapping[int, Scores], validation: Scores | None = None
) -> dict[str, Any]:
    """The fields that only a finished result has, from the test scores at the usual size and at any others."""
    assert scores.predictions is not None
    return {
        "guessing_error": scores.predictions.guessing_error,
        "other_sizes": {str(size): found.numbers() for size, found in other_sizes.items()},
        "metric_details": final_details(config, scores, validation),
    }


def show_result(result: Result, scores: Scores, other_sizes: dict[int, Scores], names: Sequence[str]) -> None:
    """The test errors of a run's last epoch or of a checkpoint. `names` are those of the classes."""
    for size, found in {result.test_size: scores, **other_sizes}.items():
        info(f"Test error at {size}×{size}: {found.describe()} ({found.wrong:,} of {found.samples:,} wrong)")
    show_details(result.metric_details)
    best = result.best
    if best and best.epoch < (result.epochs or 0):
        info(f"Best epoch, chosen on {best.selected_on} data: {best.epoch}, test error {best.top1_error:.2f}%")
    if result.departures:
        info(f"Not comparable with published errors: {'; '.join(result.departures)}.")

    predictions = scores.predictions
    assert predictions is not None
    classes, counts, errors = predictions.class_errors()
    worst = errors.argmax()
    highest = f"; the highest is {errors[worst]:.2f}%, on '{names[classes[worst]]}'" if errors[worst] else ""
    info(f"Mean error over the classes: {errors.mean():.2f}%{highest}")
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
            "More epochs, a pretrained checkpoint= or recipe.balance=logits may help."
        )
