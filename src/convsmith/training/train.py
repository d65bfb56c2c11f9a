"""One training run, from its data to its result. Every rank runs this, and rank 0 writes."""

import secrets
from contextlib import ExitStack, suppress
from pathlib import Path

from convsmith.analysis.complexity import describe_size
from convsmith.build import evaluation_feed, new_network, only_weights, training_module
from convsmith.config.root import Config, WandbLogger
from convsmith.config.trainer import device_name
from convsmith.core.console import info, show_fields, warn
from convsmith.core.errors import Interrupted, UserError, first_line, memory_advice
from convsmith.core.files import write_text
from convsmith.core.processes import note_signals, program
from convsmith.data.decoding import find_broken
from convsmith.data.image_set import Splits
from convsmith.data.index import FileSource
from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import CONFIG, LAST, METRICS, locked, new_run
from convsmith.runs.provenance import provenance
from convsmith.runs.record import History, Record
from convsmith.runs.result import Result, by_size, has_finished, write_result
from convsmith.runs.steward import Steward
from convsmith.runs.tracking import Tracker, start_tracker
from convsmith.training.callbacks.progress import Progress
from convsmith.training.evaluation import broken_evaluation_image, evaluate
from convsmith.training.trainer import fit
from convsmith.weights.files import Weights, read_weights
from convsmith.weights.loading import load_for_fine_tuning


def train(config: Config, ranks: Ranks) -> None:
    with ExitStack() as held:
        record, origin = _prepare(config, ranks, held)
        if record.module.step == record.module.total_steps and ranks.on_main(lambda: has_finished(record.folder)):
            ranks.on_main(lambda: info(f"{record.folder} has finished already. A larger recipe.epochs adds epochs."))
            return
        signals = held.enter_context(note_signals())
        tracker = Tracker()
        try:
            ranks.on_main(lambda: _begin(record, origin))
            if ranks.main:
                tracker = start_tracker(record.config, record.folder)
            with memory_advice():
                _finish(record, tracker, signals)
        except Interrupted as stop:
            if ranks.main:
                tracker.finish(stop.exit_code, record.result("interrupted").model_dump())
                command = program(f"resume={record.folder}")
                info(f"Stopped and saved at step {record.module.step:,}. To go on:\n  {command}")
            raise
        except Exception as error:
            if ranks.main:
                _mark_failed(record, tracker, error)
            raise


def _prepare(config: Config, ranks: Ranks, held: ExitStack) -> tuple[Record, str | None]:
    """Everything that can be refused, and then the folder. Also says where the starting weights come from."""
    stored = None
    if config.resume:
        folder = Path(config.resume)
        ranks.on_main(lambda: held.enter_context(locked(folder)))
        stored = ranks.on_main(lambda: _stored_run(folder))
    splits, fingerprint = ranks.on_main(lambda: _read_data(config, verify=stored is None))
    assert splits.train is not None
    config = config.with_num_classes(len(splits.classes))
    network, origin = new_network(config), None
    if config.checkpoint and not stored:
        weights = only_weights(config)
        head = weights.config["head"]["name"] if weights.config else "linear"
        origin = load_for_fine_tuning(network, weights, splits.classes, head)
    module = training_module(config, network, splits.train, ranks)

    history = History(**stored.training["history"]) if stored else History(fingerprint)
    if stored:
        if (fingerprint, splits.classes) != (history.data_fingerprint, stored.classes):
            raise ranks.shared_error(
                f"The images or labels in {config.data.root} are not the ones that this run began with. "
                "Restore them, or start from its weights with checkpoint= in place of resume=."
            )
        module.restore(stored.tensors, stored.training["state"])
        origin = f"resumed at step {module.step:,} of {module.total_steps:,}"
    if module.step < module.total_steps:
        history.provenance.append(provenance(ranks, config.trainer.training_precision()))
        passes = config.trainer.accumulate * (1 if config.recipe.sync_batchnorm else ranks.world_size)
        seen = -(-min(config.recipe.batch_size, len(splits.train)) // passes)
        history.batchnorm_images += [seen] * (history.batchnorm_images[-1:] != [seen])

    if not config.resume:
        label = f"{config.model.name}_{config.data.name}"
        folder = ranks.on_main(lambda: held.enter_context(new_run(config.run_dir, label)))
    if isinstance(config.logger, WandbLogger) and config.logger.id is None:
        config = config.changed(logger={"id": secrets.token_hex(6)})
    return Record(folder, config.changed(run_dir=str(folder), resume=None), splits, module, history), origin


def _stored_run(folder: Path) -> Weights | None:
    """None for a run that stopped before its first save, which begins again."""
    if not (folder / LAST).exists():
        if (folder / METRICS).exists():
            raise UserError(f"{folder / LAST} is missing, so the run cannot go on. Restore it, or start a new run.")
        return None
    stored = read_weights(folder / LAST)
    if "state" not in stored.training:
        raise UserError(f"{folder / LAST} holds weights alone. Start from them with checkpoint= in place of resume=.")
    return stored


def _read_data(config: Config, verify: bool) -> tuple[Splits, str]:
    splits = config.data.load(training=True)
    for images in (splits.test, splits.val) if verify else ():
        if images is not None and isinstance(images.source, FileSource):
            for fault in find_broken(images, "Checking the evaluation images"):
                raise broken_evaluation_image(fault)
    return splits, "-".join(images.fingerprint() for images in (splits.train, splits.test) if images is not None)


def _begin(record: Record, origin: str | None) -> None:
    config, ranks = record.config, record.module.ranks
    write_text(record.folder / CONFIG, config.as_yaml())
    write_result(record.folder, record.result("interrupted"))
    device = f"{ranks.world_size} × " * (ranks.world_size > 1) + device_name(ranks.device)
    fields = {
        "Network": config.network.describe(),
        "Size": describe_size(config.network, config.data.image_size),
        "Weights": origin,
        "Data": f"{config.data.name}: {record.splits.describe()}",
        "Recipe": f"{config.recipe.describe()}, seed {config.seed}",
        "Device": f"{device}, {config.trainer.training_precision()}",
        "Folder": record.folder,
    }
    show_fields({name: text for name, text in fields.items() if text})


def _finish(record: Record, tracker: Tracker, signals: list[int]) -> None:
    config, module, ranks = record.config, record.module, record.module.ranks
    steward = Steward(record, tracker, signals)
    if module.step < module.total_steps:
        fit(module, [Progress(module), steward] if ranks.main else [steward])
    module.to(ranks.device)  # Lightning leaves it on the CPU
    feeds = {size: evaluation_feed(config, record.splits.test, ranks, size) for size in config.data.extra_test_sizes}
    others = {size: evaluate(module.evaluated, feed, module.normalize, ranks) for size, feed in feeds.items()}
    result = ranks.on_main(lambda: record.write_files("finished", other_sizes=by_size(others)))
    if ranks.main:
        _announce(result)
        for size, scores in others.items():
            info(f"At {size}×{size}: {scores.describe()}")
        names = config.data.readable_names(record.splits.classes, config.data.num_classes)
        tracker.log_pictures(module.evaluated, steward.mistakes, names)
        tracker.finish(0, result.model_dump())
        info(f"Wrote {record.folder}")


def _announce(result: Result) -> None:
    info(
        f"Test error after the last epoch: top-1 {result.top1_error:.2f}%, top-5 {result.top5_error:.2f}%, "
        f"loss {result.loss:.4f} ({result.samples:,} images)"
    )
    if (best := result.best) and best.epoch != result.epochs:
        info(
            f"Best epoch, chosen on {best.selected_on} data: {best.epoch}, with a test error of {best.top1_error:.2f}%"
        )
    if result.departures:
        info(f"Not comparable with published errors: {'; '.join(result.departures)}.")


def _mark_failed(record: Record, tracker: Tracker, error: Exception) -> None:
    result = record.result("failed", error=first_line(error))
    try:
        record.write_files("failed", error=result.error)
    except UserError:  # the disk may be the cause
        with suppress(UserError):
            write_result(record.folder, result)
        warn(f"{record.folder} may be out of date, apart from its checkpoint.")
    tracker.finish(1, result.model_dump())
