"""Staying fast on a busy machine.

Between two operations, OpenMP's threads spin for milliseconds. That is quickest on an idle machine. On a busy one, it
takes the core from the very thread that they wait for. GNU's OpenMP reads how long to spin only once, but it hardly
spins while it has more threads than cores. So, while other programs want our cores, we keep spare threads asleep.
How threads wait changes no rounding.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from convsmith.core.processes import bound_cores

_SECONDS_PER_LOOK = 0.25
_BUSY, _IDLE = 0.15, 0.03  # the shares of the time that a thread has had to wait for a core
_IDLE_LOOKS = 8  # in a row, before the threads spin again


@contextmanager
def yielding_when_busy() -> Iterator[None]:
    """For the thread that computes. It does nothing on one thread, or where the system does not report waiting."""
    statistics = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    ended, threads = threading.Event(), torch.get_num_threads()
    if threads > 1 and statistics.is_file():
        threading.Thread(target=_watch, args=(statistics, threads, ended), daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _watch(statistics: Path, threads: int, ended: threading.Event) -> None:
    released: threading.Event | None = None
    idle_looks = 0
    for share in _waiting_shares(statistics, ended):
        idle_looks = idle_looks + 1 if share < _IDLE else 0
        if share > _BUSY and not released:
            released = threading.Event()
            for _ in range(math.ceil((len(bound_cores()) + 1 - threads) / (threads - 1))):
                threading.Thread(target=_hold_spare_threads, args=[released], daemon=True).start()
        elif idle_looks >= _IDLE_LOOKS and released:
            released.set()
            released = None
    if released:
        released.set()


def _waiting_shares(statistics: Path, ended: threading.Event) -> Iterator[float]:
    def look() -> tuple[int, int]:
        return int(statistics.read_text().split()[1]), time.monotonic_ns()

    waited, then = look()
    while not ended.wait(_SECONDS_PER_LOOK):
        waited_by_now, now = look()
        yield (waited_by_now - waited) / (now - then)
        waited, then = waited_by_now, now


def _hold_spare_threads(released: threading.Event) -> None:
    """A thread that runs a parallel operation gets a team of its own, which sleeps until the thread ends."""
    torch.zeros(2**20)
    released.wait()
