"""Naming the rows of a folder of runs by what differs between them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from convsmith.config.request import METHOD_GROUPS
from convsmith.config.root import Config

Settings = Mapping[str, Any]  # by the key that a user types
_USUAL_KEYS = 3
_LONGEST_VALUE = 30
_CHOICES = tuple(f"{group}.name" for group in METHOD_GROUPS)


def group_by_method(
    configs: Sequence[Config], also: Collection[str] = (), apart: Sequence[object] = (), ignore: Collection[str] = ()
) -> list[tuple[str, str, list[int]]]:
    """Rows of the configs that differ in their seed alone: a name, all that sets the row apart, and their places.

    Args:
        configs: One for each run.
        also: Keys that tell rows apart although they are no part of the method.
        apart: If given, a value for each config. Configs with different values never share a row.
        ignore: Keys of the method that do not tell rows apart.
    """
    rows: dict[str, tuple[Settings, list[int]]] = {}
    for place, config in enumerate(configs):
        settings = config.method()
        if also:
            settings |= {key: value for key, value in config.flat().items() if key in also}
        settings = {key: value for key, value in settings.items() if key not in ("seed", *ignore)}
        rows.setdefault(repr((sorted(settings.items()), apart[place : place + 1])), (settings, []))[1].append(place)
    differing = what_differs([settings for settings, _ in rows.values()])
    alike = len(rows) > 1 and not any(differing)
    names = short_names([{"model": configs[0].model.name}] * len(rows) if alike else differing)
    return [
        (name or settings["model.name"], " ".join(map("=".join, keys.items())), members)
        for name, keys, (settings, members) in zip(names, differing, rows.values(), strict=True)
    ]


def what_differs(rows: Sequence[Settings]) -> list[dict[str, str]]:
    """Each row's keys that another row has otherwise. A group's keys count only among rows that made its choice."""
    values: dict[tuple[Any, str], set[str]] = defaultdict(set)
    keys = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: key not in _CHOICES)

    keys = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]  # most are the same in all

    def scope(row: Settings, key: str) -> tuple[Any, str]:
        return None if key in _CHOICES else row.get(f"{key.partition('.')[0]}.name"), key

    for row in rows:
        for key in keys:
            values[scope(row, key)].add(repr(row.get(key)))
    return [
        {key.removesuffix(".name"): as_typed(row.get(key)) for key in keys if len(values[scope(row, key)]) > 1}
        for row in rows
    ]


def short_names(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The keys that tell each row from the others, and more if there is room."""
    needed: list[list[str]] = [[] for _ in rows]
    _tell_apart(rows, list(range(len(rows))), needed)
    names, seen = [], Counter[str]()
    for row, keys in zip(rows, needed, strict=True):
        shown = [*keys, *(key for key in row if key not in keys)][: max(_USUAL_KEYS, min(len(keys), 2 * _USUAL_KEYS))]
        words = [f"{key}={_shortened(value)}" for key, value in row.items() if key in shown]
        name = " ".join([*words, "…"] if len(shown) < len(row) else words)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _tell_apart(rows: Sequence[Mapping[str, str]], members: list[int], needed: list[list[str]]) -> None:
    """Adds the first key in which `members` differ to their `needed` keys, and goes on among those still alike."""
    for key in dict.fromkeys(key for member in members for key in rows[member]):
        parts = defaultdict(list)
        for member in members:
            parts[rows[member].get(key)].append(member)
        if len(parts) > 1:
            for member in members:
                needed[member].append(key)
            for part in parts.values():
                _tell_apart(rows, part, needed)
            return


def as_typed(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _shortened(value: str) -> str:
    if value.startswith("/"):
        value = str(PurePath(*PurePath(value).parts[-2:]))
    return value if len(value) <= _LONGEST_VALUE else f"…{value[1 - _LONGEST_VALUE :]}"
