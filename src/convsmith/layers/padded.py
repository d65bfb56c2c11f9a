"""Running layers on widths that are rounded up to suit vector units and tensor cores.

The true parameters are padded with zeros on every call, so the extra channels are exactly zero and learn nothing.
Stored dead channels would not do: a later, wider unit brings them to life and sends them gradient.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.layers.steerable import SteerableConv2d
from convsmith.layers.winograd import winograd_conv, winograd_pays


def run_padded(layer: nn.Module, x: Tensor, multiple: int) -> Tensor:
    """Apply `layer` to a map whose surplus channels are zero, and return such a map."""
    if isinstance(layer, nn.Conv2d | SteerableConv2d):
        extra = (0, 0, 0, 0, 0, x.shape[1] - layer.in_channels, 0, -layer.out_channels % multiple)
        weight = F.pad(layer.weight, extra) if any(extra) else layer.weight
        if layer.stride == (1, 1) and winograd_pays(x, weight):
            return winograd_conv(x, weight)
        return F.conv2d(x, weight, None, layer.stride, layer.padding)
    if isinstance(layer, nn.BatchNorm2d) and x.shape[1] > layer.num_features:
        return _batch_norm(layer, x)
    return layer(x)


def _batch_norm(bn: nn.BatchNorm2d, x: Tensor) -> Tensor:
    assert bn.running_mean is not None and bn.running_var is not None and bn.num_batches_tracked is not None
    assert bn.momentum is not None
    extra = (0, x.shape[1] - bn.num_features)
    mean, variance = F.pad(bn.running_mean, extra), F.pad(bn.running_var, extra)
    weight, bias = F.pad(bn.weight, extra), F.pad(bn.bias, extra)
    out = F.batch_norm(x, mean, variance, weight, bias, bn.training, bn.momentum, bn.eps)
    if bn.training:
        with torch.no_grad():
            bn.running_mean.copy_(mean[: bn.num_features])
            bn.running_var.copy_(variance[: bn.num_features])
            bn.num_batches_tracked += 1
    return out
