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
from convsmith.data.class_names import are_numbers, plain_number
from convsmith.data.datasets.class_folders import UNLABELLED
from convsmith.data.datasets.layout import role_by_name
from convsmith.data.groups import KINDS_OF_GROUP, NO_GROUP, PEOPLE, join, kind_of
from convsmith.data.identity import key_of

_TRUTH = {**dict.fromkeys(("1", "true", "yes", "t", "y"), True), **dict.fromkeys(("0", "false", "no", "f", "n"), False)}
_LABEL_HEADINGS = ("class", "category", "diagnosis", "dx", "target", "species", "labels", "class_name", "class_id")
_SPLIT_HEADING = re.compile(r"(data_?|dataset_|train_test_)?(split|partition)")
_FLAG_HEADING = re.compile(r"(?:is|in|for|use_for)?_?(?P<role>h[eo]ld_?out|[a-z]+?)(?:_?(?:set|split|image|img|data))?")
_OTHER_ROLES = {"trainval": "train", "publictest": "val", "privatetest": "test", "heldout": "test", "holdout": "test"}
_NO_VALUE = ("", "na", "n/a", "nan", "none", "null", "unknown", "-", "?", "-1")
# Alone, these headings may be those of an attribute: an age group, a lesion's type, a camera's make, a second visit.
_ALSO_ATTRIBUTES = ("lesion", "case", "study", "series", "exam", "scan", "sequence", "animal", "group")
_NEVER_ALONE = ("camera", "scene", "visit", "session")
_OTHER_GROUPS = re.compile(r"\w+_id|(source|original|parent)_(image|file|photo)")  # if they have many values
_NO_GROUPS = re.compile(r"class|label|categor|type|species|breed|taxon|annotat|rater|worker|licen[sc]e|fold")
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
    """The columns of ones and zeros, if there are several, and no other is headed like the labels."""
    columns = sheet.others(taken)
    flags = {name: column for name, cells in columns.items() if name and (column := _flags(cells)) is not None}
    if any(name in _LABEL_HEADINGS for name in columns.keys() - flags.keys()):
        return []
    found = [name for name in flags if not _flagged_role(name)]
    if "train" in flags and found and not np.any([flags[name] for name in found], axis=0).all():
        found.append("train")  # the vehicle, since some rows have no other class
    return found if len(found) > 1 else []


def labels_from_columns(sheet: Sheet, headings: Sequence[str]) -> list[str]:
    """Each row's class is the heading of the one column in which it has a 1."""
    flags = [_flags(sheet[name]) for name in headings]
    if others := [name for name, found in zip(headings, flags, strict=True) if found is None]:
        raise UserError(
            f"The column {others[0]} of {sheet.path} is to be a class's, and holds more than ones and zeros."
        )
    marks, names = np.array(flags), [sheet.titles[sheet.headings.index(name)] for name in headings]
    if (faulty := marks.sum(0) != 1).any():
        row = int(faulty.argmax())
        marked = " and ".join(name for name, mark in zip(names, marks[:, row], strict=True) if mark)
        fault = f"it has several labels, {marked}" if marked else f"it has no 1 under {', '.join(names[:4])}"
        raise sheet.error(row, f"{fault}. An image has one class. data.label_column=[a,b] names the classes' columns.")
    return [unicodedata.normalize("NFC", names[place]) for place in marks.argmax(0)]


def require_single_labels(sheet: Sheet, labels: Sequence[str]) -> None:
    if label := _find_list(set(labels)):
        raise sheet.error(
            labels.index(label),
            f"'{label}' looks like several labels in one cell, and convsmith gives an image one class. "
            "Keep one, or set data.combined_labels=true to make each combination a class.",
        )


def _find_list(labels: set[str]) -> str | None:
    """A label that lists classes. Commas and spaces also occur in names, so there the other labels must show it."""
    for separator in (r"\|", ";", r"[,/+&]| and ", r"\s"):
        words = {label: re.split(separator, label.strip("[]{}")) for label in sorted(labels)}
        parts = {label: frozenset(word.strip(" '\"") for word in found) - {""} for label, found in words.items()}
        counts, combinations = Counter(part for found in parts.values() for part in found), set(parts.values())
        alone = {min(found) for found in combinations if len(found) == 1}
        several = {label: found for label, found in parts.items() if len(found) > 1}
        for label, found in several.items():
            if separator == r"\|" or found <= alone or (label[0] in "[{" and separator != r"\s"):
                return label
            if separator != r"\s" and found & alone and all(counts[part] > 1 for part in found):
                return label
        # Names seldom add a word to another name, and lists of tags mostly do.
        longer = [label for label, found in several.items() if any(found - {part} in combinations for part in found)]
        of_numbers = [label for label, found in several.items() if separator == r"\s" and are_numbers(found)]
        recurring = [label for label in longer if all(counts[part] > 1 for part in several[label])]
        if of_numbers or (len(recurring) > 1 and 3 * len(longer) >= len(several)):
            return (of_numbers or recurring)[0]
    return None


def unlabelled_rows(labels: Sequence[str]) -> np.ndarray:
    """Those labelled `unlabeled`, or -1 among numbers from 0."""
    distinct = set(labels)
    marks = {label for label in distinct if UNLABELLED.fullmatch(label)}
    if "0" in distinct and len(distinct) > 3 and are_numbers(distinct - {"-1"}):
        marks.add("-1")
    return np.array([label in marks for label in labels])


# Splits


@cache
def _role(cell: str) -> str | None:
    if other := _OTHER_ROLES.get(re.sub(r"[\W_]", "", cell.lower())):
        return other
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
    return named[:1] or [
        name for name in flagged if (flags := _flags(columns[name])) is not None and len(set(flags)) > 1
    ]


def splits_from_columns(sheet: Sheet, headings: Sequence[str]) -> list[str]:
    """train, val or test for each row."""
    flags = {
        role: found for name in headings if (role := _flagged_role(name)) and (found := _flags(sheet[name])) is not None
    }
    if not flags:
        cells = sheet[headings[0]]
        roles = list(map(_role, cells))
        if None in roles:
            row = roles.index(None)
            raise sheet.error(
                row,
                f"the split '{cells[row]}' under {headings[0]} is none of train, val and test. Write those, or head a "
                "column of true and false is_test. data.split_column=null lets convsmith make the split.",
            )
        return list(map(str, roles))
    marks = np.array(list(flags.values()))
    if len(headings) == 1 and "" in (cells := list(sheet[headings[0]])) and len(set(cells)) > 2:
        raise sheet.error(cells.index(""), f"its {headings[0]} is empty. Fill it, or set data.split_column=null.")
    if (in_two := marks.sum(0) > 1).any():
        raise sheet.error(
            int(in_two.argmax()),
            f"it is in two of the splits {', '.join(headings)}. Mend it, or set data.split_column.",
        )
    choices = np.array([*flags, "test" if "train" in flags else "train"])  # the last is for rows that none marks
    return list(choices[np.where(marks.any(0), marks.argmax(0), -1)].tolist())


# Groups


def find_group_columns(sheet: Sheet, taken: Collection[str], labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns headed like patient_id that the images can be split by, and those that they cannot."""
    used, unused = list[str](), list[str]()
    columns = {name: cells for name, cells in sheet.others(taken).items() if _may_name_groups(name, cells)}
    largest = 1
    for name in sorted(columns, key=lambda name: (kind_of(name) not in PEOPLE, -len(set(columns[name])))):
        units = join([group_keys(sheet, one, inferred=True) for one in (*used, name)], len(labels))
        size = int(np.bincount(units).max())
        if used and size > max(largest, len(labels) / 2):  # its numbers begin anew for each patient, and join them all
            continue
        # Where faces are told apart, a person is a class and cannot be held out. Nor can nearly all the images.
        divides_a_class = len(set(zip(labels, columns[name], strict=True))) > len(set(labels))
        if divides_a_class and size <= 0.9 * len(labels) and not _may_be_attribute(name, columns[name]):
            used.append(name)
            largest = size
        else:
            unused.append(name)
    return used, unused


def _values(cells: Sequence[str]) -> set[str]:
    return {cell for cell in set(cells) if cell.casefold() not in _NO_VALUE}


def _may_name_groups(heading: str, cells: Sequence[str]) -> bool:
    if kind_of(heading) in KINDS_OF_GROUP:
        return heading not in _NEVER_ALONE and bool(_values(cells))
    is_another_id = _OTHER_GROUPS.fullmatch(heading) and not _NO_GROUPS.search(heading)
    return bool(is_another_id) and _LEAST_GROUPS <= len(_values(cells)) < len(cells)


def _may_be_attribute(heading: str, cells: Sequence[str]) -> bool:
    values = _values(cells)
    if heading in _ALSO_ATTRIBUTES and len(values) < _LEAST_GROUPS:
        return len(values) < 4 or not all(re.fullmatch(r"\D*\d+", value) for value in values)
    return heading == kind_of(heading) and values <= {"0", "1"}


def group_keys(sheet: Sheet, heading: str, inferred: bool) -> np.ndarray:
    """A key for each row's group. In a column that was `inferred`, a cell without a value is in no group."""

    @cache
    def key(cell: str) -> int:
        name = plain_number(cell.casefold())
        return int(NO_GROUP) if inferred and name in _NO_VALUE else key_of(name.encode())

    return np.array(list(map(key, sheet.text(heading, may_be_empty=inferred))), np.uint64)
