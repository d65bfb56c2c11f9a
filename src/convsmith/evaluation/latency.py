"""The time that a network takes for one image."""

import statistics
import time
from collections.abc import Callable

import torch

from convsmith.config.root import Config
from convsmith.core.devices import device_name, synchronize, using_threads
from convsmith.core.seeding import seeded
from convsmith.core.turns import TURNS
from convsmith.evaluation.loop import evaluating
from convsmith.evaluation.metrics import Measurement
from convsmith.layers.steerable import fold_in_place
from convsmith.models.classifier import Classifier, create_network

_WARM_UP = 3, 0.3  # the least number of calls, and of seconds
_TIMED = 11, 1.0


def latency(network: Classifier, config: Config, device: torch.device, threads: int) -> Measurement:
    """The median in milliseconds, for one view in fp32, from a normalized image on the device to its logits.

    The network is as it would be deployed: with its steerable layers folded, and without training's fast paths.
    """
    plain, side = create_network(config.network, config.seed), config.data.evaluation_size
    plain.load_state_dict(network.state_dict())
    memory_format = config.normalizer().memory_format
    folded = fold_in_place(plain).to(device).to(memory_format=memory_format)

    def call() -> None:
        folded(image)
        synchronize(device)

    with seeded(0), TURNS.alone(), using_threads(threads), evaluating(folded):
        image = torch.randn(1, 3, side, side).to(device).contiguous(memory_format=memory_format)
        _times_of(call, *_WARM_UP)
        seconds = statistics.median(_times_of(call, *_TIMED))
    return Measurement(1000 * seconds, device=device_name(device))


def _times_of(call: Callable[[], None], least_calls: int, least_seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + least_seconds
    while (start := time.perf_counter()) < deadline or len(times) < least_calls:
        call()
        times.append(time.perf_counter() - start)
    return times
