"""rerun=: giving a run the threads and the precision of the one that it repeats, and saying what is not the same."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from convsmith.config.compose import Job
from convsmith.core.devices import using_threads
from convsmith.core.messages import UserError, info, show_table
from convsmith.distributed.ranks import Ranks
from convsmith.runs.differences import OTHER, changes_between
from convsmith.runs.folder import LAST
from convsmith.runs.record import RunRecord
from convsmith.runs.stored import StoredRun, read_run
from convsmith.training.prepare import with_first_precision
from convsmith.training.scored import State, differing
from convsmith.weights.files import read_weights

_MOST_THREADS_A_CORE = 4  # beyond that, the run was on a larger machine, and its threads would only crowd this one
_CHANGING_THE_ROUNDING = (
    "trainer.compile",
    "trainer.pad_widths",
    "trainer.tf32",
    "trainer.deterministic",
    "trainer.accumulate",
)


@contextmanager
def as_the_original(job: Job, ranks: Ranks) -> Iterator[Job]:
    """The number of threads decides how sums are split, and so their rounding. Another method has other bits anyway."""
    config = job.config
    original = ranks.on_main(lambda: read_run(Path(str(config.rerun)))) if config.rerun else None
    if not (original and original.config and original.result):
        yield job
        return
    hardware = original.result.starts[0].get("hardware", {})
    if not config.resume and config.trainer.training_precision() != "fp32":
        job = replace(job, config=with_first_precision(job, hardware))
    threads = hardware.get("threads")
    is_same = not config.differences(original.config) and hardware.get("ranks") == ranks.world_size
    fits = type(threads) is int and 0 < threads <= _MOST_THREADS_A_CORE * (os.cpu_count() or 1)
    with using_threads(threads) if is_same and fits else nullcontext():
        yield job


def show_changes_since(record: RunRecord) -> None:
    """Prints what differs between a run that begins and the one that it repeats."""
    original = read_run(Path(str(record.config.rerun)))
    if not (original.config and original.result):
        info(f"{original.folder} has no readable result, so nothing says what has changed since.")
        return
    now = StoredRun(record.folder, "interrupted", record.written, record.config)
    changes = [
        change
        for change in changes_between(original, now)
        if change.section != OTHER or change.what in _CHANGING_THE_ROUNDING
    ]
    if not changes:
        info(f"Repeating {original.folder}. Nothing that it recorded has changed since.")
        return
    info(f"Repeating {original.folder}. This has changed since:")
    show_table(
        [{"in": section, "what": what, "then": str(then), "now": str(now)} for section, what, then, now in changes]
    )


def show_whether_repeated(record: RunRecord, weights: State) -> None:
    """Prints the original's error, and whether its weights are these."""
    original = read_run(Path(str(record.config.rerun)))
    if original.status != "finished" or original.result is None:
        return
    try:
        theirs = read_weights(original.folder / LAST).tensors
    except UserError:  # checkpoints are often deleted
        outcome = "Its checkpoint is gone, so the weights were not compared."
    else:
        is_same = theirs.keys() == weights.keys() and not differing(weights, theirs)
        outcome = "Its weights are the same, bit for bit." if is_same else "Its weights are not the same."
    info(f"{original.folder} had {original.result.top1_error:.2f}% test error. {outcome}")
