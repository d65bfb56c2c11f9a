"""Muon (Jordan et al., 2024) on weights of bounded length, after the idea of his cifar10-airbench."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


def orthogonalize(matrix: Tensor, steps: int) -> Tensor:
    """Brings every singular value near 1. In fp32, since most CPUs emulate bf16 at a fraction of the speed."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T, steps).T
    a, b, c = _NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-20)
    for _ in range(steps):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class NormalizedMuon(torch.optim.Optimizer):
    """A step moves each matrix by the share `lr` of its starting length, which it never exceeds.

    Before a BatchNorm only a matrix's direction matters, so one rate suits any width and initialisation.
    Groups with `use_muon=False` take Adam's steps.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], lr: float, momentum: float, steps: int, betas: tuple[float, float]
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "steps": steps, "betas": betas}
        super().__init__(groups, defaults | {"weight_decay": 0.0, "use_muon": True})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                (_muon_step if group["use_muon"] else _adam_step)(weight, weight.grad, self.state[weight], group)
        return loss


def _muon_step(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    if not state:
        state["momentum_buffer"] = torch.zeros_like(weight)
        length = weight.norm()
        state["length"] = torch.where(length > 0, length, math.sqrt(len(weight)))  # a zero matrix grows to unit rows
    momentum = state["momentum_buffer"].mul_(group["momentum"]).add_(gradient)
    nesterov = gradient.add(momentum, alpha=group["momentum"])
    direction = orthogonalize(nesterov.flatten(1), group["steps"])
    rate = group["lr"] / math.sqrt(min(direction.shape))  # the divisor is the length of an orthogonal matrix
    weight.addcmul_(direction.reshape(weight.shape), state["length"], value=-rate)
    weight.mul_((state["length"] / weight.norm()).clamp_(max=1))


def _adam_step(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    if not state:
        state |= {"count": 0, "mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
    state["count"] += 1
    first, second = group["betas"]
    mean = state["mean"].lerp_(gradient, 1 - first)
    square = state["square"].lerp_(gradient.square(), 1 - second)
    deviation = (square / (1 - second ** state["count"])).sqrt_().add_(1e-8)
    weight.addcdiv_(mean, deviation, value=-group["lr"] / (1 - first ** state["count"]))
