from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from torch import Tensor


class OrderedSums(Callback):
    """Adds the gradients of CPU ranks in the ranks' order.

    A ring all-reduce adds in an order that depends on the bucket's layout, and DDP lays its buckets out anew after
    a process's first step. On three ranks or more, a resumed run would then round differently.
    """

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        assert isinstance(trainer.model, torch.nn.parallel.DistributedDataParallel)
        trainer.model.register_comm_hook(None, _average_in_rank_order)


def _average_in_rank_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer()
    shares = [torch.empty_like(gradients) for _ in range(dist.get_world_size())]
    dist.all_gather(shares, gradients)
    gradients.copy_(sum(shares[1:], shares[0])).div_(len(shares))
    future: torch.futures.Future[Tensor] = torch.futures.Future()
    future.set_result(gradients)
    return future
