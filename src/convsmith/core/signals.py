"""The signals that stop a run in good order."""

import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from subprocess import Popen

from convsmith.core.messages import Aborted, Interrupted

TIME_LIMIT_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)  # sbatch's usual warning, and submitit's
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *TIME_LIMIT_SIGNALS)
STOP_EXIT_CODES = tuple(128 + number for number in STOP_SIGNALS)
_ECHO_SECONDS = 1  # one signal can arrive twice, from the terminal or scheduler and from the parent


def deciding_signal(received: Sequence[int]) -> int:
    """A pre-empted job may get SIGTERM and a time limit's signal together, and the latter asks for a requeue."""
    return next((number for number in received if number in TIME_LIMIT_SIGNALS), received[0])


class _CtrlCs:
    def __init__(self) -> None:
        self._first = float("inf")

    def is_second(self) -> bool:
        """Notes one, and says whether it is a new one after the first, and not that one's echo."""
        self._first = min(self._first, time.monotonic())
        return time.monotonic() - self._first > _ECHO_SECONDS


def _in_main_thread() -> bool:
    """No other thread may set handlers."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = STOP_SIGNALS if _in_main_thread() else ()
    before = [signal.signal(number, lambda received, _: handler(received)) for number in numbers]
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous)


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """Each raises `Interrupted`."""
    last = float("-inf")

    def interrupt(number: int) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO_SECONDS:
            last = time.monotonic()
            raise Interrupted(number)

    with _handling(interrupt):
        yield


@contextmanager
def defer_signals(forward_to: Collection[Popen[bytes]] = ()) -> Iterator[list[int]]:
    """Each is only added to the list, and passed on to the processes that `forward_to` then holds.

    In a notebook or script, a second Ctrl-C raises `Aborted`.
    """
    received: list[int] = []
    ctrl_cs = _CtrlCs()
    in_a_users_program = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # the command has its own way

    def note(number: int) -> None:
        if number == signal.SIGINT and in_a_users_program and not forward_to and ctrl_cs.is_second():
            raise Aborted(number)
        received.append(number)
        for process in forward_to:
            process.send_signal(number)

    with _handling(note):
        yield received


@contextmanager
def exit_on_second_ctrl_c() -> Iterator[None]:
    """Python's handlers wait for the main thread, which may hang in a library, so another thread watches."""
    if not _in_main_thread():
        yield
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def watch() -> None:
        ctrl_cs = _CtrlCs()
        with open(reading, "rb", buffering=0) as numbers:
            while number := numbers.read(1):
                if number[0] == signal.SIGINT and ctrl_cs.is_second():
                    os.write(2, b"\nEnded at once. The last checkpoint is whole, and resume= goes on from it.\n")
                    os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(writing)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        os.close(writing)
