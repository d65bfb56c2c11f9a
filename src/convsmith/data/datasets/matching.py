"""Finding the file that a table's cell names. A cell may lack folders or the extension, but not contradict them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from convsmith.data.class_names import plain_number
from convsmith.data.datasets.layout import role_by_name
from convsmith.data.index import contents

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://|file:/")
_ABSOLUTE = re.compile(r"/|[a-zA-Z]:/")


class FileFinder:
    def __init__(self, root: Path, files: Sequence[str], table_folder: Path) -> None:
        """`files` are the images under `root`, as paths from there. A cell may name one outside it by its path."""
        self._root = Path(os.path.abspath(root))
        self._beside = os.path.relpath(table_folder, root)  # the table's folder, from the root
        self._files = _Places((file, file) for file in files)
        self._names = files
        self._listing = cache(self._images_in)
        self._leads_to_the_root = cache(self._may_lead_to_the_root)

    def find_all(self, cells: Sequence[str]) -> list[list[str]]:
        """`find` for a whole column. If some files lie beside the table, one that is missing there is missing."""
        found = list(map(self.find, cells))
        beside = f"{self._beside}/"
        if self._beside.partition("/")[0] in (".", "..") or not any(
            files and self._at(beside + _plain(cell)) for cell, files in zip(cells, found, strict=True)
        ):
            return found
        return [
            files if "/" in _plain(cell) else [file for file in files if file.startswith(beside)]
            for cell, files in zip(cells, found, strict=True)
        ]

    def find(self, cell: str) -> list[str]:
        """The files that fit best, from the root: none, one, or several if the cell does not tell them apart."""
        is_url = bool(_URL.match(cell))
        name = _plain(unquote(re.sub(r"^[^/]*(//[^/]*)?|[?#].*", "", cell)) if is_url else cell).removeprefix("./")
        from_elsewhere = bool(is_url or _ABSOLUTE.match(name))
        found = self._at_its_path(name) or self._by_path_end[name] or self._by_number[name]
        found = found or self._below_the_root(name, from_elsewhere)
        same_case = [file for file in found if _agrees(name, _plain(file))] if len(found) > 1 else []
        return same_case or found

    def _at_its_path(self, name: str) -> list[str]:
        """The files that `name` leads to: from the table's folder, or else from the root."""
        if name.startswith("/"):
            return self._at(os.path.relpath(name, self._root))
        return (self._at(f"{self._beside}/{name}") if self._beside != "." else []) or self._at(name)

    def _at(self, path: str) -> list[str]:
        path = os.path.normpath(path) if ".." in path or "/./" in path or "//" in path else path
        if not path.startswith("../"):
            return self._files[path]
        inside = os.path.relpath(self._root / path, self._root)  # it may lead out of the root and back in
        folder, _, name = inside.rpartition("/")
        return self._listing(folder)[name] if inside.startswith("../") else self._files[inside]

    def _images_in(self, folder: str) -> "_Places":
        names = contents(self._root / folder)[1] if os.path.isdir(self._root / folder) else []
        return _Places((name, f"{folder}/{name}") for name in names)

    @cached_property
    def _by_path_end(self) -> "_Places":
        """Each path without its first folder, its first two, and so on."""

        def ends() -> Iterator[tuple[str, str]]:
            for file in self._names:
                end = file
                while end := end.partition("/")[2]:
                    yield end, file

        return _Places(ends())

    @cached_property
    def _by_number(self) -> "_Places":
        """A spreadsheet saves the name 007 as 7."""
        parts = ((*file.rpartition("/")[2].rpartition("."), file) for file in self._names)
        return _Places((f"{plain_number(stem)}.{suffix}", file) for stem, _, suffix, file in parts if stem.isdecimal())

    def _below_the_root(self, name: str, from_elsewhere: bool) -> list[str]:
        """For a name that begins above the root."""
        for slash in re.finditer("/", name):
            if found := self._files[name[slash.end() :]]:
                return found if self._leads_to_the_root(name[: slash.start()], from_elsewhere) else []
        return []

    def _may_lead_to_the_root(self, folders: str, from_elsewhere: bool) -> bool:
        """Whether these are the root and those above it.

        A URL or another machine's path may call them otherwise, but not by the name of another folder or split here.
        """
        for name, folder in zip(folders.split("/")[::-1], [self._root, *self._root.parents], strict=False):
            if name and name.lower() != _plain(folder.name).lower():
                lies_here = any(os.path.isdir(parent / name) for parent in {self._root, folder.parent})
                roles = {role_by_name(one)[0] for one in (name, folder.name)}
                return from_elsewhere and not lies_here and (None in roles or len(roles) == 1)
        return True


class _Places:
    """Files by a name in any case, with and without its extension. Only shared names get a list: many are slow."""

    def __init__(self, named: Iterable[tuple[str, str]]) -> None:
        self._first: dict[str, str] = {}
        self._others: dict[str, list[str]] = defaultdict(list)
        for name, file in named:
            name = _plain(name).lower()
            for form in (name, name.rpartition(".")[0]):
                if self._first.setdefault(form, file) != file:
                    self._others[form].append(file)

    def __getitem__(self, name: str) -> list[str]:
        name = name.lower()
        return [self._first[name], *self._others.get(name, ())] if name in self._first else []


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _agrees(name: str, file: str) -> bool:
    return any(path.endswith(name) or name.endswith(path) for path in (file, file.rpartition(".")[0]))
