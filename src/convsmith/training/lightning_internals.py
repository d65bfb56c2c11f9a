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


def shorten_ordinary_steps(trainer: Trainer) -> None:
    """Lightning spends a quarter of a short step on hooks that do nothing, and on gathering metrics that are not there.

    A step that it would not log calls only `on_train_batch_start`, `training_step` and `on_train_batch_end`. So this
    is for a Trainer with no profiler, whose callbacks have no other hook within a step.
    """
    loop = trainer.fit_loop.epoch_loop
    whole_step, counters, optimization = loop.advance, loop.batch_progress, loop.manual_optimization

    def advance(data_fetcher: Any) -> None:
        is_logged = (trainer.global_step + 1) % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        index = counters.current.ready
        if is_logged or loop.restarting or not 0 < index < trainer.num_training_batches - 1:
            whole_step(data_fetcher)
            return
        module, callbacks = trainer.lightning_module, trainer.callbacks  # type: ignore[attr-defined]
        batch, *_ = next(data_fetcher)
        counters.increment_ready()
        for callback in callbacks:
            callback.on_train_batch_start(trainer, module, batch, index)
        counters.increment_started()
        optimization.on_run_start()  # from here on, the optimizer's step counts as a global one
        trainer.callbacks = []  # type: ignore[attr-defined]  # which spares the hooks of the backward pass and the step
        try:
            outputs = {"loss": trainer.strategy.training_step(batch, index)}
        except StopIteration as error:  # Lightning would take it for the epoch's end
            raise RuntimeError("StopIteration was raised inside a training step.") from error
        finally:
            trainer.callbacks = callbacks  # type: ignore[attr-defined]
            optimization.on_run_end()
        counters.increment_processed()
        for callback in callbacks:
            callback.on_train_batch_end(trainer, module, outputs, batch, index)
        module.on_train_batch_end(outputs, batch, index)
        counters.increment_completed()

    loop.advance = advance  # type: ignore[method-assign]
