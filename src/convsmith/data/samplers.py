"""Which images make up which batch. All of it follows from the seed and the step, so any run can be rejoined."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class IndexBatch:
    """One rank's part of a batch."""

    indices: np.ndarray
    seeds: np.ndarray  # one per image, for its augmentation
    total: int  # the images that all ranks hold together


def split_evenly(images: int, parts: int) -> list[int]:
    """Sizes that differ by one at most. BatchNorm needs two images, so a short batch leaves some parts empty."""
    used = max(1, min(parts, images // 2))
    return [images // used + (part < images % used) if part < used else 0 for part in range(parts)]


@dataclass(frozen=True)
class TrainingSampler:
    """Every image once an epoch, in global batches that do not depend on the number of ranks."""

    images: int
    batch_size: int
    seed: int
    limit: int | float | None = None  # batches per epoch: a count or a share
    rank: int = 0
    world_size: int = 1

    @property
    def full_steps(self) -> int:
        """A last image on its own joins the batch before it."""
        whole, rest = divmod(self.images, self.batch_size)
        return max(1, whole + (rest > 1))

    @property
    def steps_per_epoch(self) -> int:
        if self.limit is None:
            return self.full_steps
        wanted = self.limit if isinstance(self.limit, int) else int(self.limit * self.full_steps)
        return max(1, min(wanted, self.full_steps))

    def draws(self, start: int, stop: int) -> Iterator[IndexBatch]:
        """The steps from `start` up to `stop`, counted over the whole run."""
        for step in range(start, stop):
            epoch, batch = divmod(step, self.steps_per_epoch)
            if step == start or not batch:
                random = np.random.default_rng([self.seed, 0, epoch])
                order, seeds = random.permutation(self.images), random.integers(1 << 62, size=self.images)
            first = batch * self.batch_size
            total = self.images - first if batch == self.full_steps - 1 else self.batch_size
            shares = split_evenly(total, self.world_size)
            first += sum(shares[: self.rank])
            mine = slice(first, first + shares[self.rank])
            yield IndexBatch(order[mine], seeds[mine], total)


def evaluation_batches(images: int, batch_size: int, rank: int = 0, world_size: int = 1) -> list[IndexBatch]:
    """Whole batches, dealt out in turn: each image is seen once, and in the same company on any number of ranks."""
    batches = [np.arange(start, min(start + batch_size, images)) for start in range(0, images, batch_size)]
    return [IndexBatch(indices, np.zeros_like(indices), len(indices)) for indices in batches[rank::world_size]]
