"""One training run, from its data to its result. Every rank runs this, and rank 0 writes."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np
from lightning.pytorch import Callback
from lightning.pytorch.loggers.logger import DummyLogger, Logger

from convsmith.config.callbacks import create_callbacks
from convsmith.config.compose import Job
from convsmith.config.root import read_config, write_config
from convsmith.core.files import write_file
from convsmith.core.messages import Aborted, Interrupted, Resumable, UserError, first_line, info, memory_advice
from convsmith.core.plugins import plugin_sources
from convsmith.core.processes import command_line
from convsmith.core.signals import defer_signals
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.error_files import write_error_files
from convsmith.evaluation.loop import evaluate
from convsmith.evaluation.metrics import final_fields, show_result
from convsmith.runs.folder import LAST, PLUGINS
from convsmith.runs.result import Result, has_finished, write_result
from convsmith.training.loggers.base import LocalLogger, create_dashboard_logger, upload_errors, upload_network
from convsmith.training.prepare import PreparedRun, prepare_run
from convsmith.training.progress import show_header
from convsmith.training.trainer import create_trainer


def train(job: Job, ranks: Ranks, callbacks: Sequence[Callback] = ()) -> Result:
    """Trains one run. However it ends, the folder and the logger are left in the run's true state."""
    callbacks = [*create_callbacks(job.config.callbacks), *callbacks]
    with ExitStack() as held:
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
            if ranks.main and not config.trainer.fast_dev_run:
                first_step = run.resumed["global_step"] if run.resumed else 0
                dashboard = create_dashboard_logger(config, folder, first_step)
                loggers = [LocalLogger(folder, first_step), *([dashboard] if dashboard else [])]
            with memory_advice():
                unused = module.has_unused_parameters
                trainer = create_trainer(record, ranks, signals, loggers, callbacks, run.resumed, unused)
                trainer.fit(module, datamodule=run.datamodule, ckpt_path=folder / LAST if run.resumed else None)
                result = _finish(run, ranks)
            if dashboard:
                upload_errors(dashboard, folder, module.global_step - 1)
                upload_network(dashboard, folder, module.evaluated, module.global_step - 1)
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


def _finish(run: PreparedRun, ranks: Ranks) -> Result:
    record, config, network = run.record, run.record.config, run.module.evaluated
    images = record.splits.test
    scores = run.module.test_metrics.to(ranks.device).scores()
    if not scores.samples:  # the run had taken its last step, and been evaluated, before it was resumed
        scores = evaluate(network, images.take(np.arange(record.history.epochs[-1]["test_samples"])), config, ranks)
    other_sizes = {size: evaluate(network, images, config, ranks, size) for size in config.data.extra_test_sizes}
    predictions, names = scores.predictions, config.data.readable_names(record.splits.classes, config.data.num_classes)
    assert predictions is not None

    def write() -> Result:
        write_error_files(record.folder, predictions, images, names, config.data.eval_transform())
        record.history.epochs[-1] |= {f"test_{name}": value for name, value in scores.numbers().items()}
        result = record.write("finished", **final_fields(scores, other_sizes))
        show_result(result, scores, other_sizes, names)
        info(f"Wrote {record.folder}")
        return result

    return ranks.on_main(write)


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
