"""Signals, and child processes that never outlive their parent."""

import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO

from convsmith.core.errors import MEMORY_REMEDY, Interrupted
from convsmith.core.paths import HOME, IS_CHECKOUT

_HAS_PARENT = "CONVSMITH_HAS_PARENT"


def command_line(*arguments: str) -> str:
    """A command for this user to paste into a shell."""
    installed = Path(sys.argv[0]).name == "convsmith" or Path.cwd() != HOME
    return f"{'convsmith' if installed else 'python -m src.run'} {shlex.join(arguments)}"


def start_process(
    arguments: Sequence[str],
    environment: Mapping[str, str] | None = None,
    output: IO[bytes] | None = None,
    module: str = "convsmith",
) -> Popen[bytes]:
    """Run this same code in a new process. Its standard input is a pipe that closes when the parent dies."""
    variables = {**os.environ, **(environment or {}), _HAS_PARENT: "1"}
    if IS_CHECKOUT:  # it need not be the installed copy
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HOME / "src"), variables.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", module, *arguments]
    return Popen(command, env=variables, stdin=PIPE, stdout=output, stderr=output)


def die_with_parent() -> None:
    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    if os.environ.pop(_HAS_PARENT, None):
        threading.Thread(target=watch, daemon=True).start()


def cause_of_death(return_code: int) -> str:
    if return_code == -signal.SIGKILL:
        return f"was killed. If memory ran out: {MEMORY_REMEDY}"
    if return_code < 0:
        return f"ended with {signal.Signals(-return_code).name}."
    return f"ended with exit code {return_code}."


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set handlers
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = [signal.signal(number, lambda received, _: handler(received)) for number in numbers]
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous)


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """SIGINT and SIGTERM raise `Interrupted`. One Ctrl-C can arrive twice, from the terminal and from the parent."""
    last = -1.0

    def interrupt(number: int) -> None:
        nonlocal last
        if time.monotonic() - last > 1:
            last = time.monotonic()
            raise Interrupted(number)

    with _handling(interrupt):
        yield


@contextmanager
def defer_signals(forward_to: Sequence[Popen[bytes]] = ()) -> Iterator[list[int]]:
    """SIGINT and SIGTERM are only added to the list, and passed on to the processes that `forward_to` then holds."""
    received: list[int] = []

    def note(number: int) -> None:
        received.append(number)
        for process in forward_to:
            process.send_signal(number)

    with _handling(note):
        yield received
