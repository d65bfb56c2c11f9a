"""Lets one job have the machine to itself for a timing, while this user's other jobs pause between two batches.

Two bytes of a file are locked. Every job that computes shares the room, and a timing needs the room alone. It first
closes the gate, which the others see; they leave the room, and wait at the gate. A lock ends with its process.
"""

import fcntl
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from convsmith.core.files import cache_folder, writing
from convsmith.core.messages import info

_GATE, _ROOM = 0, 1
_SECONDS_PER_LOOK = 0.1  # the cache may be on a network's disk
_PATIENCE = 10  # seconds. A job that cannot pause, such as a suspended one, must not hold up the rest for longer.
_LONGEST_REST = 300


class _Turns:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._last_look = 0.0

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Around a job. One that cannot write to the cache computes all the same."""
        with suppress(OSError):
            self._join()
        try:
            yield
        finally:
            if self._file:
                self._file.close()
                self._file = None

    def is_pause_wanted(self) -> bool:
        if self._file is None or time.monotonic() - self._last_look < _SECONDS_PER_LOOK:
            return False
        self._last_look = time.monotonic()
        is_open = self._try(_GATE, fcntl.LOCK_SH)
        self._lock(_GATE, fcntl.LOCK_UN)
        return not is_open

    def pause(self) -> None:
        """Returns once the gate is open."""
        self._lock(_ROOM, fcntl.LOCK_UN)
        self._lock(_GATE, fcntl.LOCK_SH)
        self._lock(_ROOM, fcntl.LOCK_SH)
        self._lock(_GATE, fcntl.LOCK_UN)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside `computing`: waits until all the others have paused or ended."""
        with writing(cache_folder()):
            self._join()
        self._lock(_ROOM, fcntl.LOCK_UN)
        try:
            rest = _PATIENCE
            while not self._clear_the_room():
                info("Waiting for another convsmith job on this machine to pause or end, so that the timing is fair.")
                time.sleep(rest)
                rest = min(2 * rest, _LONGEST_REST)
            yield
        finally:
            self._try(_ROOM, fcntl.LOCK_SH)
            self._lock(_GATE, fcntl.LOCK_UN)

    def _clear_the_room(self) -> bool:
        self._lock(_GATE, fcntl.LOCK_EX)
        deadline = time.monotonic() + _PATIENCE
        while not self._try(_ROOM, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                self._lock(_GATE, fcntl.LOCK_UN)
                return False
            time.sleep(0.02)
        return True

    def _join(self) -> None:
        if self._file:
            return
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = file = (cache_folder() / f"{socket.gethostname()}.lock").open("a+b")
        try:
            self.pause()
        except OSError:  # the file system has no locks
            self._file = None
            file.close()
            raise

    def _lock(self, byte: int, mode: int) -> None:
        assert self._file is not None
        fcntl.lockf(self._file, mode, 1, byte)

    def _try(self, byte: int, mode: int) -> bool:
        try:
            self._lock(byte, mode | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True


TURNS = _Turns()
