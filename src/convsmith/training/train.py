"""One training run, from its data to its result. Every rank runs this, and rank 0 writes."""

import math
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.loggers.logger import DummyLogger, Logger

from convsmith.config.callbacks import check_monitors, create_callbacks
from convsmith.config.compose import Job
from convsmith.config.files import write_config
from convsmith.config.loggers import ServiceConfig
from convsmith.config.root import Config
from convsmith.core.console import info
from convsmith.core.errors import Interrupted, UserError, first_line, memory_advice
from convsmith.core.processes import command_line, defer_signals
from convsmith.data.datamodule import ImageDataModule
from convsmith.data.decoding import find_broken
from convsmith.data.image_set import Splits
from convsmith.data.index import FileSource
from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import LAST, METRICS, locked, new_run
from convsmith.runs.provenance import provenance
from convsmith.runs.record import History, RunRecord
from convsmith.runs.result import Result, has_finished, read_result, write_result
from convsmith.training.callbacks.pictures import Pictures
from convsmith.training.configure import create_datamodule, create_module
from convsmith.training.evaluation import broken_evaluation_image, evaluate
from convsmith.training.loggers.create import create_dashboard_logger
from convsmith.training.loggers.local import LocalLogger
from convsmith.training.messages import show_header, show_result
from convsmith.training.module import ClassifierModule
from convsmith.training.trainer import create_trainer
from convsmith.weights.files import read_weights

Checkpoint = dict[str, Any]


def train(job: Job, ranks: Ranks, callbacks: Sequence[Callback] = ()) -> Result:
    """All that can be refused is, before the run gets a folder."""
    config = job.config
    callbacks = [*create_callbacks(config.callbacks), *callbacks]
    with ExitStack() as locks:
        resumed = None
        if config.resume:
            folder = Path(config.resume)
            ranks.on_main(lambda: locks.enter_context(locked(folder)))
            resumed = ranks.on_main(lambda: _read_last_checkpoint(folder))
        splits = ranks.on_main(lambda: _read_data(config, check_images=resumed is None))
        check_monitors(callbacks, validated=splits.val is not None)
        config = config.with_num_classes(len(splits.classes))
        datamodule = create_datamodule(config, splits)
        datamodule.test_every_epoch = True
        history = _history(config, splits, resumed, ranks)

        total_steps = config.recipe.epochs * datamodule.sampler.steps_per_epoch
        if resumed and (history.stopped_early or resumed["global_step"] == total_steps):
            if ranks.on_main(lambda: has_finished(folder)):
                ranks.on_main(lambda: info(f"{folder} has finished already. A larger recipe.epochs adds epochs."))
                return ranks.on_main(lambda: read_result(folder))
        else:
            _note_start(history, config, datamodule.sampler.num_images, ranks)

        if resumed:
            module = ClassifierModule(config.to_stored(), splits.classes)
            origin: str | None = f"resumed at step {resumed['global_step']:,} of {total_steps:,}"
        else:
            module, origin = create_module(job, config, splits.classes)
        if not config.resume:
            label = f"{config.model.name}_{config.data.name}"
            folder = ranks.on_main(lambda: locks.enter_context(new_run(config.run_dir, label)))
        if isinstance(config.logger, ServiceConfig) and config.logger.id is None:
            config = config.changed(logger={"id": secrets.token_hex(6)})
        module.config = config = config.changed(run_dir=str(folder), resume=None)
        record = RunRecord(folder, config, splits, datamodule.sampler, history)
        return _fit(job, record, module, datamodule, ranks, callbacks, resumed, origin)


def _read_last_checkpoint(folder: Path) -> Checkpoint | None:
    """None for a run that stopped before its first save, which begins again."""
    if not (folder / LAST).exists():
        if (folder / METRICS).exists():
            raise UserError(f"{folder / LAST} is missing, so the run cannot go on. Restore it, or start a new run.")
        return None
    checkpoint = read_weights(folder / LAST).checkpoint
    if "history" not in checkpoint:
        raise UserError(f"{folder / LAST} holds weights alone. Start from them with checkpoint= in place of resume=.")
    return checkpoint


def _read_data(config: Config, check_images: bool) -> Splits:
    splits = config.data.load(training=True)
    for images in (splits.test, splits.val):
        if check_images and images is not None and isinstance(images.source, FileSource):
            for fault in find_broken(images, "Checking the evaluation images"):
                raise broken_evaluation_image(fault)
    return splits


def _history(config: Config, splits: Splits, resumed: Checkpoint | None, ranks: Ranks) -> History:
    fingerprint = ranks.on_main(splits.fingerprint)
    if resumed is None:
        return History(fingerprint)
    history = History(**resumed["history"])
    if (fingerprint, splits.classes) != (history.data_fingerprint, resumed["classes"]):
        raise ranks.shared_error(
            f"The images or labels in {config.data.root} are not the ones that this run began with. "
            "Restore them, or start from its weights with checkpoint= in place of resume=."
        )
    if config.recipe.epochs > resumed["config"]["recipe"]["epochs"]:
        history.stopped_early = False
    return history


def _note_start(history: History, config: Config, num_images: int, ranks: Ranks) -> None:
    history.provenance.append(provenance(ranks, config.trainer.training_precision()))
    passes = config.trainer.accumulate * (1 if config.recipe.sync_batchnorm else ranks.world_size)
    seen_by_batchnorm = math.ceil(min(config.recipe.batch_size, num_images) / passes)
    if history.batchnorm_images[-1:] != [seen_by_batchnorm]:
        history.batchnorm_images.append(seen_by_batchnorm)


def _fit(
    job: Job,
    record: RunRecord,
    module: ClassifierModule,
    datamodule: ImageDataModule,
    ranks: Ranks,
    callbacks: list[Callback],
    resumed: Checkpoint | None,
    origin: str | None,
) -> Result:
    """Train, and leave the folder and the logger in the state that the run truly ended in."""
    config, folder = record.config, record.folder
    first_step = resumed["global_step"] if resumed else 0
    loggers: list[Logger] = [DummyLogger()]
    dashboard, exit_code = None, 1
    with defer_signals() as signals:
        try:
            ranks.on_main(lambda: write_config(folder, config))
            ranks.on_main(lambda: write_result(folder, record.written))
            if ranks.main:
                show_header(record, ranks, origin)
            if ranks.main and not config.trainer.fast_dev_run:
                loggers = [LocalLogger(folder, first_step)]
                if dashboard := create_dashboard_logger(config, folder, first_step):
                    loggers.append(dashboard)
                    class_names = config.data.readable_names(record.splits.classes, config.data.num_classes)
                    callbacks.append(Pictures(dashboard, folder, class_names))

            trainer = create_trainer(record, ranks, signals, loggers, callbacks, resumed)
            with memory_advice():
                trainer.fit(module, datamodule=datamodule, ckpt_path=folder / LAST if resumed else None)
                network = module.evaluated.to(ranks.device)  # Lightning leaves it on the CPU
                other_sizes = {
                    size: evaluate(network, datamodule.test_dataloader(size), module.normalize)
                    for size in config.data.extra_test_sizes
                }
            by_size = {str(size): asdict(scores) for size, scores in other_sizes.items()}
            result = ranks.on_main(lambda: record.write("finished", other_sizes=by_size))
            exit_code = 0
            if ranks.main:
                show_result(result, other_sizes)
                info(f"Wrote {folder}")
            return result
        except Interrupted as stop:
            exit_code = stop.exit_code
            if ranks.main:
                # The folder never names code to run, so the command does.
                code = job.request.only("callbacks", "callbacks.").arguments()
                command = command_line(*code, f"resume={folder}")
                info(f"Stopped and saved at step {module.global_step:,}. To go on:\n  {command}")
                record.draw_curves()
            raise
        except Exception as error:
            record.written = record.written.model_copy(update={"status": "failed", "error": first_line(error)})
            if ranks.main:
                with suppress(UserError):  # the disk may be the cause
                    write_result(folder, record.written)
                    record.draw_curves()
            raise
        finally:
            if dashboard:
                dashboard.finish(exit_code, record.written.model_dump())
