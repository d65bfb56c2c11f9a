"""What wraps an optimizer: sharpness-aware minimisation, an average of the weights, and fp16's skipped steps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from convsmith.layers.repacking import copies_of


@contextmanager
def ascended(parameters: Sequence[Tensor], radius: float) -> Iterator[None]:
    """SAM's inner step (Foret et al., 2021): the weights move `radius` up their gradient until the block ends."""
    weights = [parameter for parameter in parameters if parameter.grad is not None]
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    with torch.no_grad():
        kept = copies_of(weights)  # subtracting the move again would leave rounding error
        scale = radius / (nn.utils.get_total_norm(gradients) + 1e-12)
        torch._foreach_add_(weights, torch._foreach_mul(gradients, scale))
    try:
        yield
    finally:
        with torch.no_grad():
            torch._foreach_copy_(weights, kept)


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, decay: float, step: int) -> None:
    """Moves the `average` of the parameters and BatchNorm statistics. Early steps forget the untrained net faster."""
    decay = min(decay, (1 + step) / (10 + step)) if step else 0.0

    averaged, others = _learned_and_other_tensors(network)
    copies = dict(chain(average.named_parameters(), average.named_buffers()))
    get_ema_multi_avg_fn(decay)([copies[name] for name in averaged], list(averaged.values()), 0)
    if copied := [name for name in others if not name.endswith(".num_batches_tracked")]:
        torch._foreach_copy_([copies[name] for name in copied], [others[name] for name in copied])


def learned_tensors(module: nn.Module) -> list[Tensor]:
    return list(_learned_and_other_tensors(module)[0].values())


def _learned_and_other_tensors(module: nn.Module) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The trained parameters and BatchNorm's statistics; and the rest, such as counters and masks of infinities."""
    learned, others = dict[str, Tensor](), dict[str, Tensor]()
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        is_learned = tensor.requires_grad or name.endswith((".running_mean", ".running_var"))
        (learned if is_learned else others)[name] = tensor
    return learned, others


def start_momentum_at_zero(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD fails if a parameter, or fp16's loss scaler, skips the first step. Zeros give the same steps."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group["fused"] and group["momentum"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
