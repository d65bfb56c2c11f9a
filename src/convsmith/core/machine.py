"""This process's share of the machine: cores and memory."""

import ctypes
import os
import platform
import resource
import shutil
import sys
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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


def peak_resident_megabytes() -> float:
    if sys.platform == "linux":  # there, getrusage starts from the peak of the parent
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
