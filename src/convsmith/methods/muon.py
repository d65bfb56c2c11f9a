"""Muon (Jordan et al., 2024), in two forms. All layers take their step together, in few operations."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from convsmith.core.devices import has_native_bf16
from convsmith.methods.orthogonalizing import Orthogonalizer, size_of

Group = dict[str, Any]
_JORDANS = 3.4445, -4.7750, 2.0315
_BY_STEP = (  # as timm has them
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)


class BatchedMuon(torch.optim.Optimizer):
    """Groups with `use_muon=False` take Adam's steps, with decoupled weight decay."""

    as_graph = False  # whether the orthogonalization is launched as one CUDA graph
    adam_keys: tuple[str, str, str]  # of its state: the steps taken, the gradient's mean, and its square's
    adam_eps: float

    def __init__(self, groups: Iterable[Group], defaults: Group) -> None:
        super().__init__(groups, defaults | {"weight_decay": 0.0, "use_muon": True})
        self._orthogonalizers: dict[int, tuple[list[int], Orthogonalizer]] = {}  # by group, each with its weights' ids

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._orthogonalizers = {}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for_adam: list[tuple[Tensor, Group]] = []
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if weights and group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            if weights and group["use_muon"]:
                for weight in (weight for weight in weights if not self.state[weight]):
                    self.state[weight] = self.first_state(weight)
                momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
                self.muon_step(weights, _gradients(weights), momenta, group)
            else:
                for_adam += [(weight, group) for weight in weights]
        if for_adam:
            self._adam_step([weight for weight, _ in for_adam], [group["lr"] for _, group in for_adam], for_adam[0][1])
        return loss

    def first_state(self, weight: Tensor) -> dict[str, Any]:
        return {"momentum_buffer": torch.zeros_like(weight)}

    def muon_step(self, weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], group: Group) -> None:
        raise NotImplementedError

    def create_orthogonalizer(self, weights: list[Tensor], group: Group) -> Orthogonalizer:
        raise NotImplementedError

    def orthogonalized(self, updates: list[Tensor], weights: list[Tensor], group: Group) -> list[Tensor]:
        ids = list(map(id, weights))
        its_ids, orthogonalizer = self._orthogonalizers.get(id(group), ([], None))
        if orthogonalizer is None or its_ids != ids:  # other layers have gradients now
            orthogonalizer = self.create_orthogonalizer(weights, group)
            self._orthogonalizers[id(group)] = ids, orthogonalizer
        return orthogonalizer(updates)

    def _adam_step(self, weights: list[Tensor], rates: list[float], settings: Group) -> None:
        count, mean, square = self.adam_keys
        states, gradients, (first, second) = [self.state[w] for w in weights], _gradients(weights), settings["betas"]
        for weight, state in zip(weights, states, strict=True):
            if mean not in state:
                state |= {count: 0, mean: torch.zeros_like(weight), square: torch.zeros_like(weight)}
            state[count] = int(state[count]) + 1
        means, squares = ([state[key] for state in states] for key in (mean, square))
        torch._foreach_lerp_(means, gradients, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second)
        # The correction of the deviations' bias goes into the step and into epsilon, which saves a pass over them.
        corrections = [math.sqrt(1 - second ** state[count]) for state in states]
        deviations = torch._foreach_sqrt(squares)
        torch._foreach_add_(deviations, [self.adam_eps * correction for correction in corrections])
        steps = [
            -rate * correction / (1 - first ** state[count])
            for rate, correction, state in zip(rates, corrections, states, strict=True)
        ]
        if settings.get("nesterov"):  # the mean looks a step ahead
            torch._foreach_addcdiv_(weights, gradients, deviations, [(1 - first) * step for step in steps])
            steps = [first * step for step in steps]
        torch._foreach_addcdiv_(weights, means, deviations, steps)


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


class Muon(BatchedMuon):
    """timm's form, with its state and its groups' keys. Updates are scaled to the size of AdamW's."""

    adam_keys, adam_eps = ("step", "exp_avg", "exp_avg_sq"), 1e-7

    def __init__(
        self,
        groups: Iterable[Group],
        lr: float,
        momentum: float,
        nesterov: bool,
        steps: int,
        betas: tuple[float, float],
    ) -> None:
        super().__init__(
            groups, {"lr": lr, "momentum": momentum, "nesterov": nesterov, "ns_steps": steps, "betas": betas}
        )

    def muon_step(self, weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], group: Group) -> None:
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        updates = list(torch._foreach_lerp(gradients, momenta, group["momentum"])) if group["nesterov"] else momenta
        torch._foreach_add_(weights, self.orthogonalized(updates, weights, group), alpha=-group["lr"])

    def create_orthogonalizer(self, weights: list[Tensor], group: Group) -> Orthogonalizer:
        scales = weights[0].new_tensor([0.2 * math.sqrt(size_of(weight)[1]) for weight in weights])
        coefficients = [_BY_STEP[min(step, len(_BY_STEP) - 1)] for step in range(group["ns_steps"])]
        dtype = torch.bfloat16 if has_native_bf16(weights[0].device) else torch.float32  # emulated, it is far slower
        return Orthogonalizer(weights, scales, coefficients, 1e-7, dtype, self.as_graph)


class NormalizedMuon(BatchedMuon):
    """After the idea of Jordan's cifar10-airbench: a step moves each matrix by the share `lr` of its starting length,
    which it never exceeds.

    Before a BatchNorm only a matrix's direction matters, so one rate suits any width and initialisation.
    """

    adam_keys, adam_eps = ("count", "mean", "square"), 1e-8

    def __init__(
        self, groups: Iterable[Group], lr: float, momentum: float, steps: int, betas: tuple[float, float]
    ) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "steps": steps, "betas": betas})

    def first_state(self, weight: Tensor) -> dict[str, Any]:
        length = weight.norm()
        length = torch.where(length > 0, length, math.sqrt(len(weight)))  # a zero matrix grows to unit rows
        return super().first_state(weight) | {"length": length}

    def muon_step(self, weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], group: Group) -> None:
        torch._foreach_mul_(momenta, group["momentum"])
        torch._foreach_add_(momenta, gradients)
        nesterov = list(torch._foreach_add(gradients, momenta, alpha=group["momentum"]))
        torch._foreach_add_(weights, self.orthogonalized(nesterov, weights, group), alpha=-group["lr"])
        shrinking = torch._foreach_div([self.state[w]["length"] for w in weights], torch._foreach_norm(weights))
        torch._foreach_clamp_max_(shrinking, 1)
        torch._foreach_mul_(weights, shrinking)

    def create_orthogonalizer(self, weights: list[Tensor], group: Group) -> Orthogonalizer:
        # An orthogonal matrix is as long as the root of its shorter side.
        scales = torch.stack([self.state[weight]["length"] / math.sqrt(size_of(weight)[0]) for weight in weights])
        return Orthogonalizer(weights, scales, [_JORDANS] * group["steps"], 1e-20, as_graph=self.as_graph)
