"""This process: its cores and memory, how it ends, and children that never outlive it."""

import ctypes
import os
import platform
import resource
import shlex
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO

from convsmith.core.files import HOME, IS_CHECKOUT
from convsmith.core.messages import (
    MEMORY_REMEDY,
    EchoedError,
    Interrupted,
    UserError,
    debugging,
    memory_advice,
    quiet_libraries,
    warn,
)
from convsmith.core.signals import exit_on_second_ctrl_c, raise_on_signals

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_HAS_PARENT = "CONVSMITH_HAS_PARENT"
_WAITING_FOR_THE_DEVICE: list[Callable[[], None]] = []


def cores() -> int:
    """Those that this process is bound to, within a container's quota and what SLURM gave its task."""
    from joblib import cpu_count

    found = int(cpu_count())
    return min(found, int(os.environ.get("SLURM_CPUS_PER_TASK", found)))


def bound_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def free_shared_memory() -> float:
    """In bytes. Only Linux keeps it in a file system that can be small."""
    return shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else float("inf")


def keep_freed_memory() -> bool:
    """Stop glibc from handing each large activation back to the system, which faults its pages in again next step.

    It changes the whole process, so only the command calls it. It would undo what activation checkpointing saves.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    libc = ctypes.CDLL(None)
    return bool(libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, -1))


def give_back_memory() -> None:
    """Undoes `keep_freed_memory`, for a process that lives on after its work."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 65536)  # glibc's defaults
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 1024)
        libc.malloc_trim(0)


def peak_resident_megabytes() -> float:
    if sys.platform == "linux":  # there, getrusage starts from the peak of the parent
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def command_line(*arguments: str) -> str:
    """A command for this user to paste into a shell."""
    installed = Path(sys.argv[0]).name == "convsmith" or Path.cwd() != HOME
    return f"{'convsmith' if installed else 'python -m src.run'} {shlex.join(arguments)}"


def child_environment(changes: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """This process's variables, for one that runs the same code. A variable that `changes` give as None is removed."""
    variables = {name: value for name, value in {**os.environ, **(changes or {})}.items() if value is not None}
    if IS_CHECKOUT:  # it need not be the installed copy
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HOME / "src"), variables.get("PYTHONPATH")]))
    return variables


def when_device_is_free(tell: Callable[[], None]) -> None:
    """A sweep's worker has its sweep told, which starts the next job while this one draws its figures."""
    _WAITING_FOR_THE_DEVICE.append(tell)


def is_a_worker() -> bool:
    return bool(_WAITING_FOR_THE_DEVICE)


def device_is_free() -> None:
    """This job will compute no more."""
    for tell in _WAITING_FOR_THE_DEVICE:
        give_back_memory()
        tell()


def start_process(
    arguments: Sequence[str],
    environment: Mapping[str, str | None] | None = None,
    output: IO[bytes] | None = None,
    module: str = "convsmith",
) -> Popen[bytes]:
    """Run this same code in a new process. Its standard input is a pipe that closes when the parent dies."""
    variables = child_environment(environment) | {_HAS_PARENT: "1"}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return Popen(command, env=variables, stdin=PIPE, stdout=output, stderr=output)


def die_with_parent() -> bool:
    """Returns whether `start_process` started this process."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    has_parent = bool(os.environ.pop(_HAS_PARENT, None))
    if has_parent:
        threading.Thread(target=watch, daemon=True).start()
    return has_parent


def cause_of_death(return_code: int) -> str:
    if return_code == -signal.SIGKILL:
        return f"was killed. If memory ran out: {MEMORY_REMEDY}"
    if return_code < 0:
        return f"ended with {signal.Signals(-return_code).name}."
    return f"ended with exit code {return_code}."


def run_as_process(work: Callable[[bool], None], has_parent: bool = False) -> int:
    """Turns signals and failures into one message and an exit code. `work` is told whether it has a parent of ours."""
    has_parent = has_parent or die_with_parent()
    try:
        second_ctrl_c = nullcontext() if has_parent else exit_on_second_ctrl_c()  # children end with their parent
        with quiet_libraries(), raise_on_signals(), second_ctrl_c, memory_advice():
            work(has_parent)
    except Interrupted as stop:
        return stop.exit_code
    except UserError as error:
        if debugging():
            traceback.print_exc()
        if not isinstance(error, EchoedError):
            warn(f"Error: {error}")
        return 1
    except BrokenPipeError:  # as in `convsmith --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
