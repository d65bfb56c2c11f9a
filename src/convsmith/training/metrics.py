"""Loss and errors, as means over images however those are spread over batches and ranks."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchmetrics import Metric


@dataclass(frozen=True)
class Scores:
    top1_error: float  # percent
    top5_error: float
    loss: float
    samples: int

    @property
    def wrong(self) -> int:
        return round(self.top1_error * self.samples / 100)

    def describe(self) -> str:
        return f"top-1 {self.top1_error:.2f}%, top-5 {self.top5_error:.2f}%, loss {self.loss:.4f}"


class ErrorMetrics(Metric):
    """With fewer than five classes, the top five hold every class and the top-5 error is 0."""

    full_state_update = False
    totals: Tensor  # wrong at top-1, wrong at top-5, loss, images

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("totals", torch.zeros(4, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor, summed_loss: Tensor) -> None:
        misses = logits.topk(min(5, logits.shape[1])).indices != labels[:, None]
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
