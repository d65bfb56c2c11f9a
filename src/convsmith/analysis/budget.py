"""Setting a network's width to meet `model.parameters` or `model.flops`."""

from bisect import bisect_left
from functools import cache

from convsmith.analysis.complexity import totals
from convsmith.core.messages import UserError
from convsmith.models.classifier import build_on_meta, count_parameters
from convsmith.models.spec import NetworkSpec

_TOLERANCE = 0.05
_MOST_STEPS = 100_000
_MOST_SKIPPED = 64  # widths in a row that a part cannot be built with


def meet_budget(spec: NetworkSpec, image_size: int) -> NetworkSpec:
    """The spec with the width that comes nearest to its budget, which counts the whole network.

    Args:
        spec: It comes back as it is if it has no budget.
        image_size: The side at which FLOPs are counted.
    """
    model, key = spec.model, spec.model.width_key
    budgets = {measure: budget for measure in ("parameters", "flops") if (budget := getattr(model, measure))}
    if not budgets:
        return spec
    if len(budgets) > 1:
        raise UserError("model.parameters and model.flops exclude each other: one width cannot meet both.")
    ((measure, budget),) = budgets.items()
    if key is None:
        raise UserError(f"model.{measure} sets a width, and {model.label} has no integer key `width`.")

    def cost_of(candidate: NetworkSpec) -> int:
        if measure == "flops":
            return totals(candidate, image_size)["flops"]
        return count_parameters(build_on_meta(candidate))

    @cache
    def at(step: int) -> tuple[NetworkSpec, int]:
        """The spec at this step of the width and its cost, or at the next step that can be built."""
        for tried in range(step, step + _MOST_SKIPPED):
            width = round(key.least + tried * key.step, 3)
            candidate = spec.model_copy(update={"model": model.model_copy(update={key.name: width, measure: None})})
            try:
                return candidate, cost_of(candidate)
            except (ValueError, RuntimeError, AssertionError, ZeroDivisionError) as error:  # such as uneven groups
                fault = error
                if spec.supports("meta"):  # then no width is at fault
                    break
        raise fault

    # The search starts from the present width, since far narrower or wider ones may not be buildable.
    high = max(1, round((getattr(model, key.name) - key.least) / key.step))
    while at(high)[1] < budget and high < _MOST_STEPS:
        high *= 2
    low = high // 2
    while low and at(low)[1] >= budget:
        low, high = low // 2, low
    above = bisect_left(range(high), budget, lo=low, key=lambda step: at(step)[1])
    nearest, cost = min(at(max(above - 1, 0)), at(above), key=lambda found: abs(found[1] - budget))
    if abs(cost - budget) > _TOLERANCE * budget:
        problem = "is too few" if above == 0 else f"cannot be met within {_TOLERANCE:.0%}"
        advice = " A model.width_multiplier below 1 goes lower." if key.name == "alpha" and above == 0 else ""
        raise UserError(
            f"model.{measure}={budget:g} {problem}: the nearest is {cost:,}, "
            f"with model.{key.name}={getattr(nearest.model, key.name):g}.{advice}"
        )
    return nearest
