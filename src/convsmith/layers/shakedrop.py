"""ShakeDrop, which draws on the device and never waits for it."""

from typing import Any

import torch
from torch import Tensor, nn


class ShakeDrop(nn.Module):
    """Yamada et al. (2019). With `probability`, drawn once per batch, each image's branch is scaled by U(-1, 1) going
    forward and its gradient by an independent U(0, 1). Evaluation scales the branch by its expected factor.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, branch: Tensor) -> Tensor:
        if not self.training:
            return branch * (1 - self.probability)
        disturbed = torch.rand((), device=branch.device) < self.probability
        draws = torch.rand(2, branch.shape[0], 1, 1, 1, device=branch.device)
        forward = torch.where(disturbed, draws[0] * 2 - 1, 1.0).to(branch.dtype)
        backward = torch.where(disturbed, draws[1], 1.0).to(branch.dtype)
        return _Scale.apply(branch, forward, backward)

    def extra_repr(self) -> str:
        return f"probability={self.probability:.4g}"


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: Tensor, backward: Tensor) -> Tensor:
        ctx.save_for_backward(backward)
        return x * forward

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None
