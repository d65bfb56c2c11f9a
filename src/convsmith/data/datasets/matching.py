"""Finding the file that a table's cell names. A cell may lack folders or the extension, but not contradict them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property


class FileFinder:
    def __init__(self, files: Sequence[str]) -> None:
        """`files` are relative paths, each with an extension."""
        self._files = list(map(_plain, files))
        self._by_path = _Places(enumerate(map(str.lower, self._files)))

    def find(self, cell: str) -> list[int]:
        """The places of the files that fit best: none, one, or several if the cell does not tell them apart."""
        name = _plain(cell).removeprefix("./")
        lower = name.lower()
        found = self._by_path[lower] or self._by_path_end[lower] or self._inside(lower)
        if len(found) < 2:
            return found
        same_case = [place for place in found if _agrees(name, self._files[place])]
        return same_case or found

    @cached_property
    def _by_path_end(self) -> "_Places":
        """Each path without its first folder, its first two, and so on."""

        def ends() -> Iterator[tuple[int, str]]:
            for place, file in enumerate(map(str.lower, self._files)):
                while file := file.partition("/")[2]:
                    yield place, file

        return _Places(ends())

    def _inside(self, name: str) -> list[int]:
        """For a name that begins above the root, as an absolute one does."""
        while name := name.partition("/")[2]:
            if found := self._by_path[name]:
                return found
        return []


class _Places:
    """Places by name, with and without its extension. Only shared names get a list: millions of lists are slow."""

    def __init__(self, named: Iterable[tuple[int, str]]) -> None:
        self._first: dict[str, int] = {}
        self._others: dict[str, list[int]] = defaultdict(list)
        for place, file in named:
            for name in (file, file.rpartition(".")[0]):
                if self._first.setdefault(name, place) != place:
                    self._others[name].append(place)

    def __getitem__(self, name: str) -> list[int]:
        return [self._first[name], *self._others.get(name, ())] if name in self._first else []


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _agrees(name: str, file: str) -> bool:
    return any(path.endswith(name) or name.endswith(path) for path in (file, file.rpartition(".")[0]))
