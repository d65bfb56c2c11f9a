"""What a result records of where it came from: the network's size, the images, the versions and the hardware."""

import hashlib
import json
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from convsmith import __version__
from convsmith.analysis.complexity import totals
from convsmith.config.root import Config
from convsmith.core.devices import device_name
from convsmith.core.files import HOME
from convsmith.core.registry import REGISTRY
from convsmith.data.image_set import Splits
from convsmith.distributed.ranks import Ranks


def _digest_of_source() -> str:
    """Of the packages that decide a run's numbers. A commit says too little of a checkout that is being edited."""
    packages = "layers", "models", "data", "methods", "evaluation", "training"
    files = sorted(file for name in packages for file in (Path(__file__).parents[1] / name).rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


SOURCE = _digest_of_source()  # as it was imported


def fields_of_setup(config: Config, splits: Splits) -> dict[str, Any]:
    """The fields of a result that follow from the config and the images alone."""
    size = config.data.evaluation_size
    metrics = REGISTRY.choices("metric")
    return {
        **totals(config.network, size),
        "test_size": size,
        "seed": config.seed,
        "higher_is_better": [name for name in config.metric if name in metrics and metrics[name].higher_is_better],
        "packed_data": splits.index.pack is not None,
        "left_out_images": splits.left_out,
        "near_copies": list(map(list, splits.near_copies)),
        "data_fingerprint": splits.fingerprint(),
        "test_fingerprint": splits.test.in_content_order().fingerprint(),
    }


def provenance(ranks: Ranks, precision: str) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {
            "convsmith": __version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in ("torch", "torchvision", "lightning", "numpy", "pillow")},
        },
        "commit": _commit(),
        "source": SOURCE,
        "hardware": {
            "device": device_name(ranks.device),
            "ranks": ranks.world_size,
            "nodes": ranks.world_size // ranks.per_node,
            "threads": torch.get_num_threads(),
            "precision": precision,
        },
    }


@cache
def _commit() -> str | None:
    """convsmith's own commit, never that of a project that it is installed in. `-dirty` marks edited files."""
    with suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError, KeyError):
        if (HOME / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=HOME, capture_output=True, text=True, check=True).stdout.strip()
        origin = metadata.distribution("convsmith").read_text("direct_url.json")
        return str(json.loads(origin or "{}")["vcs_info"]["commit_id"])
    return None
