"""One round of one contender: reads a plan, and writes its timing beside it."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

from convsmith.benchmark.plan import Plan, Stopwatch
from convsmith.core.plugins import load_plugins
from convsmith.core.processes import keep_freed_memory, run_as_process


def measure(path: Path) -> None:
    plan = Plan.model_validate_json(path.read_bytes())
    load_plugins(plan.config.plugins)
    if plan.contender.keep_memory and not plan.config.trainer.activation_checkpointing:
        keep_freed_memory()
    if plan.measure == "input":
        torch.set_num_threads(1)
    images = pickle.loads(Path(plan.images).read_bytes())
    needed = (plan.warmup + plan.steps + 1) * plan.config.recipe.batch_size  # so that no epoch ends
    images = images.take(np.resize(np.random.default_rng(0).permutation(len(images)), needed))
    watch = Stopwatch(plan, plan.config.trainer.device())
    if plan.contender.loop == "peer":
        from convsmith.benchmark.peers import run_peer

        run_peer(images, watch)
    else:
        from convsmith.benchmark.loops import run_ours

        run_ours(images, watch, path.parent)
    path.with_suffix(".timing").write_text(watch.timing().model_dump_json())


if __name__ == "__main__":
    sys.exit(run_as_process(lambda _: measure(Path(sys.argv[1]))))
