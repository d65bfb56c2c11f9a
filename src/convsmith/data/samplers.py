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


def split_evenly(num_images: int, parts: int) -> list[int]:
    """Sizes that differ by one at most. BatchNorm needs two images, so a short batch leaves some parts empty."""
    used = max(1, min(parts, num_images // 2))
    size, larger = divmod(num_images, used)
    return [size + 1] * larger + [size] * (used - larger) + [0] * (parts - used)


@dataclass
class TrainingSampler:
    """Every image once an epoch, in global batches that do not depend on the number of ranks."""

    num_images: int
    batch_size: int
    seed: int
    limit: int | float | None = None  # batches per epoch: a count or a share
    alternate_flips: bool = False
    balanced_by: np.ndarray | None = None  # the images' labels, if each class is to be drawn equally often
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @property
    def full_steps(self) -> int:
        """A last image on its own joins the batch before it."""
        whole, rest = divmod(self.num_images, self.batch_size)
        return max(1, whole + 1 if rest > 1 else whole)

    @property
    def steps_per_epoch(self) -> int:
        if self.limit is None:
            return self.full_steps
        wanted = self.limit if isinstance(self.limit, int) else int(self.limit * self.full_steps)
        return max(1, min(wanted, self.full_steps))

    def _start(self, batch: int) -> int:
        """Where a batch begins in the epoch's order."""
        if batch == self.full_steps:
            return self.num_images
        start = batch * self.batch_size
        rest = self.num_images - start
        # A few images would take a full step along a far noisier gradient, so the last two batches are evened out.
        if batch > 0 and rest < self.batch_size / 2:
            return self.num_images - (self.batch_size + rest) // 2
        return start

    def batches(self, start: int, stop: int, rank: int = 0, world_size: int = 1) -> Iterator[IndexBatch]:
        """The steps from `start` up to `stop`, counted over the whole run."""
        for step in range(start, stop):
            epoch, batch = divmod(step, self.steps_per_epoch)
            if step == start or batch == 0:
                random = np.random.default_rng([self.seed, 0, epoch])
                drawn = np.arange(self.num_images) if self.balanced_by is None else _balanced(self.balanced_by, random)
                order = random.permutation(drawn)
                seeds = random.integers(1 << 62, size=self.num_images)
                if self.alternate_flips:  # a seed's lowest bit decides the flip
                    flipped_first = np.random.default_rng([self.seed, 3]).integers(2, size=self.num_images)
                    flips = (flipped_first[order] + epoch) % 2
                    seeds = seeds - seeds % 2 + flips
            first = self._start(batch)
            total = self._start(batch + 1) - first
            shares = split_evenly(total, world_size)
            first += sum(shares[:rank])
            mine = slice(first, first + shares[rank])
            yield IndexBatch(order[mine], seeds[mine], total)


def _balanced(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As many images as there are, in equal shares by class. None comes again before all of its class have come."""
    by_class = np.argsort(labels, kind="stable")
    classes = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
    share, rest = divmod(len(labels), len(classes))
    counts = share + (random.permutation(len(classes)) < rest)
    shuffled = map(random.permutation, classes)
    return np.concatenate([np.resize(members, count) for members, count in zip(shuffled, counts, strict=True)])


def evaluation_batches(num_images: int, batch_size: int, rank: int = 0, world_size: int = 1) -> list[IndexBatch]:
    """Whole batches, dealt out in turn: each image is seen once, and in the same company on any number of ranks.

    DDP needs as many steps on one rank as on another, so a rank's last batch may be empty.
    """
    batches = []
    for turn in range(0, num_images, batch_size * world_size):
        start = turn + rank * batch_size
        indices = np.arange(start, min(start + batch_size, num_images))
        batches.append(IndexBatch(indices, np.zeros_like(indices), len(indices)))
    return batches
