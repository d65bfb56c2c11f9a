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
    r"(?i)(.+[ _-])?masks|mask|.+[ _-]gt|annotations?|labels|segs?|segmentations?|trimaps|ground[ _-]?truths?"
)
_MASK_FILE = re.compile(
    r"(?i)(mask|seg|gt)[ _.-](?P<after>.+)|(?P<before>.+?)[ _.-](mask|seg|segmentation|gt)([ _-]?\d+)?"
)
_IMAGE_FILE = re.compile(r"(?i)^(image|img)[ _.-]|[ _.-](image|img)$")  # as in 7_img.png beside 7_mask.png
_INITIALS = re.compile(r"[^\W\d_](-[^\W\d_])?")
UNLABELLED = re.compile(
    r"(?i)_*(unlabell?ed.*|.*[ _-]unlabell?ed|(unsup|unsupervised|unsorted|unannotated|unclassified|uncategori[sz]ed"
    r"|(no|not|to|to[ _-]be)[ _-]?(label(s|l?ed)?|sort(ed)?))([ _-]?(images?|imgs?|data|set|photos))?)"
)


@dataclass
class ClassFinder:
    """Reads class folders, and collects in `left_out` what it takes for masks or for unlabelled images."""

    decoder: Decoder
    ignore: Sequence[str] = ()  # patterns for the names of folders and files, at any depth
    keep: Sequence[str] = ()  # patterns for names that are taken as they come
    leaves: bool = False  # whether the classes are the folders that hold images themselves, at any depth
    infers: bool = True  # false takes every folder as it comes, and `ignore` for those of the root alone
    left_out: list[str] = field(default_factory=list)
    used_patterns: set[str] = field(default_factory=set)

    def is_ignored(self, name: str) -> bool:
        matching = [pattern for pattern in self.ignore if name == pattern or fnmatchcase(name, pattern)]
        self.used_patterns.update(matching)
        return bool(matching)

    def _is_kept(self, name: str) -> bool:
        return not self.infers or any(name == pattern or fnmatchcase(name, pattern) for pattern in self.keep)

    def subfolders(self, folder: Path) -> list[str]:
        """Those that are neither ignored, nor masks beside images."""
        return self._contents(folder, in_a_class=False)[0]

    def _contents(self, folder: Path, in_a_class: bool) -> tuple[list[str], list[str]]:
        folders, files = contents(folder)
        if self.ignore and (self.infers or not in_a_class):
            folders, files = ([name for name in names if not self.is_ignored(name)] for names in (folders, files))
        beside_images = any(map(IMAGES.fullmatch, folders))
        suspects = (name for name in folders if _MASKS.fullmatch(name) or (beside_images and name.lower() == "gt"))
        masks = [name for name in suspects if not self._is_kept(name)]
        others = [name for name in folders if name not in masks]
        # mask/ beside no_mask/ is a class, or a part of one.
        are_faces = any("mask" in name.lower() for name in others)
        if not (beside_images or (in_a_class and (files or others) and not are_faces)):
            masks = [name for name in masks if re.sub(r"[ _-][^ _-]+$", "", name) in others]  # ill_masks/ beside ill/
        self.left_out += [f"{folder.name}/{name}/" for name in masks]
        folders = [name for name in folders if name not in masks]
        return folders, self._without_mask_files(folder, files) if in_a_class else files

    def _without_mask_files(self, folder: Path, files: list[str]) -> list[str]:
        """Without each scan_mask.png that lies beside its scan.png."""
        stems = {name: name.rpartition(".")[0] for name in files}
        suspects = {
            name: found["before"] or found["after"]
            for name, stem in stems.items()
            if (found := _MASK_FILE.fullmatch(stem))
        }
        present = {form for stem in stems.values() for form in (stem, _IMAGE_FILE.sub("", stem))} if suspects else set()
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
        unlabelled = [name for name in folders if UNLABELLED.fullmatch(name) and not self._is_kept(name)]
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
        has_faces = sum("mask" in name.lower() for name in folders) > 1
        for name in folders:
            may_be_unlabelled = IMAGES.fullmatch(name) and len(folders) > 1 and next(images_under(split / name), None)
            may_be_masks = _MASKS.fullmatch(name) and not has_faces and _names_others(split, name, folders)
            if may_be_unlabelled or may_be_masks:
                raise UserError(
                    f"{split / name}/ may be a class, or {'masks' if may_be_masks else 'images without labels'}. "
                    f"Leave it out with data.ignore=[{name}], or take it as a class with data.keep=[{name}]."
                )
        inside = {name: contents(split / name) for name in folders if _INITIALS.fullmatch(name)}
        pairs = [(initials, name) for initials, (names, _) in inside.items() for name in names]
        nested = [
            f"{initials}/{name}"
            for initials, name in pairs
            if initials[0].lower() <= name[0].lower() <= initials[-1].lower()
        ]
        if 2 * len(nested) > len(pairs) and not any(files for _, files in inside.values()):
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


def _names_others(split: Path, name: str, folders: list[str]) -> bool:
    """Whether most files in the folder `name` are called like those of the other folders, as masks are."""

    def stems(folder: str) -> set[str]:
        return {Path(path).stem.lower().replace("_mask", "") for path in images_under(split / folder)}

    mine, others = stems(name), set().union(*(stems(other) for other in folders if other != name))
    return 2 * len(mine & others) > len(mine)
