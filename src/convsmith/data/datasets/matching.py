"""Finding the file that a table's cell names. A cell may lack folders or the extension, but not contradict them."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property


class FileFinder:
    def __init__(self, files: Sequence[str]) -> None:
        """`files` are relative paths, each with an extension."""
        self._files = list(map(_plain, files))

    def find(self, cell: str) -> list[int]:
        """The places of the files that fit best: none, one, or several if the cell does not tell them apart."""
        name = _plain(cell).removeprefix("./")
        lower = name.lower()
        found = self._by_path.get(lower) or self._by_path_end.get(lower) or self._inside(lower)
        if len(found) < 2:
            return found
        same_case = [place for place in found if _agrees(name, self._files[place])]
        return same_case or found

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = defaultdict(list)
        for place, file in enumerate(map(str.lower, self._files)):
            places[file].append(place)
            places[file.rpartition(".")[0]].append(place)
        return places

    @cached_property
    def _by_path_end(self) -> dict[str, list[int]]:
        """Each path without its first folder, its first two, and so on."""
        places: dict[str, list[int]] = defaultdict(list)
        for place, file in enumerate(map(str.lower, self._files)):
            while file := file.partition("/")[2]:
                places[file].append(place)
                places[file.rpartition(".")[0]].append(place)
        return places

    def _inside(self, name: str) -> list[int]:
        """For a name that begins above the root, as an absolute one does."""
        while name := name.partition("/")[2]:
            if name in self._by_path:
                return self._by_path[name]
        return []


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _agrees(name: str, file: str) -> bool:
    return any(path.endswith(name) or name.endswith(path) for path in (file, file.rpartition(".")[0]))
