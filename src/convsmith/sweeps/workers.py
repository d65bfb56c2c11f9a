"""Warm processes for a sweep's jobs, from the standard library's fork server. Importing this is quick.

A worker keeps the GPU's context and the compiled code from job to job. It ends after any job that has failed or has run
code other than ours, which may have changed anything, and a new one takes a moment.
"""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pkgutil import resolve_name
from types import ModuleType
from typing import IO

from convsmith.config.remembered import COMPOSED
from convsmith.config.request import Request
from convsmith.core.processes import child_environment, when_device_is_free
from convsmith.core.registry import REGISTRY
from convsmith.core.signals import STOP_SIGNALS

_CONTEXT = multiprocessing.get_context("forkserver")
_SERVER_HAS_DIED = 255  # the exit code that multiprocessing then gives every worker, though they live on
_READY, _DEVICE_IS_FREE = "ready", "the device is free"


def warm_up() -> None:
    """Starts the server, if it is not running. It imports PyTorch while the sweep checks its jobs."""
    _CONTEXT.set_forkserver_preload(["convsmith.sweeps.preload"])
    safe_path = {"PYTHONSAFEPATH": "1"}  # or a user's random.py would be imported for the standard library's
    with _environment(child_environment(safe_path)), suppress(OSError):  # as when TMPDIR is too long for a socket
        forkserver.ensure_running()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class Worker:
    """The sweep's handle on one process. While it runs a job, it serves as that job's `Popen`."""

    def __init__(self, environment: Mapping[str, str | None]) -> None:
        warm_up()
        self.connection, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, child_environment(environment)))
        # multiprocessing would run the main script again in the worker, which may be a script that starts a sweep.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self._process.start()
        finally:
            sys.modules["__main__"] = main
        theirs.close()
        self.is_busy, self.device_is_free, self._has_hung_up = False, False, False
        self._last_word: tuple[int, bool] | None = None  # the job's exit code, and whether the worker goes on
        self.connection.recv()

    def start(self, arguments: Sequence[str], output: IO[bytes] | None) -> None:
        self.is_busy, self.device_is_free, self._last_word = True, False, None
        with suppress(OSError):
            self.connection.send((list(arguments), COMPOSED))
            for stream in (output.fileno(),) * 2 if output else (1, 2):
                send_handle(self.connection, stream, self._process.pid)

    def poll(self) -> int | None:
        """The job's exit code, once it has ended. A worker that ends with it has freed its memory by then."""
        # Asked first: it may say its last word and end between the two questions. Its death need not close the pipe,
        # which its loader's processes hold too.
        exit_code = self._process.exitcode
        try:
            while self.connection.poll():
                if (message := self.connection.recv()) == _DEVICE_IS_FREE:
                    self.device_is_free = True
                else:
                    self._last_word = message
        except (EOFError, OSError):
            self._has_hung_up = True
        code, goes_on = self._last_word or (exit_code, False)
        has_ended = exit_code is not None and (exit_code != _SERVER_HAS_DIED or self._has_hung_up)
        self.is_busy = not (goes_on or has_ended)
        return None if self.is_busy else code

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def send_signal(self, number: int) -> None:
        if self.is_busy and self._process.pid:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def close(self) -> None:
        self.send_signal(signal.SIGTERM)  # a job is left only if the sweep itself has failed
        self.connection.close()
        self._process.join()


def _serve(connection: Connection, environment: Mapping[str, str]) -> None:
    """The worker's side: runs each command that it is sent, as a new process would."""
    import torch
    from threadpoolctl import threadpool_limits

    multiprocessing.set_start_method(None, force=True)  # a loader's processes start as they do outside a sweep
    for number in STOP_SIGNALS:  # between jobs there is nothing to save
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_die_with_the_sweep, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if threads := os.environ.get("OMP_NUM_THREADS"):
        torch.set_num_threads(int(threads.partition(",")[0]))
        threadpool_limits(torch.get_num_threads(), "blas")  # NumPy's
    # Past this limit PyTorch would run a job eagerly, because of the networks that earlier jobs have compiled.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    when_device_is_free(lambda: connection.send(_DEVICE_IS_FREE))
    connection.send(_READY)
    with suppress(EOFError):
        while _run_next_job(connection):
            pass
    atexit._run_exitfuncs()  # multiprocessing skips them, and wandb ends its service in one


def _run_next_job(connection: Connection) -> bool:
    """Returns whether this process is as good as new."""
    from convsmith.core.devices import as_in_a_new_process

    arguments, composed = connection.recv()
    COMPOSED.clear()
    COMPOSED.update(composed)
    sys.argv[1:] = arguments  # which wandb records
    for stream in (1, 2):
        os.dup2(received := recv_handle(connection), stream)
        os.close(received)
    try:
        with as_in_a_new_process():
            code = resolve_name("convsmith.cli:main")(arguments, has_parent=True)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    request = Request(tuple(arguments))  # loggers keep a service or a run of their own in the process
    others_code = REGISTRY.named or REGISTRY.packages or request.only("callbacks.", "logger", "logger.").overrides
    as_good_as_new = code == 0 and not others_code and not any(text.startswith("--config-dir") for text in arguments)
    connection.send((code, as_good_as_new))
    return as_good_as_new


def _die_with_the_sweep() -> None:
    sweep = multiprocessing.parent_process()
    assert sweep is not None
    sweep.join()
    os.kill(os.getpid(), signal.SIGKILL)
