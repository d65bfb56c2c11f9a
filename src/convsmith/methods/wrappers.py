"""What wraps an optimizer: sharpness-aware minimisation, an average of the weights, and fp16's skipped steps."""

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


def update_average(average: nn.Module, network: nn.Module, decay: float, step: int) -> None:
    """One step of an exponential moving average of the parameters and the BatchNorm statistics.

    Args:
        average: The copy of the network that is updated.
        network: The one that is trained.
        decay: The share of the average that is kept. It is less at first, to forget the untrained network.
        step: Counted from 0.
    """
    decay = min(decay, (1 + step) / (10 + step)) if step else 0.0

    def floats(module: nn.Module) -> list[Tensor]:
        return [tensor.data for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]

    get_ema_multi_avg_fn(decay)(floats(average), floats(network), 0)


def start_momentum_at_zero(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD fails if a parameter, or fp16's loss scaler, skips the first step. Zeros give the same steps."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group["fused"] and group["momentum"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
