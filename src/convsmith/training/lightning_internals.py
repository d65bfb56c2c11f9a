"""All that convsmith does to Lightning's private parts. Tests fail if a release of Lightning moves any of them."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's SIGTERM handler exits without saving, and its ranks wait for the GPU to poll each other for it."""
    _disable(trainer._signal_connector, "register_signal_handlers")
    _disable(trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor")


def _disable(owner: object, method: str) -> None:
    getattr(owner, method)  # raises if it has moved
    setattr(owner, method, lambda: None)


def loop_state(step: int, epoch: int, batch: int) -> dict[str, Any]:
    """A checkpoint's `loops`, for a run that has done `epoch` whole epochs and `batch` batches of the next.

    What Lightning stores depends on the hook that saved. From some, it would skip the rest of the epoch or repeat a
    batch on resuming. This form goes on with the next batch, wherever the checkpoint came from.
    """

    def progress(begun: int, done: int) -> dict[str, int]:
        return {"ready": begun, "started": begun, "processed": done, "completed": done}

    epochs = progress(epoch + 1 if batch else epoch, epoch)
    steps = {"ready": step, "completed": step}
    fit_loop = {
        "state_dict": {"combined_loader": [{"batch": batch}]} if batch else {},
        "epoch_progress": {"total": epochs, "current": epochs},
        "epoch_loop.state_dict": {"_batches_that_stepped": step},
        "epoch_loop.batch_progress": {
            "total": progress(step, step),
            "current": progress(batch, batch),
            "is_last_batch": False,
        },
        "epoch_loop.manual_optimization.optim_step_progress": {"total": steps, "current": steps},
    }
    return {"fit_loop": fit_loop, "validate_loop": {}, "test_loop": {}, "predict_loop": {}}


def start_epoch_afresh(trainer: Trainer) -> None:
    """With max_steps, Lightning resumes a new epoch as if it were under way, and loggers count a step too many."""
    if trainer.fit_loop.epoch_loop.batch_progress.current.ready == 0:
        trainer.fit_loop.epoch_loop.restarting = False


class DefaultStreamDDP(DDPStrategy):
    """Lightning builds DDP on a side stream, so every gradient would have to wait for that stream, with a warning."""

    def _setup_model(self, model: Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)
