"""What the columns of a table of labels mean: which give the classes, the split and the groups."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from convsmith.core.messages import UserError
from convsmith.data.class_names import plain_number
from convsmith.data.datasets.layout import role_by_name
from convsmith.data.groups import KINDS_OF_GROUP, NO_GROUP, kind_of
from convsmith.data.identity import key_of

_TRUTH = {**dict.fromkeys(("1", "true", "yes", "t", "y"), True), **dict.fromkeys(("0", "false", "no", "f", "n"), False)}
_SPLIT_HEADING = re.compile(r"(\w+_)?(split|partition)")
_FLAG_HEADING = re.compile(r"(?P<is>is_?)?(?P<role>[a-z]+?)(_?(set|split|image|img|data))?")
_NO_VALUE = ("", "na", "n/a", "nan", "none", "null", "unknown", "-", "?", "-1")
# Without `id`, these headings may be those of an attribute, such as an age group or the type of a lesion.
_ALSO_ATTRIBUTES = ("subject", "lesion", "case", "study", "series", "exam", "scan", "sequence", "animal", "group")
_ONLY_WITH_ID = ("camera", "scene", "visit", "session")  # a make, a kind of place, or each patient's first and second
_LEAST_GROUPS = 10  # that tell such a column from an attribute's


def heading_of(text: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", text).casefold().strip("# "))


@dataclass(frozen=True)
class Sheet:
    """A table's cells below its headings. Columns are asked for by `heading_of` theirs."""

    path: Path
    titles: list[str]  # the headings as they are written
    lines: list[int]  # of each row, for messages
    columns: list[Sequence[str]]

    @property
    def headings(self) -> list[str]:
        return list(map(heading_of, self.titles))

    def __getitem__(self, heading: str) -> Sequence[str]:
        if self.headings.count(heading) > 1:
            raise UserError(f"{self.path} has two columns named {heading}. Rename one.")
        return self.columns[self.headings.index(heading)]

    def others(self, taken: Collection[str]) -> dict[str, Sequence[str]]:
        return {name: cells for name, cells in zip(self.headings, self.columns, strict=True) if name not in taken}

    def error(self, row: int, text: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {text}")

    def text(self, heading: str, may_be_empty: bool = False) -> list[str]:
        """A column that is used, with its accents and spaces in one form."""
        cells = list(self[heading])
        for row, cell in enumerate(cells):
            if not (cell or may_be_empty):
                raise self.error(row, f"its {heading} is empty. Fill it, or remove the row.")
            if "\ufffd" in cell:
                advice = "Save the table as CSV UTF-8, or name its code page, as in data.encoding=cp1252."
                raise self.error(row, f"'{cell}' is not UTF-8. {advice}")
            if not cell.isascii():
                cells[row] = unicodedata.normalize("NFC", cell).replace("\xa0", " ")
        return cells


def _flags(cells: Sequence[str]) -> np.ndarray | None:
    """None unless every cell is true, false or empty."""
    truths = {cell: _TRUTH.get(plain_number(cell).lower() or "0") for cell in set(cells)}
    return None if None in truths.values() else np.array([truths[cell] for cell in cells])


# Labels


def find_class_columns(sheet: Sheet, taken: Collection[str]) -> list[str]:
    """The columns of ones and zeros, if there are several. Those headed like is_valid are no classes."""
    columns = {name: cells for name, cells in sheet.others(taken).items() if name and not name.startswith("is_")}
    found = [name for name, cells in columns.items() if _flags(cells) is not None]
    return found if len(found) > 1 else []


def labels_from_columns(sheet: Sheet, headings: Sequence[str]) -> list[str]:
    """Each row's class is the heading of the one column in which it has a 1."""
    flags = [_flags(sheet[name]) for name in headings]
    for name in (name for name, found in zip(headings, flags, strict=True) if found is None):
        raise UserError(f"The column {name} of {sheet.path} is to be a class's, and holds more than ones and zeros.")
    marks, names = np.array(flags), [sheet.titles[sheet.headings.index(name)] for name in headings]
    for row in np.flatnonzero(marks.sum(0) != 1)[:1].tolist():
        marked = " and ".join(name for name, mark in zip(names, marks[:, row], strict=True) if mark)
        fault = f"it has several labels, {marked}" if marked else f"it has no 1 under {', '.join(names[:4])}"
        raise sheet.error(row, f"{fault}. An image has one class. data.label_column=[a,b] names the classes' columns.")
    return [unicodedata.normalize("NFC", names[place]) for place in marks.argmax(0)]


def require_single_labels(sheet: Sheet, labels: Sequence[str]) -> None:
    """Refuses cells that list classes. Commas and spaces also occur in names, so there each part must be a class."""
    distinct = set(labels)

    def parts(label: str, separators: str) -> set[str]:
        return {part.strip(" '\"") for part in re.split(separators, label.strip("[]{}"))} - {""}

    listed = {label: parts(label, r"[|;,]" if label[0] in "[{" else r"[|;]") for label in distinct}
    occurrences = Counter(part for found in listed.values() for part in found)
    for label in sorted(distinct):
        is_a_list = len(listed[label]) > 1 and any(occurrences[part] > 1 for part in listed[label])
        joined = (parts(label, separators) for separators in (r"[,/+&]", r"\s"))
        if is_a_list or any(len(found) > 1 and found <= distinct for found in joined):
            raise sheet.error(
                labels.index(label),
                f"'{label}' looks like several labels in one cell, and convsmith gives an image one class. "
                "Keep one, or set data.combined_labels=true to make each combination a class.",
            )


# Splits


@cache
def _role(cell: str) -> str | None:
    role, certain = role_by_name(cell)
    role = "test" if role == "val or test" else role
    return role if certain and role != "unlabelled" else None


def _flagged_role(heading: str) -> str | None:
    """val for is_valid, and train for is_training_image."""
    found = _FLAG_HEADING.fullmatch(heading)
    return _role(found["role"]) if found else None


def find_split_columns(sheet: Sheet, taken: Collection[str]) -> list[str]:
    """The column that holds train, val and test, or else the columns of true and false that are headed so."""
    columns = sheet.others(taken)

    def names_splits(heading: str) -> bool:
        roles = set(map(_role, values)) if len(values := set(columns[heading])) < 20 else set()
        is_headed_so = _SPLIT_HEADING.fullmatch(heading) and any(columns[heading])
        return bool(is_headed_so or len(roles - {None}) > 1)

    named = list(filter(names_splits, columns))
    if len({tuple(map(_role, columns[name])) for name in named}) > 1:
        raise UserError(
            f"In {sheet.path}, each of {' and '.join(named[:4])} may give the split. "
            "Name one as data.split_column, or set that to null."
        )
    flagged = (name for name in columns if _flagged_role(name) and name != "valid")  # which may mean usable
    return named[:1] or [name for name in flagged if (flags := _flags(columns[name])) is not None and flags.any()]


def splits_from_columns(sheet: Sheet, headings: Sequence[str]) -> list[str]:
    """train, val or test for each row."""
    flags = {
        role: found for name in headings if (role := _flagged_role(name)) and (found := _flags(sheet[name])) is not None
    }
    if not flags:
        cells = sheet[headings[0]]
        for row in (row for row, cell in enumerate(cells) if _role(cell) is None):
            raise sheet.error(
                row,
                f"the split '{cells[row]}' under {headings[0]} is none of train, val and test. Write those, or head a "
                "column of true and false is_test. data.split_column=null lets convsmith make the split.",
            )
        return [str(_role(cell)) for cell in cells]
    marks = np.array(list(flags.values()))
    for row in np.flatnonzero(marks.sum(0) > 1)[:1].tolist():
        raise sheet.error(row, f"it is in two of the splits {', '.join(headings)}. Mend it, or set data.split_column.")
    roles = np.array([*flags, "test" if "train" in flags else "train"])
    return list(roles[np.where(marks.any(0), marks.argmax(0), -1)].tolist())


# Groups


def find_group_columns(sheet: Sheet, taken: Collection[str], labels: Sequence[str]) -> list[str]:
    """The columns that are headed like patient_id, and that can be split by."""

    def names_groups(heading: str, cells: Sequence[str]) -> bool:
        kind, values = kind_of(heading), {cell for cell in set(cells) if cell.casefold() not in _NO_VALUE}
        if kind not in KINDS_OF_GROUP or not values or (kind in _ONLY_WITH_ID and not heading.endswith("id")):
            return False
        if heading in _ALSO_ATTRIBUTES and len(values) < _LEAST_GROUPS:
            return len(values) > 1 and all(re.fullmatch(r"\D*\d+", value) for value in values) and splits_a_class(cells)
        return splits_a_class(cells)

    def splits_a_class(cells: Sequence[str]) -> bool:
        """Where faces are told apart, a person is a class, and cannot be held out."""
        return len(set(zip(labels, cells, strict=True))) > len(set(labels))

    return [heading for heading, cells in sheet.others(taken).items() if names_groups(heading, cells)]


def group_keys(sheet: Sheet, heading: str, inferred: bool) -> np.ndarray:
    """A key for each row's group. In a column that was `inferred`, a cell without a value is in no group."""

    @cache
    def key(cell: str) -> int:
        name = plain_number(cell.casefold())
        return int(NO_GROUP) if inferred and name in _NO_VALUE else key_of(name.encode())

    return np.array(list(map(key, sheet.text(heading, may_be_empty=inferred))), np.uint64)
