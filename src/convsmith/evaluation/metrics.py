"""Loss and errors, as means over images however those are spread over batches and ranks."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric

from convsmith.data.loaders import rank_and_world_size
from convsmith.data.readers import Batch
from convsmith.evaluation.predictions import Predictions


@dataclass(frozen=True)
class Scores:
    top1_error: float  # percent
    top5_error: float
    loss: float
    samples: int
    predictions: Predictions | None = field(default=None, compare=False, repr=False)  # of an evaluation

    def numbers(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("top1_error", "top5_error", "loss", "samples")}
        return numbers | ({"mean_class_error": self.predictions.mean_class_error} if self.predictions else {})

    @property
    def wrong(self) -> int:
        return round(self.top1_error * self.samples / 100)

    def describe(self) -> str:
        return f"top-1 {self.top1_error:.2f}%, top-5 {self.top5_error:.2f}%, loss {self.loss:.4f}"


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

    def compute(self) -> Tensor:
        return self.totals.clone()

    def scores(self) -> Scores:
        """The means over all ranks, every one of which must call this."""
        with self.sync_context():
            top1, top5, loss, images = self.totals.tolist()
        divisor = max(images, 1)
        return Scores(100 * top1 / divisor, 100 * top5 / divisor, loss / divisor, int(images))


class EvaluationMetrics(ErrorMetrics):
    """Also keeps each image's prediction, on the device until the scores are asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._batches: list[tuple[np.ndarray, Tensor, Tensor, Tensor]] = []

    def record(self, batch: Batch, logits: Tensor) -> None:
        self.update(logits, batch.labels, F.cross_entropy(logits, batch.labels, reduction="sum"))
        self._batches.append((batch.indices, batch.labels, _top_five(logits)[:, 0], logits.softmax(1).amax(1)))

    def reset(self) -> None:
        super().reset()
        self._batches = []

    def scores(self) -> Scores:
        scores = super().scores()
        if not scores.samples:
            return scores
        indices, *tensors = zip(*self._batches, strict=True)
        mine = [np.concatenate(indices), *(torch.cat(column).cpu().numpy() for column in tensors)]
        everyone = [mine] * rank_and_world_size()[1]
        if len(everyone) > 1:
            dist.all_gather_object(everyone, mine)
        places, *columns = map(np.concatenate, zip(*everyone, strict=True))
        return replace(scores, predictions=Predictions(*(column[places.argsort()] for column in columns)))
