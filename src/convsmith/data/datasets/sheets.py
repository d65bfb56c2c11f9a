"""Reading a table as a spreadsheet or a script saves it. Every cell stays text."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path

from convsmith.core.files import read_bytes
from convsmith.core.messages import UserError

Row = tuple[int, list[str]]  # its line, and its cells

_MOST_TITLE_ROWS = 50


def as_text(data: bytes, encoding: str | None = None) -> str:
    """UTF-8 or UTF-16 unless `encoding` says otherwise. Other bytes become U+FFFD, which matters only where used."""
    return data.decode(encoding or json.detect_encoding(data), "replace").strip("\ufeff\x1a")


def read_rows(
    path: Path, is_first: Callable[[list[str]], bool], encoding: str | None = None, delimiters: str = "\t;,|"
) -> Iterator[Row]:
    """The rows that are not empty, from the one that `is_first` knows; none if it knows none.

    The delimiter is the first that gives such a row, so nothing is guessed from how the data looks.
    """
    text = as_text(read_bytes(path), encoding)
    for delimiter in delimiters:
        titles = None
        with suppress(UserError):  # quotes make no sense with the wrong delimiter
            top = enumerate(islice(_rows(path, text, delimiter, strict=False), _MOST_TITLE_ROWS))
            titles = next((count for count, (_, cells) in top if is_first(cells)), None)
        if titles is not None:
            return islice(_rows(path, text, delimiter, strict=True), titles, None)
    return iter(())


def _rows(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: its quotation marks do not pair up ({error}).") from error
