"""What joins a residual unit's branch to its input: PyramidNet's shortcuts into a wider map, and ShakeDrop."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Shortcut(nn.Module):
    """A kind names what becomes of the existing channels, then what fills the new ones.

    Channels of zeros are left out of the result: `add_leading` treats the missing channels as zero.
    """

    def __init__(self, kind: str, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.kind, self.stride = kind, stride
        projected = {
            "identity_zeros": 0,
            "identity_projection": out_channels - in_channels,
            "projection_zeros": in_channels,
            "projection": out_channels,
        }[kind]
        self.projection = nn.Conv2d(in_channels, projected, 1, bias=False) if projected else None

    def forward(self, x: Tensor) -> Tensor:
        if self.stride > 1:
            x = F.avg_pool2d(x, self.stride, ceil_mode=True)
        if self.projection is None:
            return x
        return torch.cat([x, self.projection(x)], 1) if self.kind == "identity_projection" else self.projection(x)

    def extra_repr(self) -> str:
        return f"{self.kind}, stride={self.stride}"


def widen(x: Tensor, channels: int) -> Tensor:
    """Append channels of zeros."""
    return x if x.shape[1] == channels else F.pad(x, (0, 0, 0, 0, 0, channels - x.shape[1]))


def add_leading(branch: Tensor, shortcut: Tensor) -> Tensor:
    """`branch + widen(shortcut)`, summed into `branch` without building the zeros."""
    if branch.dtype != shortcut.dtype:
        branch = branch.to(torch.promote_types(branch.dtype, shortcut.dtype))
    return _AddLeading.apply(branch, shortcut)


def add_widened(branch: Tensor, shortcut: Tensor) -> Tensor:
    """The same sum in plain operations, which tracers, compilers and hooks all understand."""
    return branch + widen(shortcut, branch.shape[1])


class _AddLeading(torch.autograd.Function):
    # Autograd's own rule for an in-place sum into a slice copies the whole gradient.

    @staticmethod
    def forward(ctx: Any, branch: Tensor, shortcut: Tensor) -> Tensor:
        ctx.channels = shortcut.shape[1]
        ctx.mark_dirty(branch)
        branch[:, : ctx.channels] += shortcut
        return branch

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient[:, : ctx.channels]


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
