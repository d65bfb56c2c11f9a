"""Running the module on Lightning's Trainer, with the ranks that are already there."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from convsmith.training.module import Training

_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


def fit(module: Training, callbacks: Sequence[Callback]) -> None:
    ranks = module.ranks
    on_gpu = ranks.device.type == "cuda"
    strategy: DDPStrategy | str = "auto"
    if ranks.world_size > 1:
        strategy = DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True)
        callbacks = callbacks if on_gpu else [*callbacks, _OrderedSums()]
    trainer = Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=ranks.per_node,
        num_nodes=ranks.world_size // ranks.per_node,
        strategy=strategy,
        plugins=TorchElasticEnvironment() if ranks.world_size > 1 else LightningEnvironment(),
        precision=_PRECISIONS[module.hardware.training_precision()],
        benchmark=on_gpu,
        max_epochs=module.recipe.epochs - module.epochs_done,
        callbacks=list(callbacks),
        reload_dataloaders_every_n_epochs=1,  # a resumed epoch is shorter than the next
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # The caller handles signals. Lightning's own handler exits without saving, and its ranks poll each other for it.
    vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
    vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None
    with closing(module):
        trainer.fit(module)


class _OrderedSums(Callback):
    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        assert isinstance(trainer.model, torch.nn.parallel.DistributedDataParallel)
        trainer.model.register_comm_hook(None, _sum_in_rank_order)


def _sum_in_rank_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """A ring all-reduce adds in an order that depends on the bucket's layout, and DDP lays its buckets out anew after
    a process's first step. On three ranks or more, a resumed run would then round differently.
    """
    gradients = bucket.buffer()
    shares = [torch.empty_like(gradients) for _ in range(dist.get_world_size())]
    dist.all_gather(shares, gradients)
    future: torch.futures.Future[Tensor] = torch.futures.Future()
    future.set_result(gradients.copy_(sum(shares[1:], shares[0])).div_(len(shares)))
    return future
