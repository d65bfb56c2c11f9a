"""Image files whose labels, and perhaps splits and groups, stand in a table."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationInfo, field_validator

from convsmith.core.messages import UserError, counted
from convsmith.core.registry import register
from convsmith.core.schema import Incidental, Name
from convsmith.data.datasets.folders import FilesConfig
from convsmith.data.datasets.layout import role_by_name
from convsmith.data.datasets.matching import FileFinder
from convsmith.data.datasets.sheets import read_rows
from convsmith.data.identity import key_of
from convsmith.data.image_set import FileIndex, ImageSet
from convsmith.data.index import FileSource, Names, images_under


class _Entry(NamedTuple):
    line: int
    image: str
    label: str
    split: str = ""
    group: str = ""


@register("data", "table")
class TableConfig(FilesConfig):
    labels: Incidental[Name | None]
    image_column: Name
    label_column: Name
    split_column: Name | None
    group_column: Name | None
    encoding: Incidental[Name | None]

    @field_validator("labels")
    @classmethod
    def _from_the_working_folder(cls, labels: str | None, info: ValidationInfo) -> str | None:
        """A path that leads nowhere from the root is one like any other on the command line."""
        if labels is None or Path(info.data.get("root") or "", labels).is_file():
            return labels
        path = Path(labels).expanduser()
        return str(path.absolute()) if path.is_file() else labels

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise UserError(f"There is no data.encoding={encoding}. Western Excel saves in cp1252.") from None
        return encoding

    @property
    def columns(self) -> dict[str, str]:
        """The heading for each role that has one."""
        given = self.image_column, self.label_column, self.split_column, self.group_column
        return {role: _heading(name) for role, name in zip(_Entry._fields[1:], given, strict=True) if name}

    def lacks(self, split: str) -> str:
        return f"{self.labels or self.root} has no {split} split."

    def read_index(self, training: bool) -> FileIndex:
        index = super().read_index(training)
        for role, name in self.columns.items():
            if role != "image" and index.columns.get(role) != name:
                raise UserError(
                    f"The pack {self.root} was not made with data.{role}_column={name}. data=folder reads it as it is."
                )
        return index

    def scan(self, root: Path, training: bool) -> FileIndex:
        if self.labels is None:
            raise UserError("data=table needs data.labels: a CSV file with a row for each image.")
        table, files = root / self.labels, list(images_under(root))
        by_file = _match(table, list(self._entries(table)), files, root)
        entries = list(by_file.values())
        if self.split_column and self.group_column:
            _require_groups_apart(table, entries)
        classes = _classes(table, entries)
        labels = {name: label for label, name in enumerate(classes)}
        group_key = cache(lambda name: key_of(name.encode()))

        parts = {}
        for split in {entry.split for entry in entries}:
            members = {place: entry for place, entry in by_file.items() if entry.split == split}
            source = FileSource(str(root), Names(files[place] for place in members), self.decoder())
            groups = [group_key(entry.group) for entry in members.values()] if self.group_column else []
            parts[split] = ImageSet.whole(source, [labels[entry.label] for entry in members.values()], groups)
        train, val, test = (parts.get(split) for split in ("train", "val", "test"))
        if test is None:  # as with folders, the only split besides the training images is the one that is reported
            val, test = None, val
        unlisted = len(files) - len(entries)
        notes = (f"not used: {counted(unlisted, 'image')} that the table does not list",) if unlisted else ()
        return FileIndex(classes, train, test, val, bare=not self.split_column, notes=notes, columns=self.columns)

    def _entries(self, table: Path) -> Iterator[_Entry]:
        columns = self.columns
        if len(set(columns.values())) < len(columns):
            raise UserError("Two of the data.*_column settings name the same column.")
        if table.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
            raise UserError(f"{table} is not a text file. Save it as CSV.")
        rows = read_rows(table, lambda cells: {*columns.values()} <= {*map(_heading, cells)}, self.encoding)
        _, top = next(rows, (0, []))
        headings = list(map(_heading, top))
        if not headings:
            raise self._missing_column(table)
        for name in (name for name in columns.values() if headings.count(name) > 1):
            raise UserError(f"{table} has two columns named {name}. Rename one.")
        places = {role: headings.index(name) for role, name in columns.items()}

        for line, cells in rows:
            if len(cells) > len(top):
                raise UserError(f"{table}, line {line}: it has more cells than there are headings. Is a comma astray?")
            if cells == top:  # as where two tables were joined
                continue
            cells += [""] * (len(top) - len(cells))
            values = {role: cells[place] for role, place in places.items()}
            for role, value in values.items():
                if not value:
                    raise UserError(f"{table}, line {line}: its {columns[role]} is empty. Fill it, or remove the row.")
                if not value.isascii():
                    values[role] = _checked_text(value, table, line)
            split = _split(values["split"]) if "split" in values else "train"
            if split is None:
                raise UserError(f"{table}, line {line}: the split '{values['split']}' is none of train, val and test.")
            yield _Entry(line, values["image"], values["label"], split, values.get("group", "").casefold())

    def _missing_column(self, table: Path) -> UserError:
        _, top = next(read_rows(table, lambda cells: len(cells) > 1, self.encoding), (0, []))
        found = list(map(_heading, top))
        role, name = next((role, name) for role, name in self.columns.items() if name not in found)
        listing = ", ".join(cell[:30] for cell in top[:12]) or "nothing that is split into columns"
        return UserError(f"{table} has no column named {name}. Set data.{role}_column. Its first row holds: {listing}.")


def _heading(text: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", text).casefold().strip("# "))


def _checked_text(value: str, table: Path, line: int) -> str:
    if "\ufffd" in value:
        raise UserError(
            f"{table}, line {line}: '{value}' is not UTF-8. Save the table as CSV UTF-8, "
            "or name its code page, as in data.encoding=cp1252."
        )
    return unicodedata.normalize("NFC", value).replace("\xa0", " ")


@cache
def _split(value: str) -> str | None:
    role, certain = role_by_name(value)
    role = "test" if role == "val or test" else role
    return role if certain and role != "unlabelled" else None


def _match(table: Path, entries: list[_Entry], files: list[str], root: Path) -> dict[int, _Entry]:
    """Each entry by its file's place. A row that is repeated counts once."""
    if not entries:
        raise UserError(f"{table} has no rows below its headings.")
    finder, by_file, missing = FileFinder(files), dict[int, _Entry](), []
    for entry in entries:
        found = finder.find(entry.image)
        if not found:
            missing.append(entry)
            continue
        if len(found) > 1:
            one, other = (files[place] for place in found[:2])
            raise UserError(f"{table}, line {entry.line}: {entry.image} may be {one} or {other}. Give its whole name.")
        first = by_file.setdefault(found[0], entry)
        for role in ("label", "split", "group") if first is not entry else ():
            if getattr(first, role) != getattr(entry, role):
                raise UserError(
                    f"{table} lists {files[found[0]]} under two {role}s: {getattr(first, role)} in line {first.line} "
                    f"and {getattr(entry, role)} in line {entry.line}."
                )
    if missing:
        more = f", nor for {counted(len(missing) - 1, 'further row')}" if len(missing) > 1 else ""
        raise UserError(f"{table}, line {missing[0].line}: {root} has no image for {missing[0].image}{more}.")
    return dict(sorted(by_file.items()))


def _require_groups_apart(table: Path, entries: list[_Entry]) -> None:
    firsts: dict[str, _Entry] = {}
    for entry in entries:
        first = firsts.setdefault(entry.group, entry)
        if first.split != entry.split:
            raise UserError(
                f"{table} has the group {entry.group} in {first.split} (line {first.line}) and in {entry.split} "
                f"(line {entry.line}). Move it to one side, or leave data.split_column out to get a split by groups."
            )


def _classes(table: Path, entries: list[_Entry]) -> list[str]:
    examples = {entry.label: entry for entry in entries}
    spellings: dict[str, _Entry] = {}
    for label, entry in examples.items():
        other = spellings.setdefault(label.casefold(), entry)
        if other is not entry and len(label) > 1:  # the letters a and A are classes of their own
            raise UserError(
                f"{table} has the labels {other.label} (line {other.line}) and {label} (line {entry.line}), "
                "which differ only in case. Spell one class one way, or give two classes distinct names."
            )
    trained = {entry.label for entry in entries if entry.split == "train"}
    for label in sorted(examples.keys() - trained) if trained else ():
        raise UserError(f"{table}, line {examples[label].line}: no training row has the label {label}.")
    return sorted(examples)
