"""Lets one job have the machine to itself for a timing, while this user's other jobs pause between two batches.

It is a readers-writer lock that prefers the writer, on two bytes of a file. Every job that computes shares the room,
and a timing needs the room alone. It first closes the gate, which the others see; they leave the room, and wait at the
gate. A lock ends with its process, and nobody waits for a process that is suspended.
"""

import fcntl
import math
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from convsmith.core.files import cache_folder
from convsmith.core.messages import UserError, warn

_GATE, _ROOM = 0, 1
_SECONDS_PER_LOOK = 0.1  # the cache may be on a network's disk
_PATIENCE = 10  # seconds. A job that cannot pause just now must not hold up the rest for longer.
_LONGEST_REST = 300


class _Turns:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._last_look = 0.0

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Around a job. One that cannot write to the cache computes all the same."""
        try:
            with suppress(UserError):
                self._join()
            yield
        finally:
            if self._file:
                self._file.close()
                self._file = None

    def require_usable(self) -> None:
        """For a job that will ask to be `alone`, before its long work."""
        if self._file is None:
            _open_locks().close()

    def is_pause_wanted(self) -> bool:
        if self._file is None or time.monotonic() - self._last_look < _SECONDS_PER_LOOK:
            return False
        self._last_look = time.monotonic()
        if not self._try(_GATE, fcntl.LOCK_SH):
            return not self._only_suspended_hold(_GATE)
        self._try(_ROOM, fcntl.LOCK_SH)  # in case it has gone past a suspended timing
        self._release(_GATE)
        return False

    def pause(self) -> None:
        """Returns once the gate is open."""
        self._release(_ROOM)
        self._wait_for(_GATE, fcntl.LOCK_SH)
        self._wait_for(_ROOM, fcntl.LOCK_SH)
        self._release(_GATE)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside `computing`: waits until all the others have paused or ended."""
        self._join()
        self._release(_ROOM)
        try:
            rest = _PATIENCE
            while self._wait_for(_GATE, fcntl.LOCK_EX) and not self._wait_for(_ROOM, fcntl.LOCK_EX, _PATIENCE):
                self._release(_GATE)
                others = ", ".join(map(str, self._holders(_ROOM))) or "another job"
                warn(f"The timing waits until these processes of convsmith pause or end: {others}.")
                time.sleep(rest)
                rest = min(2 * rest, _LONGEST_REST)
            if not self._try(_GATE, fcntl.LOCK_EX):
                warn("Another timing is suspended, so running jobs cannot be asked to pause for this one.")
            yield
        finally:
            self._try(_ROOM, fcntl.LOCK_SH)
            self._release(_GATE)

    def _join(self) -> None:
        if self._file is None:
            self._file = _open_locks()
            self.pause()

    def _wait_for(self, byte: int, mode: int, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while not (self._try(byte, mode) or self._only_suspended_hold(byte)):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def _try(self, byte: int, mode: int) -> bool:
        assert self._file is not None
        try:
            fcntl.lockf(self._file, mode | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _release(self, byte: int) -> None:
        assert self._file is not None
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)

    def _holders(self, byte: int) -> list[int]:
        """The other processes that hold it, where the system says."""
        assert self._file is not None
        pattern = rf"(?m)^\d+: POSIX .* (\d+) \w+:\w+:{os.fstat(self._file.fileno()).st_ino} (\d+) (\d+)$"
        with suppress(OSError):
            locks = (map(int, lock) for lock in re.findall(pattern, Path("/proc/locks").read_text()))
            return [pid for pid, first, last in locks if first <= byte <= last and pid != os.getpid()]
        return []

    def _only_suspended_hold(self, byte: int) -> bool:
        with suppress(psutil.Error):
            return {psutil.Process(pid).status() for pid in self._holders(byte)} == {psutil.STATUS_STOPPED}
        return False


def _open_locks() -> IO[bytes]:
    path = cache_folder() / f"{socket.gethostname()}.lock"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
        fcntl.lockf(file, fcntl.LOCK_SH, 1, _ROOM + 1)  # which fails where the file system has no locks
    except OSError as error:
        raise UserError(
            f"A timing has other jobs pause through {path}, which cannot be locked: {error.strerror}. "
            "Set XDG_CACHE_HOME to a local folder."
        ) from error
    return file


TURNS = _Turns()
