"""All that can be refused before a run begins or goes on. Only then does a new run get its folder."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from convsmith.config.callbacks import check_monitors
from convsmith.config.compose import Job
from convsmith.config.loggers import ServiceConfig
from convsmith.config.resume import require_same_method
from convsmith.config.root import Config
from convsmith.core.console import info
from convsmith.core.devices import has_tf32
from convsmith.core.errors import UserError
from convsmith.core.plugins import plugin_digests, require_same_plugins
from convsmith.data.datamodule import ImageDataModule
from convsmith.data.decoding import find_broken
from convsmith.data.image_set import ArraySource
from convsmith.data.splits import Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import broken_evaluation_image
from convsmith.evaluation.seen import load_training_splits
from convsmith.runs.folder import CURVES, ERROR_FILES, LAST, METRICS, PICTURES, PLUGINS, locked, new_run, require_absent
from convsmith.runs.provenance import provenance
from convsmith.runs.record import History, RunRecord
from convsmith.runs.requeue import mark_for_requeue
from convsmith.runs.result import Result, has_finished, read_result
from convsmith.training.configure import create_datamodule, create_module
from convsmith.training.fast_path import choose_fast_path
from convsmith.training.module import ClassifierModule
from convsmith.weights.files import Weights, read_weights


@dataclass(frozen=True)
class PreparedRun:
    record: RunRecord
    module: ClassifierModule
    datamodule: ImageDataModule
    resumed: dict[str, Any] | None  # the checkpoint to go on from
    origin: str | None  # a sentence on where the weights come from

    @property
    def first_step(self) -> int:
        return self.resumed["global_step"] if self.resumed else 0


def prepare_run(job: Job, ranks: Ranks, callbacks: Sequence[Callback], held: ExitStack) -> PreparedRun | Result:
    """The run, or its result if it has finished already. `held` gets the folder's lock."""
    config, last = job.config, None
    if config.resume:
        folder = Path(config.resume)
        ranks.on_main(lambda: held.enter_context(locked(folder)))
        last = ranks.on_main(lambda: _read_last_checkpoint(config, folder))
    splits = ranks.on_main(lambda: _read_data(job, last))
    check_monitors(callbacks, validated=splits.val is not None)
    config = config.fitted_to(splits)
    datamodule = create_datamodule(config, splits)
    datamodule.test_every_epoch = True
    datamodule.rank_cores = ranks.cores
    history = ranks.on_main(lambda: _resumed_history(config, splits, last) if last else _new_history(job, splits))

    resumed = last.checkpoint if last else None
    if resumed and config.trainer.precision == "auto" and not job.request.has("trainer.precision"):
        began_in = history.provenance[0]["hardware"]["precision"]
        config = config.changed(trainer={"precision": "fp32"}) if began_in in ("fp32", "tf32") else config
    total_steps = config.recipe.epochs * datamodule.sampler.steps_per_epoch
    if not (resumed and (history.stopped_early or resumed["global_step"] == total_steps)):
        _note_start(history, config, datamodule.sampler.num_images, ranks)
    elif ranks.on_main(lambda: has_finished(folder)):
        ranks.on_main(lambda: info(f"{folder} has finished already. A larger recipe.epochs adds epochs."))
        return ranks.on_main(lambda: read_result(folder))

    if config.resume and not (resumed and history.owns_error_files):
        ranks.on_main(lambda: require_absent(folder, *ERROR_FILES))
    history.owns_error_files = True

    origin: str | None
    if resumed:
        module = ClassifierModule(config.to_stored(), splits.classes)
        origin = f"resumed at step {resumed['global_step']:,} of {total_steps:,}"
    else:
        module, origin = create_module(job, config, splits.classes)
    if config.trainer.compile == "auto":
        steps_left = total_steps - (resumed["global_step"] if resumed else 0)
        config, history.provenance[-1]["fast_path"] = choose_fast_path(config, module.network, ranks, steps_left)
    if not config.resume:
        label = f"{config.model.name}_{config.data.name}"
        files = [CURVES] if config.logger.name == "local" else [CURVES, PICTURES]
        files += [f"{PLUGINS}/{name}" for name in history.plugins]
        folder = ranks.on_main(lambda: held.enter_context(new_run(config.run_dir, label, *files, *ERROR_FILES)))
        ranks.on_main(lambda: mark_for_requeue(folder, job.request))
    if isinstance(config.logger, ServiceConfig) and config.logger.id is None:
        config = config.changed(logger=config.logger.identity())
    module.config = config = config.changed(run_dir=str(folder), resume=None)
    return PreparedRun(
        RunRecord(folder, config, splits, datamodule.sampler, history), module, datamodule, resumed, origin
    )


def _read_last_checkpoint(config: Config, folder: Path) -> Weights | None:
    """None for a run that stopped before its first save, which begins again."""
    if not (folder / LAST).exists():
        if (folder / METRICS).exists():
            raise UserError(f"{folder / LAST} is missing, so the run cannot go on. Restore it, or start a new run.")
        return None
    last = read_weights(folder / LAST)
    if "history" not in last.checkpoint:
        raise UserError(f"{folder / LAST} holds weights alone. Start from them with checkpoint= in place of resume=.")
    require_same_method(config, Config.from_stored(last.config, last.source), folder)
    require_same_plugins(config.plugins, last.checkpoint["history"].get("plugins", {}), folder)
    return last


def _read_data(job: Job, last: Weights | None) -> Splits:
    splits = load_training_splits(job, last)
    for images in (splits.test, splits.val):
        if last is None and images is not None and not isinstance(images.source, ArraySource):
            for fault in find_broken(images, "Checking the evaluation images"):
                raise broken_evaluation_image(fault)
    return splits


def _new_history(job: Job, splits: Splits) -> History:
    digest = job.weights().digest() if job.config.checkpoint else None
    plugins = plugin_digests(job.config.plugins)
    return History(splits.fingerprint(), skipped=list(splits.index.skipped), checkpoint_digest=digest, plugins=plugins)


def _resumed_history(config: Config, splits: Splits, last: Weights) -> History:
    history = History(**last.checkpoint["history"])
    if (splits.fingerprint(), splits.classes) != (history.data_fingerprint, last.classes):
        raise UserError(
            f"The images or labels in {config.data.place} are not the ones that this run began with. "
            "Restore them, or start from its weights with checkpoint= in place of resume=."
        )
    if config.recipe.epochs > last.checkpoint["config"]["recipe"]["epochs"]:
        history.stopped_early = False
    return history


def _note_start(history: History, config: Config, num_images: int, ranks: Ranks) -> None:
    precision = config.trainer.training_precision()
    in_tf32 = precision == "fp32" and config.trainer.tf32 and has_tf32(ranks.device)
    history.provenance.append(provenance(ranks, "tf32" if in_tf32 else precision))
    passes = config.trainer.accumulate * (1 if config.recipe.sync_batchnorm else ranks.world_size)
    seen_by_batchnorm = math.ceil(min(config.recipe.batch_size, num_images) / passes)
    if history.batchnorm_images[-1:] != [seen_by_batchnorm]:
        history.batchnorm_images.append(seen_by_batchnorm)
