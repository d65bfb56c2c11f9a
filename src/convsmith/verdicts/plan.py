"""What a comparison will do and how long that takes, before it begins."""

import os
from collections.abc import Sequence

import torch

from convsmith.core.devices import has_room_for_another_job, switches_kept, using_threads
from convsmith.core.messages import UserError, counted, duration, info, show_fields, show_table
from convsmith.core.seeding import seeded
from convsmith.core.turns import TURNS
from convsmith.reports.tables import metric_name
from convsmith.sweeps.jobs import slots
from convsmith.verdicts.comparison import Comparison
from convsmith.verdicts.contenders import Contender, compared_keys
from convsmith.verdicts.sequential import FIRST_LOOK
from convsmith.verdicts.store import Store
from convsmith.verdicts.tuning import FIRST_STEPS

_USABLE_MEMORY = 0.7  # of the machine's


def environments_for(comparison: Comparison) -> list[dict[str, str]]:
    """One for each run at a time. None at all if the runs need this process."""
    contenders = comparison.contenders
    if any(one.matched.method.needs_this_process for one in contenders):
        return []
    trainers = [one.config.trainer for one in contenders]
    gpus = torch.cuda.device_count() if any(trainer.on_gpu for trainer in trainers) else 0
    devices, count = max(trainer.ranks_per_node for trainer in trainers), comparison.options.parallel
    if count == "auto":
        first_round = FIRST_LOOK * sum(len(one.folds) for one in contenders)
        count = min(len(slots("auto", devices, gpus)), first_round)
        count = count if gpus else min(count, _runs_that_fit(contenders))
    return slots(count, devices, gpus)


def _runs_that_fit(contenders: Sequence[Contender]) -> int:
    from convsmith.benchmark.loops import estimate_megabytes  # it imports Lightning

    megabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**20
    megabytes = min(megabytes, float(os.environ.get("SLURM_MEM_PER_NODE", 0)) or megabytes)
    largest = max(estimate_megabytes(one.config) * one.config.trainer.ranks_per_node for one in contenders)
    return max(1, int(_USABLE_MEMORY * megabytes / largest))


def show_plan(comparison: Comparison, store: Store, environments: Sequence[dict[str, str]]) -> None:
    options, contenders = comparison.options, comparison.contenders
    at_a_time, folds = max(1, len(environments)), len(contenders[0].folds)
    compared = compared_keys(contenders)
    untuned = [f"{key} is compared, and so not tuned" for key in options.tune if key in compared]
    tuning = [f"{key}, on validation images" for key in comparison.keys]
    show_fields(
        {
            "Data": contenders[0].config.data.describe(contenders[0].method(contenders[0].folds[0]).splits),
            **({"Folds": f"{folds}, pooled for each seed"} if folds > 1 else {}),
            "Verdict": f"by the {metric_name(options.metric, options.split)}; margin {options.chosen_margin:g}",
            "Tuning": "; ".join([*tuning, *untuned]) or "none",
            "Seeds": f"{FIRST_LOOK} to {options.max_seeds} a row, {counted(at_a_time, 'run')} at a time",
            "Folder": store.folder.parent,
        }
    )
    seconds = {one: _seconds(one, store, environments) for one in contenders}
    show_table([_row(one, seconds[one]) for one in contenders])
    if None in seconds.values():
        return
    one_seed = sum((each or 0) * len(one.folds) for one, each in seconds.items()) / at_a_time
    besides = len(FIRST_STEPS) * len(comparison.keys) + FIRST_LOOK * sum({*options.lengths} - {1})
    least, most = (duration(one_seed * (besides + seeds)) for seeds in (FIRST_LOOK, options.max_seeds))
    limit = f", or task.minutes={options.minutes:g}" if options.minutes else ""
    info(f"About {least} if the first look settles it, and {most} for all {options.max_seeds} seeds{limit}.")
    info("Wider tuning and a loser's runs at other values add to that. Finished runs in the folder are used again.\n")


def _row(one: Contender, seconds: float | None) -> dict[str, object]:
    matched = one.matched
    width = " ".join(f"{key}={value:g}" for key, value in matched.width.items()) or (
        "as it is" if matched.is_matched else None
    )
    return {
        "Row": one.name,
        "Baseline": one.baseline,
        "Matched by": f"nothing: {matched.hindrance}" if matched.hindrance else width,
        "Recipe": f"{matched.method.recipe}, {counted(one.config.recipe.epochs, 'epoch')}",
        "Parameters": matched.method.costs["parameters"],
        "MFLOPs": matched.method.costs["flops"] / 1e6,
        "A run": seconds and duration(seconds),
    }


def _seconds(one: Contender, store: Store, environments: Sequence[dict[str, str]]) -> float | None:
    """From a finished run, or else from a few steps on as many threads as a run will have."""
    from convsmith.benchmark.loops import STARTUP_SECONDS, estimate_cost, passes_for_metrics  # it imports Lightning

    method = one.method(one.folds[0])
    if not passes_for_metrics(method.config) and (known := store.seconds(method)):  # those are of the epochs alone
        return known + STARTUP_SECONDS
    if environments and not has_room_for_another_job(method.config.trainer.device()):
        return None  # timing it here would lock the workers out of the GPU
    splits, threads = method.splits, torch.get_num_threads()
    threads = int(environments[0].get("OMP_NUM_THREADS", threads)) if environments else threads
    try:
        with using_threads(threads), switches_kept(), seeded(0), TURNS.computing():
            return estimate_cost(method.config, (len(splits.training_images), len(splits.test))).seconds
    except UserError:  # it has diverged, which its trials and seeds are to show
        return None
    finally:
        torch.cuda.empty_cache()
