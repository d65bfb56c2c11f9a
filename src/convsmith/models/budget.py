"""Solving a PyramidNet's α for a number of parameters."""

from bisect import bisect_left
from functools import cache

from convsmith.core.errors import UserError
from convsmith.models.classifier import NetworkSpec, build_on_meta, count_parameters
from convsmith.models.pyramidnet import PyramidNetConfig


def meet_budget(spec: NetworkSpec) -> NetworkSpec:
    """`spec` with the α that comes nearest to `model.parameters`, counting the whole network."""
    model = spec.model
    if not isinstance(model, PyramidNetConfig) or model.parameters is None:
        return spec
    budget, steps_per_unit = model.parameters, 10 if model.growth == "additive" else 100

    def at(step: int) -> NetworkSpec:
        alpha = round(model.least_alpha + step / steps_per_unit, 2)
        return spec.model_copy(update={"model": model.model_copy(update={"alpha": alpha, "parameters": None})})

    @cache
    def size(step: int) -> int:
        return count_parameters(build_on_meta(at(step)))

    if budget < size(0):
        raise UserError(
            f"model.parameters={budget:g} is too few: the narrowest network of depth {model.depth} has {size(0):,}."
        )
    limit = 512
    while size(limit) < budget:
        limit *= 2
        if limit > 100_000:
            raise UserError(f"model.parameters={budget:g} is too many for depth {model.depth}.")
    above = bisect_left(range(limit), budget, key=size)
    return at(min(max(above - 1, 0), above, key=lambda step: abs(size(step) - budget)))
