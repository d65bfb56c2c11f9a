"""This process's share of the machine: cores and memory."""

import ctypes
import os
import platform
import resource
import sys
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def default_workers(ranks_per_node: int = 1) -> int:
    """Loader processes for each rank: its share of the cores, and no more than one GPU can use."""
    return max(1, min(16, cores() // ranks_per_node))


def keep_freed_memory() -> bool:
    """Stop glibc from handing each large activation back to the system, which faults its pages in again next step.

    It changes the whole process, so only the command calls it.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    libc = ctypes.CDLL(None)
    return bool(libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, -1))


def peak_resident_megabytes() -> float:
    if sys.platform == "linux":  # there, getrusage starts from the peak of the parent
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
