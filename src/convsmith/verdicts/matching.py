"""Giving each row the width at which it costs what its baseline does."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from convsmith.analysis.complexity import TOLERANCE, meet_budget
from convsmith.config.request import Request
from convsmith.core.messages import UserError, info
from convsmith.verdicts.methods import Method, Methods
from convsmith.verdicts.rows import Row

Fallback = tuple[str, set[str]]  # an override, and the names of the rows that need it

_NEAR_ENOUGH = 0.01  # such a row keeps its width, and so differs in the idea alone
_GENTLE_RECIPES = {"probe": 0, "finetune": 1}  # by how far they move the weights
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
    for find_fallback in (_recipe_to_share, _sizes_to_drop, _mirroring_to_drop):
        override, names = find_fallback(matched)
        if names:
            info(f"Not every row can take the default, so all have {override}.")
            rows = [replace(row, request=row.request.then(override)) if row.name in names else row for row in rows]
            matched = _match_each(rows, methods)
    return matched


def _recipe_to_share(matched: Sequence[MatchedRow]) -> Fallback:
    """`probe` and `finetune` give way to the recipe of a row that cannot have them."""
    untyped = {one.row.name: one.method for one in matched if one.row.request.value("recipe") in (None, "finetune")}
    tuned = {name: method for name, method in untyped.items() if method.config.checkpoint}
    if not tuned:
        return "", set()
    roughest = max(tuned.values(), key=lambda method: _GENTLE_RECIPES.get(method.recipe, len(_GENTLE_RECIPES)))
    # Beside a row that trains its backbone, the probe is what is compared.
    compared = {"probe"} if roughest.config.recipe.freeze != "backbone" else set()
    giving_way = _GENTLE_RECIPES.keys() - {roughest.recipe} - compared
    return f"recipe={roughest.recipe}", {name for name, method in tuned.items() if method.recipe in giving_way}


def _sizes_to_drop(matched: Sequence[MatchedRow]) -> Fallback:
    return "recipe.sizes=[]", _alone_in_having("sizes", matched)


def _mirroring_to_drop(matched: Sequence[MatchedRow]) -> Fallback:
    return "recipe.mirror_filters=false", _alone_in_having("mirror_filters", matched)


def _alone_in_having(key: str, matched: Sequence[MatchedRow]) -> set[str]:
    """The rows that have this key of their recipe on, where another row of that recipe has not. Typed values stand."""
    recipes = {one.row.name: one.method.config.recipe for one in matched if not one.row.request.has(f"recipe.{key}")}
    without = {recipe.name for recipe in recipes.values() if not getattr(recipe, key)}
    return {name for name, recipe in recipes.items() if getattr(recipe, key) and recipe.name in without}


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
