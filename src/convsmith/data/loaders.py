"""The data loaders. They share the batches out among the ranks themselves.

They are plain iterables, since Lightning would give a `DataLoader` its own sampler, which repeats images to fill up.
"""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing

import torch
import torch.distributed as dist

from convsmith.data.image_set import ImageSet
from convsmith.data.readers import Batch, DecodingReader, ResidentReader, create_reader
from convsmith.data.samplers import IndexBatch, TrainingSampler, evaluation_batches
from convsmith.data.transforms import EvalTransform
from convsmith.models.configs import LARGEST_SMALL_IMAGE


def rank_and_world_size() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class TrainLoader:
    """One epoch's batches. They come from one stream for the whole run, so the workers never pause between epochs."""

    def __init__(self, reader: ResidentReader | DecodingReader, sampler: TrainingSampler) -> None:
        self.reader = reader
        self.sampler = sampler
        self._stream: Generator[Batch, None, None] | None = None
        self._next_step = 0  # of the stream
        self._first_batch = 0  # of the coming epoch; above 0 when it is resumed

    def __len__(self) -> int:
        return self.sampler.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        first, self._first_batch = self._first_batch, 0
        step = self.sampler.epoch * len(self) + first
        if self._stream is None or step != self._next_step:
            self.close()
            self._stream = self.reader.read(self.sampler.batches(step, sys.maxsize, *rank_and_world_size()))
            self._next_step = step
        for _ in range(first, len(self)):
            self._next_step += 1
            yield next(self._stream)

    def state_dict(self) -> dict[str, int]:
        return {"batch": self._next_step % len(self)}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._first_batch = state["batch"]

    def close(self) -> None:
        """Stop the workers."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None


class EvalLoader:
    """This rank's share of a set of images, in order."""

    def __init__(
        self, images: ImageSet, transform: EvalTransform, device: torch.device, workers: int, split: str = "test"
    ) -> None:
        self.num_images = len(images)
        self.batch_size = 128 if transform.size <= LARGEST_SMALL_IMAGE else 32
        self.split = split
        worth_starting = len(images) > 64
        self.reader = create_reader(images, transform, device, workers if worth_starting else 0)

    def _index_batches(self) -> list[IndexBatch]:
        return evaluation_batches(self.num_images, self.batch_size, *rank_and_world_size())

    def __len__(self) -> int:
        return len(self._index_batches())

    def __iter__(self) -> Iterator[Batch]:
        with closing(self.reader.read(self._index_batches())) as batches:
            for batch in batches:
                yield batch._replace(split=self.split)
