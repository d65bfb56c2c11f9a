"""All that can be refused before a run begins or goes on. Only then does a new run get its folder."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback

from convsmith.config.callbacks import check_monitors
from convsmith.config.compose import Job
from convsmith.config.root import Config, read_config
from convsmith.config.stored import require_same_method
from convsmith.core.fingerprint import KEY, Code, changed_code, changes_in, code_of_parts, describe, differences
from convsmith.core.messages import UserError, info
from convsmith.core.plugins import plugin_digests
from convsmith.data.decoding import find_broken
from convsmith.data.image_set import ArraySource, Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import broken_evaluation_image
from convsmith.formats.plugins import changed_plugins
from convsmith.runs.folder import (
    ERROR_FILES,
    LAST,
    METRICS,
    locked,
    mark_for_requeue,
    new_training_run,
    require_absent,
    scoring_files,
)
from convsmith.runs.provenance import provenance
from convsmith.runs.record import History, RunRecord
from convsmith.runs.result import Result, has_finished, read_result
from convsmith.training.callback_code import CALLBACK, code_of_callbacks, deciding_the_weights
from convsmith.training.datamodule import ImageDataModule
from convsmith.training.fast_path import choose_fast_path
from convsmith.training.inputs import check_metrics, fitted_to, load_training_splits
from convsmith.training.module import ClassifierModule
from convsmith.weights.files import Weights, read_weights
from convsmith.weights.loading import start_fine_tuning


@dataclass(frozen=True)
class PreparedRun:
    record: RunRecord
    module: ClassifierModule
    datamodule: ImageDataModule
    resumed: dict[str, Any] | None  # the checkpoint to go on from
    origin: str | None  # a sentence on where the weights come from


def prepare_run(job: Job, ranks: Ranks, callbacks: Sequence[Callback], held: ExitStack) -> PreparedRun | Result:
    """The run, or its result if it has finished already. Every rank calls this.

    Args:
        job: With `resume`, the run goes on from its last checkpoint, or begins again if it has none.
        ranks: Rank 0 reads and checks the files, and tells the others.
        callbacks: The user's, whose monitors are checked against the data.
        held: Gets the lock of the run's folder.
    """
    code = code_of_parts(job.config.parts) | code_of_callbacks(callbacks, job.config.parts)
    last = ranks.on_main(lambda: _read_last_checkpoint(job.config, held))
    changes = ranks.on_main(lambda: _allowed_changes(job, last, code)) if last else ""
    config, splits, history = ranks.on_main(lambda: _read_old_run(job, last) if last else _read_new_run(job))
    check_monitors(callbacks, validated=splits.val is not None)
    check_metrics(config)
    datamodule = ImageDataModule(config, splits, test_every_epoch=True, rank_cores=ranks.cores)
    steps_left = config.recipe.epochs * datamodule.sampler.steps_per_epoch
    origin: str | None
    if last:
        step = last.checkpoint["global_step"]
        module = ClassifierModule(config.to_stored(), splits.classes)
        origin = f"resumed at step {step:,} of {steps_left:,}"
        steps_left = 0 if history.stopped_early else steps_left - step
        if not steps_left and (result := ranks.on_main(lambda: _result_if_finished(config))):
            return result
    else:
        module, origin = create_module(job, config, splits.classes)

    module.code, module.allows_changed_code = code, config.allow_changed_code
    if not (config.needs_plugins or deciding_the_weights(code)):
        module.scored = None
    module.others_may_draw = bool(callbacks) or config.optimizer.needs_plugin
    module.build_objective()
    if steps_left:
        history.note_code(code, changes, last.checkpoint["global_step"] if last else 0)
        _note_start(history, config, datamodule.sampler.num_images, ranks)
    if config.trainer.compile == "auto":
        config, history.provenance[-1]["fast_path"] = choose_fast_path(config, module.network, ranks, steps_left)
    folder = ranks.on_main(lambda: _claim_folder(job, history, held))
    history.owns_error_files = True
    module.config = config = config.changed(run_dir=str(folder), resume=None, logger=config.logger.with_identity())
    record = RunRecord(folder, config, splits, datamodule.sampler, history)
    return PreparedRun(record, module, datamodule, last.checkpoint if last else None, origin)


def create_module(job: Job, config: Config, classes: list[str]) -> tuple[ClassifierModule, str | None]:
    """The module as training begins. When it fine-tunes, also a sentence on the weights that it took."""
    if not config.checkpoint:
        return ClassifierModule(config.to_stored(), classes), None
    old_norm = (job.weights().config or {}).get("norm", {}).get("name", "own")
    if config.recipe.freeze != "none" and config.part("norm").name != old_norm:
        raise UserError(f"{config.part('norm').label} makes new layers, which recipe.freeze would keep untrained.")
    network, origin = start_fine_tuning(config.network, config.seed, job.weights(), classes)
    return ClassifierModule(config.to_stored(), classes, network), origin


def _read_last_checkpoint(config: Config, held: ExitStack) -> Weights | None:
    """Locks a resumed run's folder. None for a new run, and for one that stopped before its first save."""
    if not config.resume:
        return None
    folder = Path(config.resume)
    held.enter_context(locked(folder))
    if not (folder / LAST).exists():
        if (folder / METRICS).exists():
            raise UserError(f"{folder / LAST} is missing, so the run cannot go on. Restore it, or start a new run.")
        return None
    last = read_weights(folder / LAST)
    if "history" not in last.checkpoint:
        raise UserError(f"{folder / LAST} holds weights alone. Start from them with checkpoint= in place of resume=.")
    require_same_method(config, Config.from_stored(last.config, last.source), folder)
    return last


def _allowed_changes(job: Job, last: Weights, code: Code) -> str:
    """What differs in the code since the run began, if the user has allowed that. Empty if nothing does."""
    config, folder, history = job.config, Path(str(job.config.resume)), last.checkpoint["history"]
    if history.get("code") is None:
        changes = changed_plugins(config.plugins, history.get("plugins", {}), folder, needs_all=True)
    else:
        before, now = deciding_the_weights(history["code"]), deciding_the_weights(code)
        found = differences(before, now)
        of_callbacks = describe({label: names for label, names in found.items() if label.startswith(CALLBACK)})
        of_parts = changes_in([part for part in config.parts if part.label in found], before)
        if job.request.value("callbacks") == "none" and not of_parts:  # which says as much
            return of_callbacks
        changes = " and ".join(filter(None, [of_parts, of_callbacks]))
        if of_callbacks and not config.allow_changed_code:
            raise UserError(
                f"{folder} began with other callbacks that can change its numbers. It differs in {changes}. "
                f"Give it the same again, or add {KEY} if you know that this is right."
            )
    if changes and not config.allow_changed_code:
        raise changed_code(changes, folder)
    return changes


def _read_new_run(job: Job) -> tuple[Config, Splits, History]:
    splits = load_training_splits(job)
    for images in (splits.test, splits.val):
        is_files = images is not None and not isinstance(images.source, ArraySource)
        if images and is_files and (fault := next(find_broken(images, "Checking the evaluation images"), None)):
            raise broken_evaluation_image(fault)
    digest = job.weights().digest() if job.config.checkpoint else None
    skipped, plugins = list(splits.index.skipped), plugin_digests(job.config.plugins)
    history = History(splits.fingerprint(), skipped=skipped, checkpoint_digest=digest, plugins=plugins)
    return fitted_to(job.config, splits), splits, history


def _read_old_run(job: Job, last: Weights) -> tuple[Config, Splits, History]:
    config, splits, history = job.config, load_training_splits(job, last), History(**last.checkpoint["history"])
    if (splits.fingerprint(), splits.classes) != (history.data_fingerprint, last.classes):
        raise UserError(
            f"The images or labels in {config.data.place} are not the ones that this run began with. "
            "Restore them, or start from its weights with checkpoint= in place of resume=."
        )
    if config.recipe.epochs > last.checkpoint["config"]["recipe"]["epochs"]:
        history.stopped_early = False
    return fitted_to(with_first_precision(job, history.provenance[0]["hardware"]), splits), splits, history


def with_first_precision(job: Job, hardware: Mapping[str, Any]) -> Config:
    """A run that began in fp32 on that `hardware` stays in it, although `auto` may mean bf16 here."""
    is_auto = job.config.trainer.precision == "auto" and not job.request.has("trainer.precision")
    began_in_fp32 = hardware.get("precision") in ("fp32", "tf32")
    return job.config.changed(trainer={"precision": "fp32"}) if is_auto and began_in_fp32 else job.config


def _result_if_finished(config: Config) -> Result | None:
    """None for a run that has taken its last step, and was stopped before it wrote its result."""
    folder = Path(str(config.resume))
    if not has_finished(folder):
        return None
    info(f"{folder} has finished already. A larger recipe.epochs adds epochs, and task=evaluate input= metrics.")
    return read_result(folder)


def _claim_folder(job: Job, history: History, held: ExitStack) -> Path:
    """The run's folder, once it is known that the run will replace no file there that is not its own."""
    config = job.config
    if config.resume:
        if not history.owns_error_files:
            require_absent(config.resume, *ERROR_FILES)
        require_absent(config.resume, *{*scoring_files(config)} - {*scoring_files(read_config(Path(config.resume)))})
        return Path(config.resume)
    folder = held.enter_context(new_training_run(config, history.plugins))
    mark_for_requeue(folder, job.request)
    return folder


def _note_start(history: History, config: Config, num_images: int, ranks: Ranks) -> None:
    precision = config.trainer.training_precision()
    has_tf32 = ranks.device.type == "cuda" and torch.cuda.get_device_capability(ranks.device) >= (8, 0)
    in_tf32 = precision == "fp32" and config.trainer.tf32 and has_tf32
    history.provenance.append(provenance(ranks, "tf32" if in_tf32 else precision))
    passes = config.trainer.accumulate * (1 if config.recipe.sync_batchnorm else ranks.world_size)
    seen_by_batchnorm = math.ceil(min(config.recipe.batch_size, num_images) / passes)
    if history.batchnorm_images[-1:] != [seen_by_batchnorm]:
        history.batchnorm_images.append(seen_by_batchnorm)
