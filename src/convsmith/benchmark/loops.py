"""Our own contenders and their images: the path that task=train takes, and the same network without Lightning."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from PIL import Image

from convsmith.benchmark.plan import Stopwatch
from convsmith.config.root import Config
from convsmith.core.devices import DTYPES
from convsmith.data.datasets.files import FilesConfig
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import ArraySource, ImageSet
from convsmith.data.index import FileSource, Names
from convsmith.data.loaders import create_reader
from convsmith.data.pack import read_pack, write_pack
from convsmith.data.splits import FileIndex, Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import place
from convsmith.runs.record import History, RunRecord
from convsmith.training.datamodule import ImageDataModule
from convsmith.training.fast_path import choose_fast_path
from convsmith.training.loggers.base import LocalLogger
from convsmith.training.module import ClassifierModule
from convsmith.training.trainer import create_trainer

_MOST_PACKED = 2000


class _Timed(Exception):
    pass


class _Timer(Callback):
    def __init__(self, watch: Stopwatch) -> None:
        self.watch = watch

    def on_train_start(self, *_: Any) -> None:
        self.watch.start()

    def on_train_batch_end(self, *_: Any) -> None:
        if self.watch.lap():
            raise _Timed


def run_ours(images: ImageSet, watch: Stopwatch, scratch: Path) -> None:
    plan, config = watch.plan, watch.plan.config
    never_tested = replace(images.take(np.arange(1)), keys=np.zeros(1, np.uint64))
    splits = Splits(FileIndex([], images, None), images, never_tested)
    module, datamodule = ClassifierModule(config.to_stored()), ImageDataModule(config, splits)
    if plan.measure == "input" or plan.contender.loop == "bare":
        _bare_loop(module, datamodule, images, watch)
        return
    if config.trainer.compile == "auto":  # as for a run that is long enough to repay compiling
        config, _ = choose_fast_path(config, module.network, Ranks(watch.device), steps=10**9)
        module.config = config
    record = RunRecord(scratch, config, splits, datamodule.sampler, History("", provenance=[{}]))
    trainer = create_trainer(record, Ranks(watch.device), [], [LocalLogger(scratch, 0)], [_Timer(watch)])
    trainer.limit_val_batches = 0
    with suppress(_Timed):
        trainer.fit(module, datamodule=datamodule)


def _bare_loop(module: ClassifierModule, datamodule: ImageDataModule, images: ImageSet, watch: Stopwatch) -> None:
    config, sampler = module.config, datamodule.sampler
    precision = config.trainer.training_precision()
    network, optimizer = place(module.network, config, watch.device), module.configure_optimizers()
    reader = create_reader(images, datamodule.transform, watch.device, config.data.num_workers())
    torch.backends.cudnn.benchmark = True
    watch.start()
    for batch in reader.read(sampler.batches(0, sampler.steps_per_epoch)):
        inputs = module.normalize(batch.pixels)
        if watch.plan.measure == "step":
            with torch.autocast(watch.device.type, DTYPES[precision], enabled=precision != "fp32"):
                loss = torch.nn.functional.cross_entropy(network(inputs), batch.labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if watch.lap():
            return


def synthetic_images(config: Config, scratch: Path) -> ImageSet:
    """Noise in memory, or JPEG files of ImageNet's usual size where the data set is made of files."""
    random, side = np.random.default_rng(0), config.data.image_size
    labels = random.integers(config.data.num_classes, size=256)
    if not isinstance(config.data, FilesConfig):
        return ImageSet.whole(ArraySource(random.integers(256, size=(256, side, side, 3), dtype=np.uint8)), labels)
    names = [f"{number}.jpg" for number in range(len(labels))]
    for name in names:
        noise = Image.fromarray(random.integers(256, size=(75, 100, 3), dtype=np.uint8))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(scratch / name, quality=90)
    return ImageSet.whole(FileSource(str(scratch), Names(names), Decoder(upright=False)), labels)


def packed_copy(images: ImageSet, folder: Path) -> ImageSet:
    """Some of `images`, as task=pack stores them by default."""
    some = images.take(np.random.default_rng(0).permutation(len(images))[:_MOST_PACKED])
    write_pack(
        FileIndex([], some, None), folder, size=256, quality=90, shard_images=_MOST_PACKED, decoder=Decoder(False)
    )
    packed = read_pack(folder, upright=False).train
    assert packed is not None
    return packed
