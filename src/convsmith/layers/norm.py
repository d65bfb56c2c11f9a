"""BatchNorm across ranks, and BatchNorm whose running statistics stand still or are estimated anew."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils._pytree import tree_map_only

from convsmith.core.messages import UserError
from convsmith.layers.steerable import SteerableConv2d


def frozen_running_stats(module: nn.Module) -> AbstractContextManager[None]:
    """Passes inside the block see the buffers as they are at this call, and leave no trace in them."""
    layers = (layer for layer in module.modules() if layer._buffers and not isinstance(layer, LazyModuleMixin))
    return _swapped({layer: tree_map_only(Tensor, Tensor.clone, layer._buffers) for layer in layers})


@contextmanager
def _swapped(buffers: dict[nn.Module, dict[str, Tensor | None]]) -> Iterator[None]:
    kept = {layer: layer._buffers for layer in buffers}
    try:
        for layer, copies in buffers.items():
            layer._buffers = copies
        yield
    finally:
        for layer, own in kept.items():
            layer._buffers = own


def share_running_state(module: nn.Module) -> None:
    """Gives every rank the buffers of rank 0, which are the ones that a checkpoint keeps.

    A part that trains with its buffers then resumes exactly. Each exchange blocks, so BatchNorm, which only writes
    its own, and the constant steerable bases are left out.
    """
    for layer in module.modules():
        if type(layer) not in (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm, CpuSyncBatchNorm):
            for buffer in layer.buffers(recurse=False):
                if not (isinstance(layer, SteerableConv2d) and buffer is layer.basis):
                    dist.broadcast(buffer, 0)


class CpuSyncBatchNorm(_BatchNorm):
    """Synchronised BatchNorm for CPU ranks. PyTorch's own runs on GPUs only."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        dims, shape = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
        values = x.to(self.weight.dtype)
        totals = all_reduce(torch.cat([values.sum(dims), values.new_tensor([x.numel() // self.num_features])]))
        count = totals[-1].detach()
        mean = totals[:-1] / count
        centered = values - mean.view(shape)
        variance = all_reduce(centered.square().sum(dims)) / count
        with torch.no_grad():
            assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
            assert self.num_batches_tracked is not None
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        scale = self.weight * (variance + self.eps).rsqrt()
        return (centered * scale.view(shape) + self.bias.view(shape)).to(x.dtype)


def convert_sync_batchnorm(network: nn.Module, on_gpu: bool) -> None:
    kind = nn.SyncBatchNorm if on_gpu else CpuSyncBatchNorm
    for name, layer in list(network.named_modules()):
        if isinstance(layer, _BatchNorm):
            if type(layer) not in (nn.BatchNorm1d, nn.BatchNorm2d, kind) or not (layer.affine and layer.momentum):
                raise UserError(f"recipe.sync_batchnorm serves plain BatchNorm layers, and {name} is not one.")
            synchronized = kind(layer.num_features, layer.eps, layer.momentum)
            synchronized.load_state_dict(layer.state_dict(), assign=True)
            for new, old in zip(synchronized.parameters(), layer.parameters(), strict=True):
                new.requires_grad_(old.requires_grad)
            network.set_submodule(name, synchronized)


def batch_norms(network: nn.Module) -> dict[str, Any]:
    """By name, its BatchNorm layers that keep running statistics."""
    layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, _BatchNorm)}
    return {
        name: layer for name, layer in layers.items() if layer.track_running_stats and layer.running_mean is not None
    }


@torch.no_grad()
def estimate_running_stats(network: nn.Module, layers: Mapping[str, Any], batches: Iterable[Tensor]) -> None:
    """Replaces the running statistics of these BatchNorm `layers` by their means over the `batches` of all ranks.

    Unlike `update_bn`, this leaves dropout off. The sums are in float64, so their order does not show in the result.
    """
    network.eval()
    kept = {layer: (layer.momentum, copy.deepcopy(layer.state_dict())) for layer in layers.values()}
    sums = {layer: layer.running_mean.new_zeros(3, layer.num_features, dtype=torch.float64) for layer in kept}
    for images in batches:
        for layer in kept:
            # None averages over all calls of a layer that is used twice. A subclass's forward may need a number.
            layer.train().momentum = None if type(layer).forward is _BatchNorm.forward else 1.0
            layer.reset_running_stats()
        network(images)
        for layer, total in sums.items():
            was_called = (layer.running_var != 1).any()
            found = torch.stack([layer.running_mean, layer.running_var, torch.ones_like(layer.running_var)])
            total += found.double() * len(images) * was_called
    for layer, (momentum, state) in kept.items():
        layer.eval().momentum = momentum
        layer.load_state_dict(state)
        if dist.is_initialized():
            dist.all_reduce(sums[layer])
        means, variances, images = sums[layer]
        layer.running_mean.copy_(torch.where(images > 0, means / images, layer.running_mean))
        layer.running_var.copy_(torch.where(images > 0, variances / images, layer.running_var))
