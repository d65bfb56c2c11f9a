"""Listing the images in a tree of folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from convsmith.core.messages import UserError
from convsmith.data.decoding import Decoder
from convsmith.data.identity import StoredImages
from convsmith.data.image_set import ImageSet, Source

# HEIC and JPEG XL cannot be decoded. They are listed so that they are reported and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".jxl"),
)
_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Names:
    """Many file names in two objects. A list's reference counts would be copied into every forked worker."""

    def __init__(self, names: Iterable[str]) -> None:
        self._text = bytearray()
        for name in names:
            self._text += os.fsencode(name) + b"\0"
        self._ends = np.flatnonzero(np.frombuffer(self._text, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, row: int) -> str:
        start = self._ends[row - 1] + 1 if row else 0
        return os.fsdecode(bytes(self._text[start : self._ends[row]]))


@dataclass(frozen=True)
class FileSource(StoredImages, Source):
    folder: str
    names: Names
    decoder: Decoder

    def name(self, row: int) -> str:
        return self.names[row]

    def open(self, row: int) -> Image.Image:
        path = self.locate(row)[0]
        return self.decoder.decode(path, path)

    def preview(self, row: int) -> Image.Image:
        path = self.locate(row)[0]
        return self.decoder.decode(path, path, preview=True)

    def locate(self, row: int) -> tuple[str, int, None]:
        return f"{self.folder}/{self.names[row]}", 0, None


def contents(folder: Path) -> tuple[list[str], list[str]]:
    """The folders and the image files directly in `folder`, sorted, without hidden files and system litter."""
    folders, images = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _LITTER:
                    continue
                if entry.is_dir():
                    folders.append(entry.name)
                elif entry.name.lower().endswith(SUFFIXES):
                    images.append(entry.name)
                elif entry.is_symlink() and not os.path.exists(entry):  # a class or split on a disk that is gone
                    raise UserError(f"{entry.path} links to {os.readlink(entry)}, which is missing. Mend or remove it.")
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(folders), sorted(images)


def images_under(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every image below `folder`, as `prefix` plus its relative path. Links are followed, except in circles."""
    real = folder.resolve()
    if real not in above:
        folders, images = contents(folder)
        yield from (prefix + name for name in images)
        for name in folders:
            yield from images_under(folder / name, f"{prefix}{name}/", (*above, real))


def require_existing(paths: Sequence[str]) -> None:
    if missing := [path for path in paths if not Path(path).exists()]:
        raise UserError(f"There is no file or folder {missing[0]}.")


def unlabelled_images(paths: Sequence[str], decoder: Decoder) -> ImageSet:
    """Each of these images, and all below these folders. They are named from the folder that holds them all."""
    require_existing(paths)
    places = [Path(path) for path in paths]
    top = Path(os.path.commonpath([place if place.is_dir() else place.parent for place in places]))
    names: list[str] = []
    for place in places:
        name = place.relative_to(top).as_posix()
        found = list(images_under(place, "" if place == top else f"{name}/")) if place.is_dir() else [name]
        if not found:
            raise UserError(f"{place} holds no images.")
        names += found
    source = FileSource(str(top), Names(dict.fromkeys(names)), decoder)
    return ImageSet.whole(source, [0] * len(source.names))
