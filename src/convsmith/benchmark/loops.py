"""Timing our own training on given or synthetic images: for task=benchmark, and for a sweep's dry run."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from PIL import Image
from torch import Tensor

from convsmith.analysis.complexity import totals
from convsmith.benchmark.plan import Contender, Plan, Stopwatch
from convsmith.config.root import Config
from convsmith.core.devices import DTYPES
from convsmith.data.datasets.folders import FilesConfig
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet, Splits
from convsmith.data.index import FileSource, Names
from convsmith.data.loaders import create_reader
from convsmith.data.pack import read_pack, write_pack
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import execution, place
from convsmith.evaluation.robustness import changes_per_image
from convsmith.models.classifier import build_on_meta, count_parameters
from convsmith.runs.record import History, RunRecord
from convsmith.training.datamodule import ImageDataModule
from convsmith.training.fast_path import choose_fast_path
from convsmith.training.loggers.base import LocalLogger
from convsmith.training.module import ClassifierModule
from convsmith.training.trainer import create_trainer

_MOST_PACKED = 2000
_PROCESS_MEGABYTES = 1000
STARTUP_SECONDS = 2  # in a warm worker
_SLOW_STEP_SECONDS = 0.5  # a larger batch is not tried
_TIMED_SECONDS = 0.5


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
    plan = watch.plan
    # Steps are timed at the full size, as a peer's are, and there is nothing to fit first.
    config = plan.config.changed(recipe={"sizes": [], "fit_classifier": False})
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
    trainer = create_trainer(record, Ranks(watch.device), [], [LocalLogger(scratch, 0)], [])
    # Added only now, since a Trainer that is given a user's callback does not shorten its steps.
    trainer.callbacks.insert(-1, _Timer(watch))  # type: ignore[attr-defined]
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
        FileIndex([], some, None).identified(),
        folder,
        size=256,
        quality=90,
        per_shard=len(some),
        decoder=Decoder(False),
    )
    packed = read_pack(folder, upright=False).train
    assert packed is not None
    return packed


@dataclass(frozen=True)
class Cost:
    parameters: int
    seconds: float | None  # unknown where the number of images is, or the row does not fit this GPU
    megabytes: float


def estimate_cost(config: Config, sizes: Sequence[int] | None = None) -> Cost:
    """`sizes` are the numbers of training and of scored images, if the data has been read."""
    config = config.with_num_classes()
    trainer, recipe = config.trainer, config.recipe
    size, ranks = totals(config.network, config.data.image_size), trainer.world_size
    megabytes = estimate_megabytes(config)
    if (sizes := sizes or config.data.usual_sizes) is None:
        return Cost(size["parameters"], None, megabytes)
    images, test_images = sizes
    steps = images / recipe.batch_size
    if (limit := trainer.limit_train_batches) is not None:
        steps = min(steps, limit if isinstance(limit, int) else limit * steps)
    batch = math.ceil(min(recipe.batch_size, images) / ranks)
    try:
        step = _step_seconds(config, batch) * (1 if trainer.on_gpu else ranks)  # CPU ranks share the cores
    except torch.OutOfMemoryError:
        return Cost(size["parameters"], None, megabytes)
    # A forward pass is a third of a step.
    testing = test_images / recipe.batch_size / (6 if recipe.sam else 3)
    testing *= config.data.test_views
    training = steps * fmean([(side / config.data.image_size) ** 2 for side in recipe.sizes] or [1])
    at_the_end = testing * passes_for_metrics(config)
    seconds = STARTUP_SECONDS + (recipe.epochs * (training + testing) + at_the_end) * step
    return Cost(size["parameters"], seconds, megabytes)


def passes_for_metrics(config: Config) -> int:
    """Over the scored images, once the training has ended."""
    return sum(map(changes_per_image, config.metric.values()))


def estimate_megabytes(config: Config) -> float:
    """On one device: the process, the weights with their gradients and momentum, and what the backward pass keeps."""
    trainer, parameters = config.trainer, count_parameters(build_on_meta(config.network))
    activation_bytes = _kept_values(config) * DTYPES[trainer.training_precision()].itemsize
    images_at_once = config.recipe.batch_size / trainer.world_size / trainer.accumulate
    return _PROCESS_MEGABYTES + (12 * parameters + 1.3 * images_at_once * activation_bytes) / 2**20


def _step_seconds(config: Config, batch: int) -> float:
    """Real steps on synthetic images, in ever larger batches. Once they are slow, the rest is in proportion."""
    hardware = {"devices": 1, "num_nodes": 1, "compile": False, "limit_train_batches": None, "checkpoint_minutes": 1e9}
    config = config.changed(trainer=hardware | {"fast_dev_run": False, "profiler": None})
    with tempfile.TemporaryDirectory() as scratch:
        images = synthetic_images(config, Path(scratch))

        def time_steps(size: int, steps: int) -> float:
            sized = config.changed(recipe={"batch_size": size})
            plan = Plan(config=sized, contender=Contender(loop="lightning"), steps=steps, warmup=1)
            watch = Stopwatch(plan, config.trainer.device())
            run_ours(images.take(np.resize(np.arange(len(images)), (steps + 2) * size)), watch, Path(scratch))
            return size / watch.timing().images_per_second

        size = min(batch, 4 * config.trainer.accumulate)
        while (seconds := time_steps(size, 1)) < _SLOW_STEP_SECONDS and size < batch:
            size = min(batch, 4 * size)
        if seconds < _TIMED_SECONDS:
            seconds = time_steps(size, math.ceil(_TIMED_SECONDS / seconds))
    return seconds * batch / size


def _kept_values(config: Config) -> float:
    """How many numbers the backward pass keeps for one image. A batch of 7 tells activations from weights."""
    network, kept = build_on_meta(config.network), {}
    network.backbone.execute(execution(config, config.trainer.device()))
    size = config.data.image_size

    def keep(tensor: Tensor) -> Tensor:
        if tensor.ndim > 1 and len(tensor) == 7:
            kept[id(tensor)] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(torch.empty(7, 3, size, size, device=next(network.parameters()).device))
    return sum(tensor.numel() for tensor in kept.values()) / 7
