"""Image files whose labels, and perhaps splits and groups, stand in a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationInfo, field_validator

from convsmith.core.messages import UserError, counted
from convsmith.core.registry import register
from convsmith.core.schema import Incidental, Name, as_list
from convsmith.data.class_names import match_names
from convsmith.data.datasets import columns
from convsmith.data.datasets.columns import Sheet, heading_of
from convsmith.data.datasets.folders import FilesConfig
from convsmith.data.datasets.matching import FileFinder
from convsmith.data.datasets.sheets import read_rows
from convsmith.data.groups import Groups, kind_of
from convsmith.data.image_set import FileIndex, ImageSet
from convsmith.data.index import FileSource, Names, images_under

AUTO = "auto"
_OTHER_IMAGE_HEADINGS = (  # for a table that has no column named image
    *("file_name", "filename", "file", "image_path", "file_path", "filepath", "path", "image_name", "image_id"),
    *("img", "fname", "image_url", "url"),
)


@dataclass(frozen=True)
class _Rows:
    """What a table says of each of its rows."""

    sheet: Sheet
    images: list[str]
    labels: list[str]
    splits: list[str]
    groups: Groups
    mentioned: Groups
    skipped: np.ndarray  # whether it has no label
    columns: dict[str, list[str]]  # the headings that are used, by role
    notes: tuple[str, ...]


@register("data", "table")
class TableConfig(FilesConfig):
    labels: Incidental[Name | None]
    image_column: Name
    label_column: Name | list[Name]
    split_column: Name | None
    group_column: Name | list[Name] | None
    combined_labels: Incidental[bool] = False
    encoding: Incidental[Name | None]

    numbers_are_outputs = True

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
    def columns(self) -> dict[str, list[str]]:
        """The headings that the settings name, by role."""
        given = {role: getattr(self, f"{role}_column") for role in ("image", "label", "split", "group")}
        return {role: list(map(heading_of, as_list(names))) for role, names in given.items() if names and names != AUTO}

    @property
    def location(self) -> object:
        return self.root, self.labels

    def lacks(self, split: str) -> str:
        return f"{self.labels or self.root} has no {split} split."

    def read_index(self, training: bool) -> FileIndex:
        index = super().read_index(training)
        for role, names in self.columns.items():
            if role != "image" and index.columns.get(role) != (name := ",".join(names)):
                raise UserError(
                    f"The pack {self.root} was not made with data.{role}_column={name}. data=folder reads it as it is."
                )
        if index.pack and self.group_column is None and self.infers:
            parts: dict[str, Any] = {name: replace(images, groups={}) for name, images in index.parts.items()}
            return replace(index, **parts, notes=tuple(note for note in index.notes if not note.startswith("grouped")))
        return index

    def scan(self, root: Path, training: bool) -> FileIndex:
        if self.labels is None:
            raise UserError("data=table needs data.labels: a CSV file with a row for each image.")
        files = list(images_under(root))
        finder = self.file_finder(root, files)
        rows = self._read_rows(root / self.labels, finder)
        row_of_file = _match(rows, finder, root, one_group_each=self.group_column != AUTO)
        row_of_file = {file: row for file, row in row_of_file.items() if not rows.skipped[row]}
        in_order = [file for file in files if file in row_of_file]
        unlisted = len(files) - len(in_order)
        in_order += sorted(file for file in row_of_file if file.startswith("../"))
        classes, label_of = _classes(rows)
        parts = {}
        for split in {rows.splits[row] for row in row_of_file.values()}:
            names = [file for file in in_order if rows.splits[row_of_file[file]] == split]
            members = [row_of_file[file] for file in names]
            source = FileSource(str(root), Names(names), self.decoder())
            groups, mentioned = (
                {kind: keys[members] for kind, keys in each.items()} for each in (rows.groups, rows.mentioned)
            )
            images = ImageSet.whole(source, [label_of[rows.labels[row]] for row in members], groups)
            parts[split] = replace(images, mentioned=mentioned)
        train, val, test = (parts.get(split) for split in ("train", "val", "test"))
        if test is None:  # as with folders, the only split besides the training images is the one that is reported
            val, test = None, val
        notes = (f"not used: {counted(unlisted, 'image')} that the table does not label",) if unlisted else ()
        named = {role: ",".join(names) for role, names in (rows.columns | self.columns).items() if names}
        return FileIndex(classes, train, test, val, bare=test is None, notes=(*rows.notes, *notes), columns=named)

    def file_finder(self, root: Path, files: list[str]) -> FileFinder:
        return FileFinder(root, files, (root / str(self.labels)).parent)

    def _read_rows(self, table: Path, finder: FileFinder) -> _Rows:
        sheet, named = self._read_sheet(table, finder)
        taken = [name for names in named.values() for name in names]
        if len(named["label"]) > 1:
            labels = columns.labels_from_columns(sheet, named["label"])
        else:
            labels = sheet.text(named["label"][0])
            if not self.combined_labels:
                columns.require_single_labels(sheet, labels)
        by_split, by_group, notes = named.get("split", []), named.get("group", []), []
        if named["label"] != self.columns["label"]:
            notes.append(
                f"its classes are the columns {', '.join(named['label'][:4])}{', …' * (len(named['label']) > 4)}"
            )
        if self.split_column == AUTO:
            by_split = columns.find_split_columns(sheet, taken)
        mentioned: Groups = {}
        if self.group_column == AUTO:
            by_group, others = columns.find_group_columns(sheet, [*taken, *by_split], labels)
            mentioned = {kind_of(name): columns.group_keys(sheet, name, inferred=True) for name in others}
        groups: Groups = {}
        for name in by_group:
            kind = name if kind_of(name) in groups else kind_of(name)
            groups[kind] = columns.group_keys(sheet, name, inferred=self.group_column == AUTO)
        splits = columns.splits_from_columns(sheet, by_split) if by_split else ["train"] * len(labels)
        # Where a split and groups disagree, the one that was typed wins. If neither was, the table's split does.
        if "group" in named and (conflict := _group_on_two_sides(sheet, by_group, groups, splits)):
            if "split" in named:
                raise UserError(f"{conflict}. Move it to one side, or set data.split_column=null to split by groups.")
            splits = ["train"] * len(labels)
            notes.append(f"its column {by_split[0]} is not used, since it divides groups")
        elif by_split and "split" not in named:
            notes.append(f"split by the column {', '.join(by_split)} (data.split_column=null turns that off)")
        if by_group and "group" not in named:
            notes.append(f"grouped by {' and '.join(by_group)} (data.group_column=null turns that off)")
        skipped = columns.unlabelled_rows(labels) & self.infers
        used = {"split": by_split, "group": by_group}
        return _Rows(
            sheet, sheet.text(named["image"][0]), labels, splits, groups, mentioned, skipped, used, tuple(notes)
        )

    def _read_sheet(self, table: Path, finder: FileFinder) -> tuple[Sheet, dict[str, list[str]]]:
        """The table, and for each role that the settings name, the headings that it has in this table."""
        named = self.columns
        wanted = [name for names in named.values() for name in names]
        if len(set(wanted)) < len(wanted):
            raise UserError("Two of the data.*_column settings name the same column.")
        if table.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
            raise UserError(f"{table} is not a text file. Save it as CSV.")
        for_images = [*named["image"], *(_OTHER_IMAGE_HEADINGS if named["image"] == ["image"] else ())]

        def has_image_column(cells: list[str]) -> bool:
            return len(cells) > 1 and not set(for_images).isdisjoint(map(heading_of, cells))

        rows = list(read_rows(table, lambda cells: {*wanted} <= {*map(heading_of, cells)}, self.encoding))
        rows = rows or list(read_rows(table, has_image_column, self.encoding))
        if not rows:
            _, top = next(read_rows(table, lambda cells: len(cells) > 1, self.encoding, "\t;,| "), (0, []))
            if image := next((cell for cell in top if finder.find(cell)), None):
                raise UserError(
                    f"{table} has no headings: its first row is already that of {image}. "
                    "Add a row above it that names the columns, such as image,label."
                )
            raise _missing_column(table, "image", named["image"][0], top)
        sheet = _as_sheet(table, rows)
        named["image"] = [next(name for name in for_images if name in sheet.headings)]
        if named["label"] == ["label"] and "label" not in sheet.headings:
            named["label"] = columns.find_class_columns(sheet, [*wanted, *named["image"]]) or ["label"]
        for role, names in named.items():
            if missing := [name for name in names if name not in sheet.headings]:
                raise _missing_column(table, role, missing[0], sheet.titles)
        return sheet, named


def _missing_column(table: Path, role: str, name: str, top: Sequence[str]) -> UserError:
    listing = ", ".join(cell[:30] for cell in top[:12]) or "nothing that is split into columns"
    return UserError(f"{table} has no column named {name}. Set data.{role}_column. Its first row holds: {listing}.")


def _as_sheet(table: Path, rows: list[tuple[int, list[str]]]) -> Sheet:
    (_, top), *below = rows
    below = [(line, cells) for line, cells in below if cells != top]  # as where two tables were joined
    if not below:
        raise UserError(f"{table} has no rows below its headings.")
    for line, cells in below:
        if len(cells) > len(top):
            raise UserError(f"{table}, line {line}: it has more cells than there are headings. Is a comma astray?")
        cells += [""] * (len(top) - len(cells))
    return Sheet(table, top, [line for line, _ in below], list(zip(*(cells for _, cells in below), strict=True)))


def _match(rows: _Rows, finder: FileFinder, root: Path, one_group_each: bool) -> dict[str, int]:
    """Each file's row. A row that is repeated counts once."""
    sheet, row_of_file, missing = rows.sheet, dict[str, int](), []
    for row, found in enumerate(finder.find_all(rows.images)):
        if not found:
            missing.append(row)
            continue
        if len(found) > 1:
            raise sheet.error(row, f"{rows.images[row]} may be {found[0]} or {found[1]}. Give its whole name.")
        first = row_of_file.setdefault(found[0], row)
        if first == row:
            continue
        for role, values in {"label": rows.labels, "split": rows.splits}.items():
            if values[first] != values[row]:
                raise UserError(
                    f"{sheet.path} lists {found[0]} under two {role}s: {values[first]} in line {sheet.lines[first]} "
                    f"and {values[row]} in line {sheet.lines[row]}."
                )
        for kind, keys in rows.groups.items():
            if one_group_each and keys[first] != keys[row]:
                raise sheet.error(row, f"{found[0]} has another {kind} in line {sheet.lines[first]}. An image has one.")
    if missing:
        more = f", nor for {counted(len(missing) - 1, 'further row')}" if len(missing) > 1 else ""
        advice = " Set data.root to the folder where its path begins." if "/" in rows.images[missing[0]] else ""
        raise sheet.error(missing[0], f"{root} has no image for {rows.images[missing[0]]}{more}.{advice}")
    return row_of_file


def _group_on_two_sides(sheet: Sheet, headings: list[str], groups: Groups, splits: list[str]) -> str | None:
    for heading, keys in zip(headings, groups.values(), strict=True):
        firsts: dict[int, int] = {}
        for row, key in enumerate(keys.tolist()):
            if splits[first := firsts.setdefault(key, row)] != splits[row]:
                return (
                    f"{sheet.path} has the group {sheet[heading][first]} in {splits[first]} "
                    f"(line {sheet.lines[first]}) and in {splits[row]} (line {sheet.lines[row]})"
                )
    return None


def _classes(rows: _Rows) -> tuple[list[str], dict[str, int]]:
    """The classes, and the place among them of each label as it is written."""
    examples = {label: row for row, label in enumerate(rows.labels) if not rows.skipped[row]}
    spellings: dict[str, str] = {}
    for label, row in examples.items():
        other = spellings.setdefault(label.casefold(), label)
        if other != label and len(label) > 1:  # the letters a and A are classes of their own
            lines = [rows.sheet.lines[examples[other]], rows.sheet.lines[row]]
            raise UserError(
                f"{rows.sheet.path} has the labels {other} (line {lines[0]}) and {label} (line {lines[1]}), "
                "which differ only in case. Spell one class one way, or give two classes distinct names."
            )
    by_split: dict[str, set[str]] = {}
    for label, split in set(zip(rows.labels, rows.splits, strict=True)):
        if label in examples:
            by_split.setdefault(split, set()).add(label)
    classes = sorted(by_split.get("train", examples))
    matches = {label: name for labels in by_split.values() for label, name in match_names(labels, classes).items()}
    if unknown := examples.keys() - matches.keys():
        raise rows.sheet.error(examples[min(unknown)], f"no training row has the label {min(unknown)}.")
    places = {name: place for place, name in enumerate(classes)}
    return classes, {label: places[name] for label, name in matches.items()}
