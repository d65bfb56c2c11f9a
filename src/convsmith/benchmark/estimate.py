"""Guessing a run's time and memory without running it."""

import time
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from convsmith.analysis.complexity import totals
from convsmith.config.root import Config
from convsmith.core.devices import DTYPES, synchronize
from convsmith.models.classifier import build_on_meta

_PROCESS_MEGABYTES = 1000
_PASSES_OVER_ACTIVATIONS = 8  # reads and writes of each kept activation, forward and backward


@dataclass(frozen=True)
class Cost:
    parameters: int
    seconds: float | None  # unknown where the number of images is
    megabytes: float


@cache
def device_rates(device: torch.device, precision: str) -> tuple[float, float]:
    """The multiply-adds a second of a large matrix product, and the bytes a second of a large copy."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device, dtype=DTYPES[precision])
    source = torch.ones(2**26, device=device)
    target = source.clone()
    seconds = []
    # The same product as a 1×1 convolution goes through another library, which is faster on some processors.
    image, filters = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2), matrix.view(side, side, 1, 1)
    for work in (lambda: matrix @ matrix, lambda: torch.conv2d(image, filters), lambda: target.copy_(source)):
        times = []
        for _ in range(6):
            synchronize(device)
            started = time.perf_counter()
            work()
            synchronize(device)
            times.append(time.perf_counter() - started)
        seconds.append(min(times))
    return side**3 / min(seconds[:2]), 2 * source.nbytes / seconds[2]


def estimate_cost(config: Config) -> Cost:
    """Arithmetic at the device's matrix rate, plus moving the activations at its copying rate."""
    config = config.with_num_classes()
    trainer, recipe, precision = config.trainer, config.recipe, config.trainer.training_precision()
    size, ranks = totals(config.network, config.data.image_size), trainer.world_size
    activation_bytes = _kept_values(config) * DTYPES[precision].itemsize
    images_at_once = recipe.batch_size / ranks / trainer.accumulate
    megabytes = _PROCESS_MEGABYTES + (12 * size["parameters"] + 1.3 * images_at_once * activation_bytes) / 2**20

    images = config.data.usual_training_images
    if images is None:
        return Cost(size["parameters"], None, megabytes)
    steps = images / recipe.batch_size
    if (limit := trainer.limit_train_batches) is not None:
        steps = min(steps, limit if isinstance(limit, int) else limit * steps)
    arithmetic, copying = device_rates(trainer.device(), precision)
    per_image = 3 * size["flops"] / arithmetic + _PASSES_OVER_ACTIVATIONS * activation_bytes / copying
    passes = recipe.epochs * steps * recipe.batch_size * (2 if recipe.sam else 1)
    return Cost(size["parameters"], passes * per_image / (ranks if trainer.on_gpu else 1), megabytes)


def _kept_values(config: Config) -> float:
    """How many numbers the backward pass keeps for one image."""
    network, kept = build_on_meta(config.network), {}
    network.backbone.execute(config.execution(config.trainer.device()))

    def keep(tensor: Tensor) -> Tensor:
        if tensor.ndim > 1 and len(tensor) == 7:
            kept[id(tensor)] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(
            torch.empty(
                7, 3, config.data.image_size, config.data.image_size, device="meta" if config.network.is_own else "cpu"
            )
        )
    return sum(tensor.numel() for tensor in kept.values()) / 7
