"""The command's Trainer, on the ranks that are already there."""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from torch.nn.parallel import DistributedDataParallel

from convsmith.distributed.ranks import Ranks
from convsmith.runs.record import RunRecord
from convsmith.training.callbacks import EpochRecorder, FiniteLoss, OrderedSums, RunCheckpoint, UnreadableImages
from convsmith.training.lightning_internals import DefaultStreamDDP, leave_signals_alone, shorten_ordinary_steps
from convsmith.training.progress import Progress
from convsmith.weights.files import write_checkpoint

_CAN_BATCH_COPIES = "batched_grad_copy" in inspect.signature(DistributedDataParallel).parameters
_BATCHED_COPIES: dict[str, Any] = {"batched_grad_copy": True} if _CAN_BATCH_COPIES else {}  # of gradients into buckets
_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


def create_trainer(
    record: RunRecord,
    ranks: Ranks,
    signals: list[int],
    loggers: Sequence[Logger],
    more_callbacks: Sequence[Callback],
    resumed: dict[str, Any] | None = None,
    find_unused_parameters: bool = False,
) -> Trainer:
    """The Trainer of one rank.

    Args:
        record: The run, which the callbacks add to and save.
        ranks: The processes that train it.
        signals: Those that have arrived. The list grows, and the run stops once it is not empty.
        loggers: Real ones on rank 0 alone.
        more_callbacks: The user's.
        resumed: The checkpoint that `fit(ckpt_path=...)` will be given.
        find_unused_parameters: As in DDP.
    """
    ddp = partial(DefaultStreamDDP, broadcast_buffers=False, gradient_as_bucket_view=True, **_BATCHED_COPIES)
    settings = record.config.trainer
    on_gpu, distributed = ranks.device.type == "cuda", ranks.world_size > 1
    checkpoint = RunCheckpoint(record, ranks, signals)
    callbacks = [FiniteLoss(record, ranks), UnreadableImages(checkpoint), EpochRecorder(record.history)]
    if ranks.main:
        callbacks.append(Progress())
    if distributed and not on_gpu:
        callbacks.append(OrderedSums())
    trainer = Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=ranks.per_node,
        num_nodes=ranks.world_size // ranks.per_node,
        strategy=ddp(find_unused_parameters=find_unused_parameters) if distributed else "auto",
        plugins=[TorchElasticEnvironment() if distributed else LightningEnvironment(), AtomicCheckpointIO(resumed)],
        precision=_PRECISIONS[settings.training_precision()],
        benchmark=on_gpu and not settings.deterministic,
        deterministic=settings.deterministic or None,
        max_epochs=record.config.recipe.epochs,
        max_steps=resumed["global_step"] if resumed and record.history.stopped_early else -1,
        limit_val_batches=settings.limit_val_batches,
        fast_dev_run=settings.fast_dev_run,
        num_sanity_val_steps=0,  # the evaluation images have been checked
        log_every_n_steps=settings.log_every_n_steps,
        profiler=settings.profiler,
        logger=loggers,
        callbacks=[*callbacks, checkpoint, *more_callbacks],
        default_root_dir=record.folder,
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in more_callbacks),
        enable_model_summary=False,
        enable_autolog_hparams=False,  # each logger has the config in the form that suits it
    )
    leave_signals_alone(trainer)
    # Installed packages can add callbacks too.
    has_ours_alone = len(trainer.callbacks) == len(callbacks) + 1  # type: ignore[attr-defined]
    if has_ours_alone and not (settings.profiler or settings.fast_dev_run):
        shorten_ordinary_steps(trainer)
    return trainer


class AtomicCheckpointIO(TorchCheckpointIO):
    """A save that fails leaves the old file whole. Loading hands over what rank 0 has read and checked already."""

    def __init__(self, resumed: dict[str, Any] | None) -> None:
        self.resumed = resumed

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, *_: Any, **__: Any) -> dict[str, Any]:
        checkpoint, self.resumed = self.resumed, None
        assert checkpoint is not None
        return checkpoint
