"""Our own contenders: the path that task=train takes, and the same network and input without Lightning."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

from convsmith.benchmark.plan import Stopwatch
from convsmith.build import new_network, training_module
from convsmith.config.trainer import DTYPES
from convsmith.data.image_set import ImageSet, Splits
from convsmith.distributed.ranks import Ranks
from convsmith.runs.record import History, Record
from convsmith.runs.steward import Steward
from convsmith.runs.tracking import Tracker
from convsmith.training.callbacks.progress import Progress
from convsmith.training.module import Training
from convsmith.training.trainer import fit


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
    module = training_module(config, new_network(config), images, Ranks(watch.device))
    if plan.measure == "input" or plan.contender.loop == "bare":
        _bare_loop(module, watch)
        return
    splits = Splits([], images, images.take(np.arange(1)))
    steward = Steward(Record(scratch, config, splits, module, History("")), Tracker(), [])
    with suppress(_Timed):
        fit(module, [Progress(module), steward, _Timer(watch)])


def _bare_loop(module: Training, watch: Stopwatch) -> None:
    precision = module.hardware.training_precision()
    torch.backends.cudnn.benchmark = True
    watch.start()
    with closing(module.feed.batches(module.sampler.draws(0, module.total_steps))) as batches:
        for batch in batches:
            images = module.normalize(batch.pixels)
            if watch.plan.measure == "step":
                with torch.autocast(watch.device.type, DTYPES[precision], enabled=precision != "fp32"):
                    loss = torch.nn.functional.cross_entropy(module.network(images), batch.labels)
                module.optimizer.zero_grad()
                loss.backward()
                module.optimizer.step()
            if watch.lap():
                return
