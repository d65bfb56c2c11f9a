"""convsmith for other programs and notebooks. Each function takes the command's overrides."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from typing import TYPE_CHECKING

from PIL import Image
from torch import Tensor

from convsmith.config.compose import Job, compose
from convsmith.config.request import Request, quoted
from convsmith.core.crowding import yielding_when_busy
from convsmith.core.devices import switches_kept
from convsmith.core.messages import Interrupted, UserError, info, quiet_libraries
from convsmith.core.seeding import seeded
from convsmith.data.datasets.base import DataConfig
from convsmith.data.transforms import Normalize
from convsmith.distributed.clusters import require_one_task
from convsmith.distributed.ranks import needs_launch, on_ranks
from convsmith.evaluation.loop import TrainedModel
from convsmith.models.classifier import Classifier, create_network
from convsmith.runs.folder import make_folder, mark_for_requeue, require_no_run
from convsmith.runs.result import Result, read_result
from convsmith.tasks.dispatch import Task, check_job, prepare, prepare_or_resume
from convsmith.training.inputs import check_network, fitted_to, load_training_splits

if TYPE_CHECKING:  # Lightning takes seconds to import, and loading a network needs none of it
    from lightning.pytorch import Callback

    from convsmith.training.datamodule import ImageDataModule
    from convsmith.training.module import ClassifierModule
    from convsmith.verdicts.verdict import Verdict


def create_model(model: str, *overrides: str) -> Classifier:
    """A new network, as in `create_model("resnet50_d", "data=imagenet")`. It reads no data.

    Args:
        model: A choice of the `model` group.
        overrides: As on the command line. Without `seed=`, the weights come from PyTorch's global generator.
    """
    request = Request.parse([f"model={model}", *overrides])
    config = compose(request).config.with_num_classes()
    return create_network(config.network, config.seed) if request.has("seed") else Classifier(config.network)


def load_model(checkpoint: str | PathLike[str], *overrides: str) -> Classifier:
    """The network of a run folder, a weights file or `hf:OWNER/NAME`, in evaluation mode on the CPU.

    Args:
        checkpoint: The weights. The network takes normalised NCHW images.
        overrides: For other projects' weights, those that say which network they are.
    """
    return TrainedModel.load(_job_for(checkpoint, overrides)).network


def load_transform(checkpoint: str | PathLike[str], *overrides: str) -> Callable[[Image.Image], Tensor]:
    """What `task=predict` does to an image for this checkpoint: from a PIL image to a normalised CHW tensor."""
    return partial(_to_input, _job_for(checkpoint, overrides).data_for_prediction())


def _to_input(data: DataConfig, image: Image.Image) -> Tensor:
    pixels = data.eval_transform()(data.decoder().to_rgb(image))
    return Normalize(data.mean, data.std)(pixels[None])[0]


def _job_for(checkpoint: str | PathLike[str], overrides: Sequence[str]) -> Job:
    return compose(Request.parse(overrides).then("task=evaluate", f"checkpoint={quoted(fspath(checkpoint))}"))


def configure(*overrides: str) -> tuple["ClassifierModule", "ImageDataModule"]:
    """The LightningModule and LightningDataModule that the command would train, for a Trainer of your own."""
    from convsmith.training.datamodule import ImageDataModule
    from convsmith.training.prepare import create_module

    job = _training_task(prepare(Request.parse(overrides))).job
    if job.config.resume:
        raise UserError("With your own Trainer, resume by trainer.fit(..., ckpt_path='RUN/checkpoints/last.ckpt').")
    if job.config.trainer.compile == "auto":
        raise UserError("trainer.compile=auto needs the command or convsmith.train. With a Trainer, choose a mode.")
    check_network(job.config)
    splits = load_training_splits(job)
    config = fitted_to(job.config, splits)
    module, origin = create_module(job, config, splits.classes)
    module.allows_changed_code = config.allow_changed_code
    module.build_objective()
    if origin:
        info(f"Weights: {origin}")
    return module, ImageDataModule(config, splits)


def train(*overrides: str, callbacks: Sequence["Callback"] = ()) -> Result:
    """The command's whole run, in this process. Returns the fields of result.json.

    Args:
        overrides: As on the command line. Bad ones raise ValueError. Ctrl-C saves and raises KeyboardInterrupt.
        callbacks: Lightning's or your own, besides those that `overrides` name.
    """
    with quiet_libraries():
        from convsmith.training.train import train as train_on_rank

        job = _training_task(prepare_or_resume(Request.parse(overrides))).check()
        if not job.config.resume:
            require_no_run(job.config.run_dir)
        with _stopping_as_python_does():
            if needs_launch(job.config.trainer):
                return _train_in_processes(job, callbacks)
            with switches_kept(), seeded(0), yielding_when_busy():
                result = on_ranks(job, partial(train_on_rank, callbacks=callbacks))
    assert result is not None
    return result


def compare(*overrides: str) -> "Verdict":
    """What `task=compare` does, as in `compare("data=digits", "activation=relu,gelu")`. Returns verdict.json's fields.

    Parts that this program has registered itself are trained in this process, one run at a time.

    Args:
        overrides: As on the command line. Bad ones raise ValueError. Ctrl-C saves and raises KeyboardInterrupt.
    """
    with quiet_libraries(), _stopping_as_python_does(), switches_kept(), seeded(0):
        request = Request.parse(["task=compare", *overrides], sweeping=True)
        if request.value("task") != "compare" or request.has("task.dry_run"):
            raise UserError("This function gives a verdict. For other tasks and task.dry_run, use the command.")
        task = prepare(request)
        require_one_task("convsmith.compare")
        verdict: Verdict = task.module.run(task.check(), task.options, check_job)
    return verdict


@contextmanager
def _stopping_as_python_does() -> Iterator[None]:
    try:
        yield
    except Interrupted as stop:
        if stop.exit_code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(stop.exit_code) from None


def _training_task(task: Task) -> Task:
    if task.name != "train":
        raise UserError(f"This function trains. Run task={task.name} with the command.")
    return task


def _train_in_processes(job: Job, callbacks: Sequence["Callback"]) -> Result:
    if callbacks:
        raise UserError(
            "Several devices need a process each, which callback objects cannot reach. "
            "Name them as +callbacks.NAME._target_=PACKAGE.CLASS, or start this script with torchrun."
        )
    config = job.config
    folder = make_folder(config.run_dir, f"{config.model.name}_{config.data.name}")
    mark_for_requeue(folder, job.request)
    on_ranks(replace(job, request=job.request.then(f"run_dir={quoted(folder)}")), lambda *_: None)
    return read_result(folder)
