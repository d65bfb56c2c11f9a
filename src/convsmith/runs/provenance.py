"""Which code and hardware made a result."""

import json
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import torch

from convsmith import __version__
from convsmith.core.devices import device_name
from convsmith.core.paths import HOME
from convsmith.distributed.ranks import Ranks


def provenance(ranks: Ranks, precision: str) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {
            "convsmith": __version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in ("torch", "torchvision", "lightning", "numpy", "pillow")},
        },
        "commit": _commit(),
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
