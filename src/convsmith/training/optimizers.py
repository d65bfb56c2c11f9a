"""The two methods that wrap any optimizer: sharpness-aware minimisation and an average of the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


@contextmanager
def ascended(parameters: Sequence[Tensor], radius: float) -> Iterator[None]:
    """SAM's inner step (Foret et al., 2021): the weights move `radius` up their gradient until the block ends."""
    weights = [parameter.data for parameter in parameters if parameter.grad is not None]
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    kept = [weight.clone() for weight in weights]  # subtracting the move again would leave rounding error
    scale = radius / (nn.utils.get_total_norm(gradients) + 1e-12)
    torch._foreach_add_(weights, torch._foreach_mul(gradients, scale))
    try:
        yield
    finally:
        torch._foreach_copy_(weights, kept)


def update_average(average: nn.Module, network: nn.Module, decay: float) -> None:
    """One step of an exponential moving average of the parameters and the BatchNorm statistics."""

    def floats(module: nn.Module) -> list[Tensor]:
        return [tensor.data for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]

    get_ema_multi_avg_fn(decay)(floats(average), floats(network), 0)
