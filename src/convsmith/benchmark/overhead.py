"""What a run costs beside its arithmetic: whole commands are timed from outside, with a network that costs nothing."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convsmith.core.messages import UserError
from convsmith.core.processes import child_environment
from convsmith.runs.folder import METRICS

MEASURES = {
    "job_s": "Each further job of a sweep, s",
    "step_ms": "A step, with each epoch's evaluation and checkpoint, ms",
    "peak_MB": "Peak memory, MB",
    "typo_s": "Refusing a mistyped key, s",
    "help_s": "--help, s",
}
_COSTLESS = f"plugins={Path(__file__).with_name('costless.py')}", "model=costless", "recipe=fast"
_BATCH = "recipe.batch_size=128"  # a step must be as large in every release
_ONE_STEP = "recipe.epochs=1", "trainer.limit_train_batches=1"
_FURTHER_JOBS = 5


@dataclass(frozen=True)
class _Cost:
    seconds: float
    megabytes: float


def measure_overhead(overrides: Sequence[str], checkout: Path | None = None) -> dict[str, float]:
    """One round of `MEASURES`, for this code or for another `checkout` of convsmith."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")} if checkout else child_environment()
    if checkout is None or "sizes" in (checkout / "conf/recipe/fast.yaml").read_text(encoding="utf-8"):
        overrides = "recipe.sizes=[]", *overrides  # resizing is arithmetic, and the network is to cost nothing
    with tempfile.TemporaryDirectory() as scratch:

        def train(name: str, *arguments: str) -> _Cost:
            return _run([*_COSTLESS, _BATCH, *overrides, *arguments, f"run_dir={scratch}/{name}"], environment)

        def sweep(jobs: int) -> _Cost:
            return train(f"sweep{jobs}", *_ONE_STEP, f"seed=range({jobs})", "-m")

        short, whole = train("short", *_ONE_STEP), train("whole")
        with Path(scratch, "whole", METRICS).open(encoding="utf-8") as file:
            steps = max(int(row["step"]) for row in csv.DictReader(file))
        return {
            "job_s": (sweep(2 + _FURTHER_JOBS).seconds - sweep(2).seconds) / _FURTHER_JOBS,
            "step_ms": 1000 * (whole.seconds - short.seconds) / max(1, steps - 1),
            "peak_MB": whole.megabytes,
            "typo_s": _run(["recipe.epocs=1"], environment, exit_code=1).seconds,
            "help_s": _run(["--help"], environment).seconds,
        }


def _run(arguments: Sequence[str], environment: dict[str, str], exit_code: int = 0) -> _Cost:
    command, start = [sys.executable, "-P", "-m", "convsmith", *arguments], time.perf_counter()
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != exit_code:
            output.seek(0)
            raise UserError(f"A command of the benchmark failed: {output.read().decode(errors='replace')[-500:]}")
    return _Cost(seconds, usage.ru_maxrss / (2**10 if sys.platform == "linux" else 2**20))
