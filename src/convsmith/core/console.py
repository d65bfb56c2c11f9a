"""What a person reads in the terminal or in a log."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from prettytable import PrettyTable
from tqdm import tqdm

T = TypeVar("T")


def debugging() -> bool:
    return os.environ.get("CONVSMITH_DEBUG", "0") != "0"


def info(text: str = "") -> None:
    tqdm.write(_printable(text), file=sys.stdout)
    sys.stdout.flush()


def warn(text: str) -> None:
    tqdm.write(_printable(text), file=sys.stderr)
    sys.stderr.flush()


def _printable(text: str) -> str:
    """File and class names may hold control characters or undecodable bytes: show those as escapes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """A bar in a terminal, and nothing in a log."""
    return tqdm(items, desc=label, total=total, disable=None, leave=False, dynamic_ncols=True)


def show_fields(fields: Mapping[str, Any]) -> None:
    _show_columns([[name, str(value)] for name, value in fields.items()])


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    _show_columns([columns, *([_cell(row.get(column)) for column in columns] for row in rows)])


def _show_columns(lines: list[list[str]]) -> None:
    table = PrettyTable(header=False, border=False, align="l", padding_width=0, right_padding_width=2)
    table.add_rows([list(map(_printable, line)) for line in lines])
    info("\n".join(line.rstrip() for line in table.get_string().splitlines()))


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.2f}"
    return f"{value:,}" if type(value) is int else str(value)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.1f} days"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
