"""One training run, from its data to its result. Every rank runs this, and rank 0 writes."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict

import numpy as np
from lightning.pytorch import Callback
from lightning.pytorch.loggers.logger import DummyLogger, Logger

from convsmith.config.callbacks import create_callbacks
from convsmith.config.compose import Job
from convsmith.config.root import read_config, write_config
from convsmith.core.devices import has_room_for_another_job
from convsmith.core.files import write_file
from convsmith.core.messages import Aborted, Interrupted, Resumable, UserError, first_line, info, memory_advice
from convsmith.core.plugins import plugin_sources
from convsmith.core.processes import command_line, device_is_free, is_a_worker
from convsmith.core.seeding import seed_generators
from convsmith.core.signals import defer_signals, raise_on_signals
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.error_files import write_error_files
from convsmith.evaluation.loop import evaluate
from convsmith.evaluation.measuring import Split, has_network_metrics, validation_scores, with_network_metrics
from convsmith.evaluation.metric_files import write_metric_files
from convsmith.evaluation.metrics import Scores, final_fields, show_result
from convsmith.models.classifier import Classifier
from convsmith.runs.folder import BEST, LAST, PLUGINS
from convsmith.runs.record import RunRecord
from convsmith.runs.result import Result, has_finished, write_result
from convsmith.training.loggers.base import LocalLogger, create_dashboard_logger, upload_errors, upload_network
from convsmith.training.prepare import PreparedRun, prepare_run
from convsmith.training.progress import show_header
from convsmith.training.rerun import as_the_original, show_changes_since, show_whether_repeated
from convsmith.training.scored import State, differing
from convsmith.training.trainer import create_trainer
from convsmith.weights.files import FOR_RESUMING, read_weights, write_checkpoint


def train(job: Job, ranks: Ranks, callbacks: Sequence[Callback] = ()) -> Result:
    """Trains one run. However it ends, the folder and the logger are left in the run's true state."""
    callbacks = [*create_callbacks(job.config.callbacks), *callbacks]
    with ExitStack() as held:
        job = held.enter_context(as_the_original(job, ranks))
        run = prepare_run(job, ranks, callbacks, held)
        if isinstance(run, Result):  # it had finished already
            return run
        signals = held.enter_context(defer_signals())
        record, module, config, folder = run.record, run.module, run.record.config, run.record.folder
        # A finished run stays as it is until an added step has been saved.
        finished_config = ranks.on_main(lambda: read_config(folder) if has_finished(folder) else None)
        loggers: list[Logger] = [DummyLogger()]
        dashboard, exit_code = None, 1
        try:
            if ranks.main:
                _write_first_files(run, was_finished=finished_config is not None)
                show_header(record, ranks, run.origin)
                if config.rerun and not run.resumed:
                    show_changes_since(record)
            if ranks.main and not config.trainer.fast_dev_run:
                first_step = run.resumed["global_step"] if run.resumed else 0
                dashboard = create_dashboard_logger(config, folder, first_step)
                loggers = [LocalLogger(folder, first_step), *([dashboard] if dashboard else [])]
            with memory_advice():
                unused = module.has_unused_parameters
                trainer = create_trainer(record, ranks, signals, loggers, callbacks, run.resumed, unused)
                saved = run.resumed and run.resumed["state_dict"]  # loading puts the module's whole state there
                seed_generators(config.seed, ranks.device)  # for the callbacks' setup
                trainer.fit(module, datamodule=run.datamodule, ckpt_path=folder / LAST if run.resumed else None)
                has_trained = not run.resumed or module.global_step > run.resumed["global_step"]
                # A signal that came in the last step should not have to wait for many more passes.
                if has_network_metrics(config) and (signal := ranks.all_reduce_max(max(signals, default=0))):
                    raise Interrupted(signal)
                result, network = _finish(run, ranks, None if has_trained else saved, loggers)
            if dashboard:
                upload_errors(dashboard, folder, module.global_step - 1)
                upload_network(dashboard, folder, network, module.global_step - 1)
            exit_code = 0
            return result
        except (Interrupted, Exception) as error:
            exit_code = error.exit_code if isinstance(error, Interrupted) else 1
            if ranks.main:
                with suppress(UserError):  # the disk may be the cause
                    if finished_config and not record.has_saved:
                        write_config(folder, finished_config)
                    else:
                        _record_stop(job, run, error, was_finished=finished_config is not None)
            raise
        finally:
            if dashboard:
                dashboard.finish(exit_code, record.written.model_dump())


def _write_first_files(run: PreparedRun, was_finished: bool) -> None:
    config, folder = run.record.config, run.record.folder
    if run.resumed is None:
        for name, source in plugin_sources(config.plugins).items():
            write_file(folder / PLUGINS / name, source)
    write_config(folder, config)
    if not was_finished:
        write_result(folder, run.record.written)


def _finish(
    run: PreparedRun, ranks: Ranks, saved: State | None, loggers: Sequence[Logger]
) -> tuple[Result, Classifier]:
    """Writes the result. `saved` are the weights of a resumed run that had no step left to take."""
    record, config, history = run.record, run.record.config, run.record.history
    network, is_another = run.module.final_network(ranks.device, saved)
    row = history.epochs[-1]
    scores, validation = _final_scores(run, network, is_another, ranks)
    numbers: dict[str, float] = {}
    for split, found in {"test": scores, "val": validation}.items():
        if found is not None:
            new = found.numbers() if is_another else found.metrics  # the last epoch's row has the rest
            numbers |= {f"{split}/{name}": value for name, value in new.items()}
    images = record.splits.test
    other_sizes = {size: evaluate(network, images, config, ranks, size) for size in config.data.extra_test_sizes}
    predictions, names = scores.predictions, config.data.readable_names(record.splits.classes, config.data.num_classes)
    assert predictions is not None

    def write() -> Result:
        if history.best and history.best.epoch == row["epoch"] and is_another:  # best.ckpt has lost the earlier ones
            history.first_for_best = len(history.epochs) - 1
        unlogged = {name: value for name, value in numbers.items() if row.get(name.replace("/", "_", 1)) != value}
        row.update({name.replace("/", "_", 1): value for name, value in numbers.items()})
        if is_another and not config.trainer.fast_dev_run:
            _save_final_weights(record, network.state_dict())
        for logger in loggers if unlogged else ():
            logger.log_metrics(unlogged, run.module.global_step - 1)
        fields = final_fields(config, scores, other_sizes, validation)
        show_result(record.result("finished", **fields), scores, other_sizes, names)
        if config.rerun:
            show_whether_repeated(record, network.state_dict())
        info(f"Wrote {record.folder}")
        if is_a_worker() and has_room_for_another_job(ranks.device):
            device_is_free()
        write_error_files(record.folder, predictions, images, names, config.data.eval_transform())
        write_metric_files(record.folder, scores.details)
        return record.write("finished", **fields)

    return ranks.on_main(write), network


def _final_scores(
    run: PreparedRun, network: Classifier, is_another: bool, ranks: Ranks
) -> tuple[Scores, Scores | None]:
    """On the test images, and on any validation images unless the last epoch's scores say all there is to say."""
    config, splits, row = run.record.config, run.record.splits, run.record.history.epochs[-1]
    test = Split(splits.test.take(np.arange(row["test_samples"])), config, ranks)
    scores = run.module.test_metrics.to(ranks.device).scores()
    if is_another or not scores.samples:
        scores = evaluate(network, test.images, config, ranks)
    # The last step is saved, so a signal may end these many passes at once. Resuming repeats them.
    with raise_on_signals() if has_network_metrics(config) else nullcontext():
        scores = with_network_metrics(scores, network, test)
        if not (splits.val and (is_another or config.metric)):
            return scores, None
        val = Split(splits.val.take(np.arange(row["val_samples"])), config, ranks, is_test=False)
        return scores, validation_scores(network, val, scores)


def _save_final_weights(record: RunRecord, weights: State) -> None:
    """Puts them in place of those of the last epoch. Added epochs would still go on from the weights that trained."""
    history = record.history
    is_best = history.best is not None and history.best.epoch == history.epochs[-1]["epoch"]
    checkpoint = read_weights(record.folder / LAST).checkpoint
    trained = checkpoint["state_dict"] | checkpoint.get("unscored_state", {})
    checkpoint |= {"state_dict": weights, "unscored_state": differing(trained, weights), "history": asdict(history)}
    if is_best:
        write_checkpoint(record.folder / BEST, {key: checkpoint[key] for key in checkpoint.keys() - FOR_RESUMING})
    write_checkpoint(record.folder / LAST, checkpoint)


def _record_stop(job: Job, run: PreparedRun, error: BaseException, was_finished: bool) -> None:
    record = run.record
    # The folder never names code to run, so the command does.
    code = job.request.only("plugins", "callbacks", "callbacks.")
    command = command_line(*code.arguments(), f"resume={record.folder}")
    if isinstance(error, Aborted):
        info(f"Stopped. To go on from the last checkpoint:\n  {command}")
    elif isinstance(error, Interrupted):
        info(f"Stopped and saved at step {run.module.global_step:,}. To go on:\n  {command}")
    else:
        status = "interrupted" if was_finished or isinstance(error, Resumable) else "failed"
        record.written = record.written.model_copy(update={"status": status, "error": first_line(error)})
        write_result(record.folder, record.written)
        if isinstance(error, Resumable):
            info(f"Stopped. To go on from the last checkpoint:\n  {command}")
    record.draw_curves()
