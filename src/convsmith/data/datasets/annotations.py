"""Labels for a flat split from a table in or beside it, as Tiny ImageNet's val_annotations.txt."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from convsmith.core.messages import UserError
from convsmith.data.class_names import are_numbers, match_names, plain_number
from convsmith.data.datasets.class_folders import IMAGES
from convsmith.data.datasets.layout import role_by_name
from convsmith.data.datasets.sheets import Row, read_rows
from convsmith.data.index import contents

_LABEL_HEADING = re.compile(r"(?i)(label|class|category)[ _]?(id|name)?")


def read_annotations(split: Path, classes: Sequence[str]) -> tuple[Path, dict[str, str]] | None:
    """The first table that names the split's images and gives them `classes`, and each image's label.

    Without training classes, the labels are in the column that is headed so, or else in the one that holds words.
    """
    subfolders, files = contents(split)
    folder = split / subfolders[0] if len(subfolders) == 1 and IMAGES.fullmatch(subfolders[0]) else split
    files = files if folder == split else contents(folder)[1]
    by_name = {form.lower(): file for file in files for form in (file, file.rpartition(".")[0])}
    role = role_by_name(split.name)[0]
    beside = [path for path in _tables(split.parent) if path.stem == split.name or role_by_name(path.stem)[0] == role]
    for table in dict.fromkeys([*_tables(split), *_tables(folder), *beside] if files else ()):
        rows: list[Row] = []
        with suppress(UserError):  # it may be any text
            rows = list(read_rows(table, lambda cells: len(cells) > 1 and cells[0][:4] != "sep=", delimiters="\t;, "))
        if labels := _labels(table, rows, by_name, role, classes):
            return table, labels
    return None


def _tables(folder: Path) -> list[Path]:
    found = sorted(path for suffix in ("csv", "tsv", "txt") for path in folder.glob(f"[!.]*.{suffix}"))
    return [path for path in found if "submission" not in path.name.lower()]


def _labels(
    table: Path, rows: list[Row], by_name: dict[str, str], role: str | None, classes: Sequence[str]
) -> dict[str, str]:
    def file_of(cell: str) -> str | None:
        *folders, name = re.split(r"[/\\]", cell)
        is_another_splits = any(role_by_name(folder) not in ((None, False), (role, True)) for folder in folders[-2:])
        return None if is_another_splits else by_name.get(name.lower())

    width = min((len(cells) for _, cells in rows), default=0)
    if width < 2:
        return {}
    # A row's number may look like a file's name too, but has no extension.
    image = max(range(width), key=lambda n: sum(1 + ("." in cells[n]) for _, cells in rows if file_of(cells[n])))
    headings = [""] * width if file_of(rows[0][1][image]) else rows[0][1][:width]
    mine = [(line, file, cells) for line, cells in rows if (file := file_of(cells[image]))]
    columns = {n: [unicodedata.normalize("NFC", cells[n]) for *_, cells in mine] for n in range(width) if n != image}
    found = _label_column(table, headings, columns, classes) if mine else None
    labels: dict[str, str] = {}
    for (line, file, _), label in zip(mine, found or (), strict=False):
        if labels.setdefault(file, label) != label:
            raise UserError(f"{table}, line {line}: {file} has another label further up.")
    return labels


def _label_column(
    table: Path, headings: list[str], columns: dict[int, list[str]], classes: Sequence[str]
) -> list[str] | None:
    """None if no column holds labels, as in a table of the test images' sizes."""
    one_each = [place for place in columns if headings[place] in classes]
    if len(one_each) > 1:
        marks = zip(*(columns[place] for place in one_each), strict=True)
        return [
            "|".join(headings[n] for n, cell in zip(one_each, row, strict=True) if plain_number(cell) == "1")
            for row in marks
        ]
    # One value throughout is a placeholder.
    varied = {
        place: set(cells)
        for place, cells in columns.items()
        if len(set(cells)) > 1 or len(cells) == 1 or not are_numbers(cells)
    }
    fitting = [place for place in varied if _LABEL_HEADING.fullmatch(headings[place])]
    if len(fitting) != 1 and classes:
        fitting = [place for place, values in varied.items() if len(match_names(values, classes)) == len(values)]
    elif not fitting and not any(headings):  # the others hold a box
        fitting = [place for place, values in varied.items() if len(columns) == 1 or not are_numbers(values)]
    if len(fitting) > 1:
        raise UserError(f"More than one column of {table} may hold the classes. Give the right one the heading label.")
    return columns[fitting[0]] if fitting else None
