"""Which folders of a split are its classes, and which files in them are their images."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from convsmith.core.messages import UserError
from convsmith.data.class_names import match_names
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import ImageSet
from convsmith.data.index import FileSource, Names, contents, images_under

IMAGES = re.compile(r"(?i)(jpeg|all)?[ _-]?(images?|imgs?)")  # a folder's name that says nothing of a class
_MASKS = re.compile(
    r"(?i)(\w+[ _-])?masks|mask|annotations?|labels|seg|segs|segmentations?|trimaps|gt|ground[ _-]?truths?"
)
_MASK_FILE = re.compile(r"(?i)(?P<image>.+?)[ _.-](mask|seg|segmentation|gt)([ _-]?\d+)?")
_UNLABELLED = re.compile(
    r"(?i)_*(unlabell?ed|unsup|unsupervised|unsorted|unannotated|(no|not|to)[ _-]?(label(s|l?ed)?|sort))"
    r"([ _-]?(images?|imgs?|data|set|photos))?"
)


@dataclass
class ClassFinder:
    """Reads class folders, and collects in `left_out` what it takes for masks or for unlabelled images."""

    decoder: Decoder
    ignore: Sequence[str] = ()  # patterns for the names of folders and files, at any depth
    keep: Sequence[str] = ()  # patterns for names that are taken as they come
    leaves: bool = False  # whether the classes are the folders that hold images themselves, at any depth
    ignores_inside_classes: bool = True
    left_out: list[str] = field(default_factory=list)
    used_patterns: set[str] = field(default_factory=set)

    def is_ignored(self, name: str) -> bool:
        matching = [pattern for pattern in self.ignore if name == pattern or fnmatchcase(name, pattern)]
        self.used_patterns.update(matching)
        return bool(matching)

    def _is_kept(self, name: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in self.keep)

    def subfolders(self, folder: Path) -> list[str]:
        """Those that are neither ignored, nor masks beside images."""
        return self._contents(folder, in_a_class=False)[0]

    def _contents(self, folder: Path, in_a_class: bool) -> tuple[list[str], list[str]]:
        folders, files = contents(folder)
        if self.ignore and (self.ignores_inside_classes or not in_a_class):
            folders, files = ([name for name in names if not self.is_ignored(name)] for names in (folders, files))
        masks = [name for name in folders if _MASKS.fullmatch(name) and not self._is_kept(name)]
        others = [name for name in folders if name not in masks]
        # mask/ beside no_mask/ is a class, or a part of one.
        are_faces = any("mask" in name.lower() for name in others)
        if any(map(IMAGES.fullmatch, others)) or (in_a_class and (files or others) and not are_faces):
            self.left_out += [f"{folder.name}/{name}/" for name in masks]
            folders = others
        return folders, self._without_mask_files(folder, files) if in_a_class else files

    def _without_mask_files(self, folder: Path, files: list[str]) -> list[str]:
        """Without each scan_mask.png that lies beside its scan.png."""
        stems = {name: name.rpartition(".")[0] for name in files}
        suspects = {name: found["image"] for name, stem in stems.items() if (found := _MASK_FILE.fullmatch(stem))}
        present = set(stems.values()) if suspects else set()
        masks = {name for name, image in suspects.items() if image in present and not self._is_kept(name)}
        self.left_out += [f"{folder.name}/{name}" for name in sorted(masks)]
        return [name for name in files if name not in masks]

    def _walk(self, folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
        """`folder` and each below it: its path as `prefix` begins it, and its images. Links may form circles."""
        real = folder.resolve()
        if real not in above:
            folders, files = self._contents(folder, in_a_class=True)
            yield prefix, files
            for name in folders:
                yield from self._walk(folder / name, f"{prefix}/{name}", (*above, real))

    def classes(self, split: Path, skip: Sequence[str] = ()) -> dict[str, str]:
        """Each class's name and its folder's. They differ where macOS stored an accent as a character of its own."""
        folders, loose = self._contents(split, in_a_class=False)
        folders = [name for name in folders if name not in skip]
        if not folders:
            raise UserError(f"{split} holds no class folders. Put each class's images in a folder of its own.")
        if loose:
            raise UserError(f"{split / loose[0]} lies outside the class folders. Move it into one, or out of {split}.")
        unlabelled = [name for name in folders if _UNLABELLED.fullmatch(name) and not self._is_kept(name)]
        self.left_out += [f"{split.name}/{name}/" for name in unlabelled]
        folders = [name for name in folders if name not in unlabelled]
        if self.leaves:
            below = (self._walk(split / name, name, (split.resolve(),)) for name in folders)
            folders = [path for walk in below for path, files in walk if files]
        else:
            self._require_classes(split, [name for name in folders if not self._is_kept(name)])
        names = dict(sorted((unicodedata.normalize("NFC", name), name) for name in folders))
        if len(names) < len(folders):
            twin = next(name for name in folders if name not in names.values())
            raise UserError(f"Two folders in {split} are named {twin}, with differently stored accents. Merge them.")
        return names

    def _require_classes(self, split: Path, folders: list[str]) -> None:
        for name in folders if len(folders) > 1 else ():
            if IMAGES.fullmatch(name) and next(images_under(split / name), None):
                raise UserError(
                    f"{split / name}/ may be a class, or images without labels. "
                    f"Leave it out with data.ignore=[{name}], or take it as a class with data.keep=[{name}]."
                )
        inside = {name: contents(split / name) for name in folders if len(name) == 1 and name.isalpha()}
        nested = [f"{initial}/{name}" for initial, (names, _) in inside.items() for name in names]
        only_folders = not any(files for _, files in inside.values())
        if nested and only_folders and all(path[0].lower() == path[2].lower() for path in nested):
            raise UserError(
                f"In {split}, the classes may be filed under their initials, as in {', '.join(nested[:2])}. "
                "data.layout=leaves takes the inner folders as classes, and data.keep=[*] the letters."
            )

    def read(self, split: Path, classes: Sequence[str], complete: bool, skip: Sequence[str] = ()) -> ImageSet:
        """The images in the class folders, labelled by their place in `classes`. `complete` forbids empty ones."""
        places = {name: place for place, name in enumerate(classes)}
        folders = self.classes(split, skip)
        matches = match_names(folders, classes)
        labels: list[int] = []

        def names() -> Iterator[str]:
            for name, stored in folders.items():
                walk = self._walk(split / stored, stored, (split.resolve(),))
                found = [
                    f"{path}/{file}" for path, files in walk if path == stored or not self.leaves for file in files
                ]
                if found and name not in matches:
                    raise UserError(f"{split / stored} is not one of the training classes. Rename or remove it.")
                if not found and complete:
                    raise UserError(f"The class folder {split / stored} holds no images. Fill or remove it.")
                if found:
                    labels.extend([places[matches[name]]] * len(found))
                    yield from found

        source = FileSource(str(split), Names(names()), self.decoder)
        if not labels:
            raise UserError(f"{split} holds no images.")
        return ImageSet.whole(source, np.array(labels))

    def notes(self) -> tuple[str, ...]:
        names = list(dict.fromkeys(self.left_out))
        more = f" and {len(names) - 2:,} more" if len(names) > 2 else ""
        text = f"not used, being masks or unlabelled: {', '.join(names[:2])}{more} (data.keep=[*] takes them)"
        return (text,) if names else ()
