"""What a device can do at best."""

import time
from functools import cache

import torch

from convsmith.core.devices import DTYPES, synchronize


@cache
def matrix_rate(device: torch.device, precision: str) -> float:
    """The multiply-adds a second of a large matrix product."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device, dtype=DTYPES[precision])
    # The same product as a 1×1 convolution goes through another library, which is faster on some processors.
    image, filters = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2), matrix.view(side, side, 1, 1)
    seconds = []
    for work in (lambda: matrix @ matrix, lambda: torch.conv2d(image, filters)) * 6:
        synchronize(device)
        started = time.perf_counter()
        work()
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return side**3 / min(seconds)
