"""The data loaders: from batches of indices to uint8 pixels on the device, shared out among the ranks.

They are plain iterables, since Lightning would give a `DataLoader` its own sampler, which repeats images to fill up.
"""

import atexit
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from convsmith.core.messages import WORKER_KILLED, Resumable
from convsmith.core.processes import free_shared_memory
from convsmith.core.signals import STOP_SIGNALS
from convsmith.data.decoding import BrokenImage, MissingImage
from convsmith.data.image_set import ArraySource, ImageSet, Source
from convsmith.data.samplers import IndexBatch, TrainingSampler, evaluation_batches
from convsmith.data.transforms import EvalTransform, TrainTransform
from convsmith.models.configs import LARGEST_SMALL_IMAGE

SPARE_SHARED_MEMORY = 256 * 2**20  # for NCCL, and for other ranks and jobs


_IMAGES_PADDED_TOGETHER = 1024


class Batch(NamedTuple):
    pixels: Tensor  # (images, side, side, 3), uint8
    labels: Tensor
    indices: np.ndarray
    total: int  # the images drawn for all ranks together
    broken: list[str]  # what is wrong with each image that was drawn and is missing here
    missing: str | None = None  # the first of those faults that is not the file's own
    split: str = "train"
    broken_next: Sequence[str] = ()  # on several ranks, `broken` of the batch after this one


def create_reader(
    images: ImageSet, transform: EvalTransform | TrainTransform, device: torch.device, workers: int
) -> "ResidentReader | DecodingReader":
    if isinstance(transform, EvalTransform):
        transform = TrainTransform(transform)
    size, source = transform.center.size, images.source
    in_memory = isinstance(source, ArraySource) and min(source.pixels.shape[1:3]) >= size  # enlarged, they may not fit
    only_shifts = transform.center.crop == 1 and transform.crop in ("pad", "reflect", "none")
    if in_memory and only_shifts and not transform.changes_colors:
        return ResidentReader(images, transform, device)
    return DecodingReader(images, transform, device, workers)


def read_few(
    images: ImageSet,
    batches: Sequence[IndexBatch],
    transform: EvalTransform | TrainTransform,
    device: torch.device,
    workers: int,
) -> Iterator[Batch]:
    """These `batches` alone, where a reader of all `images` might first copy every one to the device."""
    if not batches:
        return
    drawn = np.unique(np.concatenate([batch.indices for batch in batches]))
    among_drawn = [replace(batch, indices=np.searchsorted(drawn, batch.indices)) for batch in batches]
    with closing(create_reader(images.take(drawn), transform, device, workers).read(among_drawn)) as found:
        for batch in found:
            yield batch._replace(indices=drawn[batch.indices])


class ResidentReader:
    """Small images stay on the device, already padded. A batch is one gather and one flip."""

    def __init__(self, images: ImageSet, transform: TrainTransform, device: torch.device) -> None:
        self.labels = images.labels
        self.transform = transform
        self.device = device
        self.size = transform.center.size
        self.padded_size = self.size + 2 * transform.margin
        padded = torch.empty(len(images), self.padded_size, self.padded_size, 3, dtype=torch.uint8, device=device)
        for start in range(0, len(images), _IMAGES_PADDED_TOGETHER):
            part = slice(start, start + _IMAGES_PADDED_TOGETHER)
            transform.pad(_at_size(images.source, images.rows[part], transform.center).to(device), out=padded[part])
        padded = padded.flatten()
        # Every size×size window, by the pixel at its top left corner.
        corners = len(padded) // 3 - (self.size - 1) * (self.padded_size + 1)
        self.windows = padded.as_strided((corners, self.size, self.size * 3), (3, self.padded_size * 3, 1))

    def read(self, index_batches: Iterable[IndexBatch]) -> Generator[Batch, None, None]:
        for drawn in index_batches:
            count = len(drawn.indices)
            top, left, mirrored = self.transform.shifts(drawn.seeds)
            corners = (drawn.indices * self.padded_size + top) * self.padded_size + left
            to_mirror = np.flatnonzero(mirrored)
            choices = np.arange(count)  # among the crops, followed by the mirror images of some
            choices[to_mirror] = count + np.arange(len(to_mirror))
            columns = corners, self.labels[drawn.indices], choices, to_mirror
            plan = upload(np.concatenate(columns), self.device).split(list(map(len, columns)))
            pixels = self.windows.index_select(0, plan[0]).view(count, self.size, self.size, 3)
            if len(to_mirror):
                pixels = torch.cat([pixels, pixels.index_select(0, plan[3]).flip(2)]).index_select(0, plan[2])
            yield Batch(pixels, plan[1], drawn.indices, drawn.total, [])


def _at_size(source: Source, rows: np.ndarray, transform: EvalTransform) -> Tensor:
    assert isinstance(source, ArraySource)
    pixels = source.copy_of(rows)
    if pixels.shape[1:3] == (transform.size, transform.size):
        return torch.from_numpy(pixels)
    return torch.stack([transform(Image.fromarray(image)) for image in pixels])


@dataclass
class DecodingReader(Dataset[Batch]):
    """Images are decoded and cropped one by one in a DataLoader's workers, a whole batch to a worker."""

    images: ImageSet
    transform: TrainTransform
    device: torch.device
    workers: int

    def __getitem__(self, drawn: IndexBatch) -> Batch:
        """Its labels are still an array, and so are its pixels if they must come through the workers' pipe."""
        size = self.transform.center.size
        pixels = torch.empty(len(drawn.indices), size, size, 3, dtype=torch.uint8)
        kept: list[int] = []
        broken: list[BrokenImage] = []
        for index, seed in zip(drawn.indices.tolist(), drawn.seeds.tolist(), strict=True):
            try:
                pixels[len(kept)] = self.transform(self.images.source.draw(self.images.rows[index], seed), seed)
                kept.append(index)
            except BrokenImage as error:
                broken.append(error)
        labels: Any = self.images.labels[kept]
        handed: Any = pixels[: len(kept)]
        # A tensor leaves a worker through shared memory. If that is full, the batch is lost and the loader hangs.
        if self.workers and free_shared_memory() < SPARE_SHARED_MEMORY + 2 * self.workers * pixels.nbytes:
            handed = handed.numpy()
        missing = next((str(error) for error in broken if isinstance(error, MissingImage)), None)
        return Batch(handed, labels, np.array(kept, np.int64), drawn.total, list(map(str, broken)), missing)

    def read(self, index_batches: Iterable[IndexBatch]) -> Generator[Batch, None, None]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=index_batches,
            num_workers=self.workers,
            collate_fn=_unchanged,
            pin_memory=self.device.type == "cuda",
            worker_init_fn=_leave_signals_to_the_trainer,
            generator=torch.Generator(),  # or it would draw from the global one
        )
        try:
            batches = iter(loader)
        except OSError as error:
            raise Resumable(
                f"The loader's workers cannot start ({error.strerror}). Free /dev/shm, or set data.workers=0."
            ) from error
        stop_workers = partial(_stop_workers, batches)
        atexit.register(stop_workers)
        try:
            for batch in batches:
                pixels, labels = upload(batch.pixels, self.device), upload(batch.labels, self.device)
                yield batch._replace(pixels=pixels, labels=labels)
        except (ConnectionError, EOFError) as error:
            if not self.workers or "DataLoader worker" in str(error):  # raised in a worker, by the data set
                raise
            raise Resumable(WORKER_KILLED) from error  # it died while handing a batch over
        finally:
            atexit.unregister(stop_workers)
            stop_workers()


def _stop_workers(batches: Any) -> None:
    """They ignore the SIGTERM with which PyTorch and Python end those that are left."""
    if workers := getattr(batches, "_workers", None):
        with suppress(RuntimeError):  # that one of them was killed, which cuts the shutdown short
            batches._shutdown_workers()
        for worker in workers:
            worker.kill()


def upload(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, the copy does not wait for the GPU."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(_: int) -> None:
    """Ctrl-C and schedulers signal the whole process group, and the trainer needs its batches until it has saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def rank_and_world_size() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _looking_ahead(batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
    with closing(batches):
        for batch, following in pairwise(batches):  # they never end
            yield batch._replace(broken_next=following.broken)


class TrainLoader:
    """One epoch's batches. They come from one stream for the whole run, so the workers never pause between epochs."""

    def __init__(self, new_reader: Callable[[], ResidentReader | DecodingReader], sampler: TrainingSampler) -> None:
        self.new_reader = new_reader
        self.reader: ResidentReader | DecodingReader | None = new_reader()  # None frees the images until they are read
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
            self.reader = self.reader or self.new_reader()
            self._stream = self.reader.read(self.sampler.batches(step, sys.maxsize, *rank_and_world_size()))
            if rank_and_world_size()[1] > 1 and isinstance(self.reader, DecodingReader):
                self._stream = _looking_ahead(self._stream)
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
