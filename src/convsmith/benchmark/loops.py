"""Our own contenders: the path that task=train takes, and the same network and input without Lightning."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

from convsmith.benchmark.plan import Stopwatch
from convsmith.core.devices import DTYPES
from convsmith.data.file_index import FileIndex
from convsmith.data.image_set import ImageSet
from convsmith.data.readers import create_reader
from convsmith.data.splits import Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import place
from convsmith.runs.record import History, RunRecord
from convsmith.training.datamodule import ImageDataModule
from convsmith.training.fast_path import choose_fast_path
from convsmith.training.loggers.local import LocalLogger
from convsmith.training.module import ClassifierModule
from convsmith.training.trainer import create_trainer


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
