"""Turning draws into batches of uint8 pixels on the device."""

import signal
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ArraySource, ImageSet
from convsmith.data.samplers import IndexBatch
from convsmith.data.transforms import EvalTransform, TrainTransform


class Batch(NamedTuple):
    pixels: Tensor  # (images, side, side, 3), uint8
    labels: Tensor
    indices: list[int]
    total: int  # the images drawn for all ranks together
    broken: list[str]  # what is wrong with each image that was drawn and is missing here


class Feed:
    """One view of one set of images."""

    images: ImageSet
    size: int

    def batches(self, draws: Iterable[IndexBatch]) -> Generator[Batch, None, None]:
        raise NotImplementedError


def make_feed(images: ImageSet, view: EvalTransform | TrainTransform, device: torch.device, workers: int) -> Feed:
    random = view if isinstance(view, TrainTransform) else TrainTransform(view, "none", 0, 1, False, "none")
    source, center = images.source, random.center
    as_stored = isinstance(source, ArraySource) and center.crop == 1 and source.pixels.shape[1:3] == (center.size,) * 2
    if as_stored and random.crop in ("pad", "none") and random.policy == "none":
        return ResidentFeed(images, random, device)
    return DecodingFeed(images, random, device, workers)


class ResidentFeed(Feed):
    """Small images stay on the device, already padded. A batch is one gather and one flip."""

    def __init__(self, images: ImageSet, view: TrainTransform, device: torch.device) -> None:
        assert isinstance(images.source, ArraySource)
        self.images, self.view, self.device, self.size = images, view, device, view.center.size
        self.side = self.size + 2 * view.margin
        stored = torch.from_numpy(images.source.pixels[images.rows]).to(device)
        padded = F.pad(stored, (0, 0, *[view.margin] * 4)).flatten()
        # Every size×size window, by the pixel at its top left corner.
        corners = len(padded) // 3 - (self.size - 1) * (self.side + 1)
        self.windows = padded.as_strided((corners, self.size, self.size * 3), (3, self.side * 3, 1))

    def batches(self, draws: Iterable[IndexBatch]) -> Generator[Batch, None, None]:
        for draw in draws:
            count = len(draw.indices)
            top, left, mirrored = self.view.shifts(draw.seeds)
            corners = (draw.indices * self.side + top) * self.side + left
            plan = torch.from_numpy(
                np.stack([corners, np.arange(count) + count * mirrored, self.images.labels[draw.indices]])
            )
            if self.device.type == "cuda":
                plan = plan.pin_memory().to(self.device, non_blocking=True)
            pixels = self.windows.index_select(0, plan[0]).view(count, self.size, self.size, 3)
            if self.view.flip:
                pixels = torch.cat([pixels, pixels.flip(2)]).index_select(0, plan[1])
            yield Batch(pixels, plan[2], draw.indices.tolist(), draw.total, [])


@dataclass
class DecodingFeed(Feed, Dataset[Batch]):
    """Images are decoded and cropped one by one in worker processes, a whole batch to a worker."""

    images: ImageSet = field()
    view: TrainTransform
    device: torch.device
    workers: int

    def __post_init__(self) -> None:
        self.size = self.view.center.size

    def __getitem__(self, draw: IndexBatch) -> Batch:
        pixels = torch.empty(len(draw.indices), self.size, self.size, 3, dtype=torch.uint8)
        kept: list[int] = []
        broken = []
        for index, seed in zip(draw.indices.tolist(), draw.seeds.tolist(), strict=True):
            try:
                pixels[len(kept)] = self.view(self.images.open(index), seed)
                kept.append(index)
            except BrokenImage as error:
                broken.append(str(error))
        return Batch(pixels[: len(kept)], torch.from_numpy(self.images.labels[kept]), kept, draw.total, broken)

    def batches(self, draws: Iterable[IndexBatch]) -> Generator[Batch, None, None]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=draws,
            num_workers=self.workers,
            collate_fn=_unchanged,
            pin_memory=self.device.type == "cuda",
            worker_init_fn=_leave_signals_to_the_trainer,
            generator=torch.Generator(),
        )
        stream = iter(loader)
        try:
            for batch in stream:
                pixels, labels = (values.to(self.device, non_blocking=True) for values in (batch.pixels, batch.labels))
                yield batch._replace(pixels=pixels, labels=labels)
        finally:
            if self.workers:
                stream._shutdown_workers()  # type: ignore[attr-defined]


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(_: int) -> None:
    """Ctrl-C and schedulers signal the whole process group, and the trainer needs its batches until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
