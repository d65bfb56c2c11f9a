"""Giving each row the width at which it costs what its baseline does."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from convsmith.analysis.complexity import TOLERANCE, meet_budget
from convsmith.config.request import Request, key_of
from convsmith.core.messages import UserError, info
from convsmith.verdicts.methods import Method, Methods
from convsmith.verdicts.rows import Row

_NEAR_ENOUGH = 0.01  # such a row keeps its width, and so differs in the idea alone
_FALLBACKS = "recipe=retrain", "recipe.sizes=[]", "recipe.mirror_filters=false"
_BUDGETS = "model.parameters", "model.flops"
_WIDTHS = "model.alpha", "model.width", "model.widths", "model.width_multiplier", "model.stem_width", *_BUDGETS


@dataclass(frozen=True)
class MatchedRow:
    row: Row  # with its width
    method: Method
    width: dict[str, float] = field(default_factory=dict)  # the key that was set, if one was
    hindrance: str | None = None  # why it does not have its baseline's cost. None if it has, or is not meant to.
    is_matched: bool = False


def match_rows(rows: Sequence[Row], methods: Methods) -> list[MatchedRow]:
    """Also checks every row. A default that one row cannot take is given up by the others, so that all train alike."""
    matched = _match_each(rows, methods)
    for override in _FALLBACKS:
        if names := _must_fall_back(matched, override):
            info(f"Not every row can take the default, so all have {override}.")
            rows = [replace(row, request=row.request.then(override)) if row.name in names else row for row in rows]
            matched = _match_each(rows, methods)
    return matched


def _must_fall_back(matched: Sequence[MatchedRow], override: str) -> set[str]:
    """The rows that have the better default, if another has fallen back by itself. Typed values always stand."""
    key = key_of(override)
    recipes = {one.row.name: one.method.config.recipe for one in matched if not one.row.request.has(key)}
    if key == "recipe":
        has_fallen_back = any(recipe.name == "retrain" for recipe in recipes.values())
        return {name for name, recipe in recipes.items() if has_fallen_back and recipe.name == "finetune"}
    field = key.removeprefix("recipe.")
    without = {recipe.name for recipe in recipes.values() if not getattr(recipe, field)}
    return {name for name, recipe in recipes.items() if getattr(recipe, field) and recipe.name in without}


def _match_each(rows: Sequence[Row], methods: Methods) -> list[MatchedRow]:
    """A baseline that has a baseline is matched first."""
    matched: dict[str, MatchedRow] = {}
    while len(matched) < len(rows):
        ready = [row for row in rows if row.name not in matched and (row.baseline is None or row.baseline in matched)]
        if not ready:
            raise UserError("The rows' baselines go round in a circle. One row must have none.")
        for row in ready:
            try:
                matched[row.name] = _match(row, matched.get(row.baseline or ""), methods)
            except UserError as error:
                raise UserError(f"The row '{row.name}': {error}") from error
    return [matched[row.name] for row in rows]


def _match(row: Row, baseline: MatchedRow | None, methods: Methods) -> MatchedRow:
    if baseline and "model" in row.compared and not row.request.has("recipe"):  # or each would bring its paper's
        row = replace(row, request=row.request.then(f"recipe={baseline.method.recipe}"))
    if baseline is None or row.match == "none":
        return MatchedRow(row, methods.of(row.request))
    if not _compares_width(row):
        row = replace(row, request=_with_valid_width(row.request, methods))
    own, wanted = methods.of(row.request), baseline.method.costs[row.match]

    def gap(method: Method) -> float:
        return abs(method.costs[row.match] / wanted - 1)

    as_it_is = MatchedRow(row, own, is_matched=gap(own) <= TOLERANCE)
    if _compares_width(row):
        return as_it_is if as_it_is.is_matched else replace(as_it_is, hindrance="its width is what is compared")
    if gap(own) <= _NEAR_ENOUGH:
        return as_it_is
    try:
        key, value = _width_for(own, row.match, wanted)
    except UserError as error:
        return as_it_is if as_it_is.is_matched else replace(as_it_is, hindrance=str(error).rstrip("."))
    request = row.request.without(*_BUDGETS).then(f"{key}={value}")
    if gap(methods.of(request)) >= gap(own):
        return as_it_is
    return MatchedRow(replace(row, request=request), methods.of(request), {key: value}, is_matched=True)


def _compares_width(row: Row) -> bool:
    is_densenets_rate = "model.growth" in row.compared and str(row.request.value("model.growth")).isdecimal()
    typed = {key for key in row.compared if row.request.value(key) != "null"}
    return is_densenets_rate or not typed.isdisjoint(_WIDTHS)


def _with_valid_width(request: Request, methods: Methods) -> Request:
    """A typed width is the baseline's, and may not suit this row: stagewise growth has no α."""
    for candidate in (request, request.without(*_WIDTHS), request.then("model.alpha=null")):
        with suppress(UserError):
            methods.of(candidate)
            return candidate
    return request


def _width_for(method: Method, measure: str, cost: int) -> tuple[str, float]:
    network, width_key = method.config.network, method.config.model.width_key
    if method.config.checkpoint:
        raise UserError("its starting weights have a width of their own")
    if width_key is None:
        raise UserError(f"{network.model.label} has no integer key `width`")
    budgeted = network.model_copy(update={"model": network.model.model_copy(update={measure: float(cost)})})
    try:
        model = meet_budget(budgeted, method.config.data.evaluation_size).model
    except UserError as error:
        raise UserError(f"no model.{width_key.name} comes within {TOLERANCE:.0%}") from error
    return f"model.{width_key.name}", getattr(model, width_key.name)
