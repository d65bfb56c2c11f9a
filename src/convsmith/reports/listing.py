"""One line for each run, and choosing and sorting the lines. It needs no PyTorch."""

import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from convsmith.core.files import numbers_in_order
from convsmith.core.messages import UserError, suggest
from convsmith.reports.naming import as_typed, group_by_method
from convsmith.runs.folder import is_locked
from convsmith.runs.stored import StoredRun

COLUMNS = (
    *("folder", "status", "date", "task", "seed", "top1_error", "val_top1_error", "loss"),
    *("epochs", "seconds", "parameters", "flops"),
)
_STATES = "finished", "running", "waiting", "interrupted", "diverged", "failed", "missing", "damaged"
_OF_THE_RESULT = "top1_error", "loss", "epochs", "seconds", "parameters", "flops"
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


@dataclass(frozen=True)
class Line:
    run: StoredRun
    columns: dict[str, Any]
    keys: dict[str, Any]  # of its config, where `model` stands for `model.name`

    @classmethod
    def of(cls, run: StoredRun, root: Path) -> Self:
        keys = run.config.flat() if run.config else {}
        keys |= {key.removesuffix(".name"): value for key, value in keys.items() if key.endswith(".name")}
        result, columns = run.result, dict[str, Any].fromkeys(COLUMNS)
        columns |= {"folder": str(run.folder.relative_to(root)), "status": _state(run), "task": keys.get("task")}
        columns["seed"] = keys.get("seed", run.note and run.note.seed)
        if result:
            columns["date"] = str(result.starts[0].get("date") or "") or None
            columns["val_top1_error"] = (result.validation or {}).get("top1_error")
            columns |= {name: getattr(result, name) for name in _OF_THE_RESULT}
            columns |= {name: value for name, value in result.scores().items() if name not in COLUMNS}
        return cls(run, columns | {"remarks": run.fault or (result and result.error)}, keys)

    def value(self, name: str) -> Any:
        return self.columns[name] if name in self.columns else self.keys.get(name)


def _state(run: StoredRun) -> str:
    if run.status in ("interrupted", "missing") and is_locked(run.folder):
        return "running"
    return "waiting" if run.status == "missing" and run.note and not run.config else run.state


def with_settings(lines: Sequence[Line]) -> list[tuple[Line, str, str]]:
    """Each line with the few keys that tell its method from the others, and with all that differ."""
    begun = [(place, line.run.config) for place, line in enumerate(lines) if line.run.config]
    named: dict[int, tuple[str, str]] = {}
    for name, settings, members in group_by_method([config for _, config in begun], ignore=["task.name"]):
        named |= {begun[member][0]: (name, settings) for member in members}
    planned = [line.run.note.row if line.run.note else "" for line in lines]  # for those that have no config
    return [(line, *named.get(place, (planned[place], planned[place]))) for place, line in enumerate(lines)]


def chosen(lines: Sequence[Line], conditions: str) -> list[Line]:
    """Those that meet all of the `conditions`, between which stand commas."""
    kept = list(lines)
    if conditions.startswith("["):  # as other keys take several values
        conditions = conditions[1:].removesuffix("]")
    for condition in re.split(r",(?![^\[]*\])", conditions):  # but not those inside a list
        if not (match := re.fullmatch(r"\s*([\w.-]+)\s*(<=|>=|!=|==?|<|>)\s*(.+?)\s*", condition.strip().strip("'\""))):
            raise UserError(
                f"task.filter: cannot read '{condition}'. Write it as status=finished, or as 'top1_error<5'."
            )
        name, relation, wanted = match.groups()
        _require_known(name, lines, "task.filter")
        if name == "loss" and _number(wanted) is None and relation not in _ORDERINGS:  # the group, and not the column
            name = "loss.name"
        if name == "status" and not any(fnmatchcase(state, wanted) for state in _STATES):
            raise UserError(f"task.filter: there is no status {wanted}. {suggest(wanted, _STATES)}")
        if name == "date":  # a day holds all its times
            kept = [line for line in kept if _meets(_cut(line.value(name), wanted), relation, wanted.replace(" ", "T"))]
            continue
        if relation in _ORDERINGS and _number(wanted) is None and any(_is_number(line.value(name)) for line in lines):
            raise UserError(f"task.filter: {name} is a number, and {wanted} is not.")
        kept = [line for line in kept if _meets(line.value(name), relation, wanted)]
    return kept


def _meets(value: Any, relation: str, wanted: str) -> bool:
    """Numbers are compared as numbers, and all else as text, in which * stands for anything."""
    as_numbers = _is_number(value) and _number(wanted) is not None
    if relation in _ORDERINGS:
        pair = (value, _number(wanted)) if as_numbers else (as_typed(value), wanted)
        return value is not None and _ORDERINGS[relation](*pair)
    is_equal = (
        value == _number(wanted) if as_numbers else as_typed(value) == wanted or fnmatchcase(as_typed(value), wanted)
    )
    return is_equal != (relation == "!=")


def _cut(date: str | None, wanted: str) -> str | None:
    return date if date is None or "*" in wanted else date[: len(wanted)]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def in_order(lines: Sequence[Line], names: Sequence[str]) -> list[Line]:
    """A name that begins with - descends. Lines without the value come last either way."""
    ordered = list(lines)
    for signed_name in reversed(names):
        name = signed_name.removeprefix("-")
        _require_known(name, lines, "task.sort")
        having = [line for line in ordered if line.value(name) is not None]
        having.sort(key=lambda line: _rank(line.value(name)), reverse=name != signed_name)
        ordered = having + [line for line in ordered if line.value(name) is None]
    return ordered


def _rank(value: Any) -> tuple[bool, Any]:
    return (False, value) if _is_number(value) else (True, numbers_in_order(as_typed(value)))


def _require_known(name: str, lines: Sequence[Line], option: str) -> None:
    if not any(name in line.columns or name in line.keys for line in lines):
        known = {key for line in lines for key in (*line.columns, *line.keys)}
        raise UserError(f"{option}: no run has {name}. {suggest(name, known, otherwise='Name a column or a key.')}")
