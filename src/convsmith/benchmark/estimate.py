"""A run's time and memory, from a few of its steps."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from convsmith.analysis.complexity import totals
from convsmith.benchmark.loops import run_ours, synthetic_images
from convsmith.benchmark.plan import Contender, Plan, Stopwatch
from convsmith.config.root import Config
from convsmith.core.devices import DTYPES
from convsmith.evaluation.loop import execution
from convsmith.models.classifier import build_on_meta

_PROCESS_MEGABYTES = 1000
_STARTUP_SECONDS = 10
_SLOW_STEP_SECONDS = 0.5  # a larger batch is not tried
_TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class Cost:
    parameters: int
    seconds: float | None  # unknown where the number of images is, or the row does not fit this GPU
    megabytes: float


def estimate_cost(config: Config) -> Cost:
    config = config.with_num_classes()
    trainer, recipe, precision = config.trainer, config.recipe, config.trainer.training_precision()
    size, ranks = totals(config.network, config.data.image_size), trainer.world_size
    activation_bytes = _kept_values(config) * DTYPES[precision].itemsize
    images_at_once = recipe.batch_size / ranks / trainer.accumulate
    megabytes = _PROCESS_MEGABYTES + (12 * size["parameters"] + 1.3 * images_at_once * activation_bytes) / 2**20

    if (sizes := config.data.usual_sizes()) is None:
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
    return Cost(size["parameters"], _STARTUP_SECONDS + recipe.epochs * (steps + testing) * step, megabytes)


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
