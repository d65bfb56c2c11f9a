"""Finding the folder that a command had before SLURM requeued its job."""

import hashlib
import os
from pathlib import Path

from convsmith.config.request import Request
from convsmith.core.files import write_text
from convsmith.distributed.slurm import restart_count


def _mark(request: Request) -> str:
    """A file name for this command of this job. A requeued job keeps its id."""
    command = os.environ.get("SLURM_CLUSTER_NAME"), request.arguments()
    return f".slurm-{os.environ['SLURM_JOB_ID']}-{hashlib.sha256(ascii(command).encode()).hexdigest()[:16]}"


def mark_for_requeue(folder: Path, request: Request) -> None:
    if "SLURM_JOB_ID" in os.environ:
        write_text(folder / _mark(request), "", shared=True)


def folder_before_requeue(request: Request, run_dir: str | Path | None) -> Path | None:
    """None unless SLURM itself has started the command again. Typed again, it finds nothing."""
    if not restart_count():
        return None
    if run_dir and Path(run_dir, _mark(request)).exists():
        return Path(run_dir)
    parent = Path(run_dir).parent if run_dir else Path("runs").absolute()  # the name may hold the time
    marks = list(parent.glob(f"*/{_mark(request)}"))
    return max(marks, key=os.path.getmtime).parent if marks else None
