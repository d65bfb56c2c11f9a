"""task=check"""

import os
import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Literal

import torch
from packaging.requirements import Requirement

from convsmith import __version__
from convsmith.config.compose import Job
from convsmith.core.devices import cuda_fault, device_name, has_cuda
from convsmith.core.files import write_json
from convsmith.core.messages import UserError, counted, first_line, info
from convsmith.core.processes import cores, free_shared_memory
from convsmith.data.loaders import SPARE_SHARED_MEMORY
from convsmith.runs.folder import task_outputs

_CORES_PER_GPU = 8  # that decoding ImageNet takes, roughly
_REINSTALL = "Update the NVIDIA driver, or install the PyTorch build that pytorch.org lists for this driver and card."


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    status: Literal["ok", "note", "fault"] = "ok"
    advice: str = ""


def run(job: Job, _: object) -> None:
    """No finding names the user or the machine, so they can be passed on."""
    findings = [*_versions(), _driver(), *_devices(), _shared_memory(), _cores(), _wandb()]
    for finding in findings:
        info(f"{finding.status:<5}  {finding.topic:<13}  {finding.found}")
        if finding.advice:
            info(f"{'':<22}{finding.advice}")
    if job.config.run_dir:
        with task_outputs(job.config.run_dir, "check", "check", ["check.json"]) as folder:
            write_json(folder / "check.json", [asdict(finding) for finding in findings])
    if faults := [finding.topic for finding in findings if finding.status == "fault"]:
        raise UserError(f"Mend these before training: {', '.join(faults)}.")


def _versions() -> Iterator[Finding]:
    versions = [f"{name} {metadata.version(name)}" for name in ("torch", "torchvision", "lightning", "hydra-core")]
    yield Finding("Versions", ", ".join([f"convsmith {__version__}", f"Python {platform.python_version()}", *versions]))
    try:
        requirements = [Requirement(text) for text in metadata.requires("convsmith") or ()]
    except metadata.PackageNotFoundError:
        yield Finding("Versions", "convsmith is not installed", "note", "`pip install .` checks the versions.")
        return
    for wanted in (requirement for requirement in requirements if requirement.marker is None):
        found = next((package.version for package in metadata.distributions(name=wanted.name)), None)
        if found is None or not wanted.specifier.contains(found, prereleases=True):
            yield Finding("Versions", f"{wanted.name} is {found or 'missing'}", "fault", f'pip install "{wanted}"')


def _driver() -> Finding:
    build = f"PyTorch is built for CUDA {torch.version.cuda}" if torch.version.cuda else "PyTorch has no CUDA"
    try:
        with open("/sys/module/nvidia/version") as file:
            found = f"NVIDIA {file.read().strip()}; {build}"
    except OSError:
        found = f"no NVIDIA kernel module; {build}"
    if fault := cuda_fault():
        return Finding("Driver", f"{found}. {fault}", "fault", _REINSTALL)
    return Finding("Driver", found)


def _devices() -> Iterator[Finding]:
    if not has_cuda():
        advice = "Training will use the CPU. If you expect a GPU, see nvidia-smi, CUDA_VISIBLE_DEVICES and --gpus."
        yield Finding("Devices", f"no GPU; {device_name(torch.device('cpu'))}", "note", advice)
        return
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        found = f"cuda:{index}, {device_name(device)}"
        try:
            ones = torch.ones(2, 8, 3, 3, device=device)
            is_right = bool((torch.conv2d(ones, ones) == 72).all())
            free, total = torch.cuda.mem_get_info(device)
        except RuntimeError as error:
            yield Finding("Devices", f"{found}: {first_line(error)}", "fault", _REINSTALL)
            continue
        found += f", {free / 2**30:.0f} of {total / 2**30:.0f} GB free"
        if not is_right:
            yield Finding("Devices", f"{found}: a convolution came out wrong", "fault", _REINSTALL)
        elif free < total / 2:
            yield Finding("Devices", found, "note", "Another program uses it. Choose with CUDA_VISIBLE_DEVICES.")
        else:
            yield Finding("Devices", found)


def _shared_memory() -> Finding:
    free = free_shared_memory()
    if free > 4 * SPARE_SHARED_MEMORY:
        return Finding("Shared memory", f"{free / 2**30:,.1f} GB free")
    advice = "Image files will load more slowly, and NCCL may fail. In Docker, add --shm-size=8g."
    return Finding("Shared memory", f"{free / 2**20:,.0f} MB free in /dev/shm", "note", advice)


def _cores() -> Finding:
    found, gpus = f"{cores()} usable of {os.cpu_count()}", torch.cuda.device_count() if has_cuda() else 0
    if cores() < _CORES_PER_GPU * gpus:
        advice = f"Few to decode images for {counted(gpus, 'GPU')}. Raise --cpus-per-task or --cpus, or use task=pack."
        return Finding("Cores", found, "note", advice)
    return Finding("Cores", found)


def _wandb() -> Finding:
    import wandb

    from convsmith.training.loggers.wandb import logged_in

    mode = wandb.setup(wandb.Settings(silent=True)).settings.mode
    if mode != "online":
        return Finding("wandb", f"{mode} mode", "note", "logger=wandb uploads nothing until you unset WANDB_MODE.")
    if not logged_in():
        return Finding("wandb", "no login", "note", "logger=wandb stays offline until you run `wandb login`.")
    return Finding("wandb", "a login is stored")
