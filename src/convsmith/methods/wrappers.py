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
    """Moves the `average` of the parameters and BatchNorm statistics. Early steps forget the untrained net faster."""
    decay = min(decay, (1 + step) / (10 + step)) if step else 0.0

    get_ema_multi_avg_fn(decay)(learned_tensors(average), learned_tensors(network), 0)
    for (name, copy), buffer in zip(average.named_buffers(), network.buffers(), strict=True):
        if ".running_" not in name and not name.endswith(".num_batches_tracked"):  # such as counters and masks
            copy.copy_(buffer)


def learned_tensors(module: nn.Module) -> list[Tensor]:
    """The parameters and running statistics. Other buffers may be integers, or infinite as attention masks are."""
    statistics = (buffer for name, buffer in module.named_buffers() if ".running_" in name)
    return [tensor.data for tensor in (*module.parameters(), *statistics)]


def start_momentum_at_zero(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD fails if a parameter, or fp16's loss scaler, skips the first step. Zeros give the same steps."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group["fused"] and group["momentum"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
