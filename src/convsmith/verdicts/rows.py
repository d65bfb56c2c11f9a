"""The rows of a comparison, from a command's lists of values or from an experiment file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from convsmith.config.hydra_bridge import KEYS_OF_ANY_MODEL, compose_values, fill_named_parts, hydra_for, offer_parts
from convsmith.config.request import GROUPS, Request, key_of
from convsmith.core.messages import UserError, counted, info
from convsmith.reports.folds import FOLD
from convsmith.sweeps.experiment import Experiment, Match
from convsmith.sweeps.multirun import combinations_of

MOST_ROWS = 100
# Keys that choose a part, and where that part's own keys stand.
_CHOOSERS = {**{group: f"{group}." for group in GROUPS}, "model.unit": "model.", "recipe.schedule": "schedule."}


@dataclass(frozen=True)
class Row:
    name: str
    request: Request
    baseline: str | None  # None if it is only compared with
    compared: frozenset[str]  # the keys in which it is meant to differ from its baseline. Matching changes none.
    untuned: frozenset[str]  # those whose very values are the question
    match: Match
    cell: dict[str, str] = field(default_factory=dict)  # its value of each list
    folds: tuple[int, ...] | None = None  # None for all that there are


def typed_rows(typed: Request, match: Match) -> list[Row]:
    """Every combination of the lists' values. That of their first values is the baseline.

    An idea is judged on equal data, so its baseline is the first row with the same values of the `data.` keys.
    """
    lists, folds = _lists(typed), _folds(typed)
    if not lists:
        raise UserError("task=compare needs a key with several values, as in conv=standard,steerable, or experiment=.")
    keys = list(map(key_of, lists))
    combinations = combinations_of(OverridesParser.create(), lists)
    _require_few(len(combinations))
    requests = [typed.without(FOLD).then(*chosen) for chosen in combinations]
    if len(set(requests)) < len(requests):
        raise UserError("A value is there twice. To try the baseline against itself, compare seed=0,1000.")
    requests = _with_own_keys_alone(requests, keys)
    rows: dict[str, Row] = {}
    for request in requests:
        cell = {key: str(request.value(key)).strip("'") for key in keys if request.has(key)}
        name = " ".join(map("=".join, cell.items()))
        on_equal_data = (row for row in rows.values() if row.request.only("data.") == request.only("data."))
        baseline = next(on_equal_data, next(iter(rows.values()), None))
        compared = frozenset(key for key in cell if baseline and request.value(key) != baseline.request.value(key))
        row = Row(name, request, baseline.name if baseline else None, compared, frozenset(keys), match, cell, folds)
        rows.setdefault(name, row)
    return list(rows.values())


def _lists(typed: Request) -> list[str]:
    """The overrides with several values. Folds are pooled, so a list of them makes no rows."""
    with hydra_for(typed):  # which words a parser's error
        parser = OverridesParser.create()
        return [text for text in typed.without(FOLD).overrides if parser.parse_override(text).is_sweep_override()]


def _folds(typed: Request) -> tuple[int, ...] | None:
    if not typed.has(FOLD):
        return None
    with hydra_for(typed):
        values = [
            Request(tuple(one)).parsed(FOLD)
            for one in combinations_of(OverridesParser.create(), [*typed.only(FOLD).overrides])
        ]
    if not all(type(value) is int for value in values):
        raise UserError(f"{FOLD} takes whole numbers, as in {FOLD}=0,1. Without it, all folds are pooled.")
    return tuple(dict.fromkeys(values))


def _with_own_keys_alone(requests: Sequence[Request], listed: Sequence[str]) -> list[Request]:
    """With `conv=standard,steerable conv.order=2`, the key goes to the row whose part has it."""
    prefixes = [_CHOOSERS[key] for key in listed if key in _CHOOSERS]
    optional = list(map(key_of, requests[0].only(*prefixes).overrides))
    if not optional:
        return list(requests)
    lacking = [{key for key in optional if not _is_setting(key, values)} for values in map(_default_values, requests)]
    mistyped = set.intersection(*lacking)  # they stay: + adds them, or they get the usual error
    return [request.without(*(keys - mistyped)) for request, keys in zip(requests, lacking, strict=True)]


def _default_values(request: Request) -> dict[str, Any]:
    values = compose_values(offer_parts(request.only("plugins", *_CHOOSERS)))
    fill_named_parts(values)
    return values


def _is_setting(key: str, values: dict[str, Any]) -> bool:
    group, name, *_ = key.split(".")
    return name in values[group] or (group == "model" and name in KEYS_OF_ANY_MODEL)


def experiment_rows(experiment: Experiment, typed: Request, match: Match) -> list[Row]:
    """A row compares the keys that it sets otherwise than its baseline. A rate among others is still tuned."""
    if lists := _lists(typed):
        raise UserError(f"experiment= gives the rows, so {lists[0]} cannot. Add rows to the file, or give one value.")
    _require_few(len(experiment.rows))
    shared = typed.without(FOLD) if typed.has("seed") else typed.without(FOLD).then(f"seed={min(experiment.seeds)}")
    requests = {row.name: experiment.request(row, shared) for row in experiment.rows}
    rows = []
    for row in experiment.rows:
        baseline = _baseline_of(row.name, experiment)
        request, theirs = requests[row.name], requests[baseline or row.name]
        keys = set(map(key_of, (*request.overrides, *theirs.overrides)))
        differing = frozenset(key for key in keys if request.value(key) != theirs.value(key))
        alone = differing if len(differing) == 1 else frozenset()
        compared = alone | differing.intersection(map(key_of, row.overrides))
        folds = _folds(typed if typed.has(FOLD) else request)
        rows.append(Row(row.name, request.without(FOLD), baseline, compared, alone, row.match or match, folds=folds))
    if not any(row.baseline for row in rows):
        raise UserError("task=compare needs an experiment with two rows or more.")
    needed = {name for row in rows if row.baseline for name in (row.name, row.baseline)}
    for name in (row.name for row in rows if row.name not in needed):
        info(f"The row '{name}' has no baseline and is none, so it is left out.")
    return [row for row in rows if row.name in needed]


def _baseline_of(name: str, experiment: Experiment) -> str | None:
    """The one that the file names. Otherwise the first row, unless this row is there to be another's baseline."""
    named = {row.name: row.baseline or experiment.baseline for row in experiment.rows}
    baseline = named[name]
    if baseline is None and name not in named.values():
        baseline = experiment.rows[0].name
    return None if baseline == name else baseline


def _require_few(count: int) -> None:
    if count > MOST_ROWS:
        raise UserError(f"This comparison has {counted(count, 'row')}, and the limit is {MOST_ROWS}.")
