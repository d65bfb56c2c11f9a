"""The CPU and the GPUs: their names, their memory, and whether they can be used."""

import gc
import os
import platform
import re
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from convsmith.core.messages import first_line
from convsmith.core.processes import give_back_memory, peak_resident_megabytes

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _cpu_info("model name") or platform.machine()


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_megabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return peak_resident_megabytes()


def limit_threads(cores: int) -> None:
    """PyTorch counts the machine's cores, whatever the quota or the other ranks leave of them."""
    if "OMP_NUM_THREADS" not in os.environ and cores < torch.get_num_threads():
        torch.set_num_threads(cores)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def _cuda_warning() -> str | None:
    with warnings.catch_warnings(record=True) as caught:  # PyTorch gives it once
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    return first_line(caught[0].message) if caught and not available else None  # type: ignore[arg-type]


def has_cuda() -> bool:
    return _cuda_warning() is None and torch.cuda.is_available()


def cuda_fault() -> str | None:
    """Why this machine's GPU cannot be used. None if it can, or if there is none."""
    if has_cuda():
        return next(filter(None, map(_unsupported, range(torch.cuda.device_count()))), None)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not torch.backends.cuda.is_built():
        has_card = any(Path("/dev").glob("nvidia[0-9]*"))
        return f"PyTorch {torch.__version__} was built without CUDA." if has_card else None
    if warning := _cuda_warning():
        return warning
    try:  # another library may have had the warning
        torch.cuda.init()
    except RuntimeError as error:
        if not re.search("no NVIDIA driver|No (CUDA|HIP) GPUs", str(error)):
            return first_line(error)
    return None


def _unsupported(index: int) -> str | None:
    """Machine code serves later cards of its own generation, and PTX all later ones."""
    built = [match for arch in torch.cuda.get_arch_list() if (match := re.match(r"(sm|compute)_(\d+)", arch))]
    major, minor = torch.cuda.get_device_capability(index)
    card = 10 * major + minor
    no_newer = [arch for arch in built if int(arch[2]) <= card]
    if not built or any(arch[1] == "compute" or int(arch[2]) // 10 == major for arch in no_newer):
        return None
    return (
        f"PyTorch {torch.__version__} was built for {', '.join(arch[0] for arch in built)}, "
        f"and the {torch.cuda.get_device_name(index)} is sm_{card}."
    )


@contextmanager
def tf32_convolutions(allowed: bool) -> Iterator[None]:
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


@contextmanager
def switches_kept() -> Iterator[None]:
    """Lightning sets switches for the whole process, and training seeds the GPUs. Both are put back afterwards."""
    benchmark = torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    had_workspace = "CUBLAS_WORKSPACE_CONFIG" in os.environ
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()):
            yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        if not had_workspace:
            os.environ.pop("CUBLAS_WORKSPACE_CONFIG", None)


@contextmanager
def as_in_a_new_process() -> Iterator[None]:
    """For one of a worker's jobs: the peaks of memory count from here, and the next job finds the GPU empty."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    with switches_kept():
        yield
    gc.collect()
    torch.cuda.empty_cache()
    give_back_memory()


def has_room_for_another_job(device: torch.device) -> bool:
    """For a job that has done its computing. A GPU in exclusive mode takes only one process."""
    if device.type != "cuda":
        return True
    torch.cuda.empty_cache()
    holds_little = torch.cuda.memory_reserved(device) < torch.cuda.get_device_properties(device).total_memory / 50
    return holds_little and _compute_modes() == {"Default"}


@cache
def _compute_modes() -> set[str]:
    return set(subprocess.getoutput("nvidia-smi --query-gpu=compute_mode --format=csv,noheader").split())


def has_native_bf16(device: torch.device) -> bool:
    """Emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()  # of the library that convolves
    allowed = re.search("ALL|DEFAULT|BF16|FP16|AMX|AVX10", limit)
    return bool(allowed and {"avx512_bf16", "amx_bf16"} & set(_cpu_info("flags").split()))


@cache
def _cpu_info(field: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"(?m)^{field}\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return ""
