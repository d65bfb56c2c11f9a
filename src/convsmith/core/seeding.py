"""Seeding every generator that a part may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # the keys of data sets are checked without PyTorch
    import torch


def seed_generators(seed: int, device: "torch.device | None" = None) -> None:
    """Seeds Python, NumPy and PyTorch, on the CPU and on `device`. Lightning's would change the environment."""
    import torch

    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device and device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draws on the CPU inside the block follow from `seed`. The caller's random state is put back afterwards."""
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            seed_generators(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
