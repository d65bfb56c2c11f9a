"""Data sets of image files, whose root may be a pack: ImageNet and users' class folders, as they are found on disk."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from convsmith.core.messages import NoTrainingImages, UserError
from convsmith.core.registry import register
from convsmith.core.schema import Name, as_list
from convsmith.data.class_names import match_names
from convsmith.data.datasets.annotations import read_annotations
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.class_folders import IMAGES, ClassFinder
from convsmith.data.datasets.labels import find_labels, has_labels, image_key
from convsmith.data.datasets.layout import KAGGLE_NESTING, Layout, find_layout, without_kaggle_nesting
from convsmith.data.image_set import FileIndex, ImageSet
from convsmith.data.index import FileSource, Names, contents
from convsmith.data.pack import MANIFEST, read_pack


class FilesConfig(DataConfig):
    test_fraction: Annotated[float, Field(gt=0, le=1)] | None

    def scan(self, root: Path, training: bool) -> FileIndex:
        """The images under a root that is not a pack."""
        raise NotImplementedError

    def lacks(self, split: str) -> str:
        """A sentence for an error."""
        raise NotImplementedError

    def read_index(self, training: bool) -> FileIndex:
        """The images as they lie under the root."""
        if self.root is None:
            raise UserError(f"data={self.name} needs data.root: the folder that holds the images.")
        root = Path(self.root)
        if not root.is_dir():
            raise UserError(f"There is no folder {root}. Set data.root to the images. data=digits needs none.")
        return read_pack(root, self.upright) if (root / MANIFEST).is_file() else self.scan(root, training)

    def read(self, training: bool) -> FileIndex:
        index = self.read_index(training)
        if training and index.train is None:
            raise NoTrainingImages(f"{self.lacks('train')} Training needs images of each class there.")
        if training and len(index.classes) < 2:
            raise UserError(f"{self.root} has only the class '{index.classes[0]}'. Training needs at least two.")
        return index if training or index.test is None else replace(index, train=None, val=None)

    def test_share(self, index: FileIndex, training: bool) -> float:
        if self.test_fraction is None and index.bare and not training:
            return 1
        if self.test_fraction is None:
            raise UserError(f"{self.lacks('val')} Add one, or hold images out with data.test_fraction=0.2.")
        if self.test_fraction == 1 and training:
            raise UserError("data.test_fraction=1 leaves nothing to train on.")
        return self.test_fraction


@register("data", "folders")
class FoldersConfig(FilesConfig):
    official_counts: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)] | None
    layout: Literal["auto", "classes", "leaves"] = "auto"
    train_folder: Name | None = None
    val_folder: Name | None = None
    test_folder: Name | None = None
    ignore: Annotated[list[Name], BeforeValidator(as_list)] = Field(default_factory=list)
    keep: Annotated[list[Name], BeforeValidator(as_list)] = Field(default_factory=list)

    @property
    def usual_sizes(self) -> list[int] | None:  # type: ignore[override]
        return self.official_counts and self.official_counts[1:]

    @property
    def is_benchmark(self) -> bool:
        return self.official_counts is not None

    def read(self, training: bool) -> FileIndex:
        index = super().read(training)
        if self.official_counts is None:
            return index
        found = {"classes": index.classes, "training images": index.train, "test images": index.test or ()}
        shortfalls = [
            f"{len(items):,} {name}, not the official {official:,}"
            for (name, items), official in zip(found.items(), self.official_counts, strict=True)
            if items is not None and len(items) != official
        ]
        return replace(index, official=not shortfalls, departures=(*index.departures, *shortfalls))

    def lacks(self, split: str) -> str:
        return f"There is no {split}/ in {self.root}."

    def scan(self, root: Path, training: bool) -> FileIndex:
        finder = self.class_finder()
        layout = self.find_layout(root, finder)
        skip = layout.not_classes
        index = FileIndex([], None, None, bare=layout.train == layout.base, notes=layout.notes)
        if layout.train:
            index = replace(index, classes=list(finder.classes(layout.train, skip)))
        if layout.train and (training or not layout.test):
            index = replace(index, train=finder.read(layout.train, index.classes, True, skip))
        if layout.test:
            index, test = _read_labelled(layout.test, root, index, finder)
            index = replace(index, test=test)
        if layout.val and layout.train and training:
            index, val = _read_labelled(layout.val, root, index, finder)
            index = replace(index, val=val)
        elif layout.val and layout.test:
            index = replace(index, notes=(*index.notes, f"{layout.test.name}/ is scored, and not {layout.val.name}/"))
        if training and (unused := set(self.ignore) - finder.used_patterns):
            raise UserError(f"There is no folder or image {min(unused)} in {root}. Check data.ignore.")
        return replace(index, notes=(*index.notes, *finder.notes()))

    def class_finder(self) -> ClassFinder:
        asked_for = contents(without_kaggle_nesting(Path(str(self.root))))[0] if self.layout == "classes" else []
        return ClassFinder(self.decoder(), self.ignore, [*self.keep, *asked_for], self.layout == "leaves", self.infers)

    def find_layout(self, root: Path, finder: ClassFinder) -> Layout:
        if self.layout == "classes":
            base = without_kaggle_nesting(root)
            return Layout(base, train=base)
        named = {"train": self.train_folder, "val": self.val_folder, "test": self.test_folder}

        def is_labelled(folder: Path, role: str, classes: list[str]) -> bool:
            listed = has_labels(folder, _places_of_labels(folder, root), role)
            return listed or (self.infers and read_annotations(folder, classes) is not None)

        return find_layout(root, {role: name for role, name in named.items() if name}, finder, is_labelled)


def _read_labelled(folder: Path, root: Path, index: FileIndex, finder: ClassFinder) -> tuple[FileIndex, ImageSet]:
    """The images of a validation or test folder, and the index with their classes if it had none."""
    subfolders, images = finder.subfolders(folder), folder
    if (
        len(subfolders) == 1
        and IMAGES.fullmatch(subfolders[0])
        and subfolders[0] not in index.classes
        and finder.infers
    ):
        images = folder / subfolders[0]
    elif subfolders:
        classes = index.classes or list(finder.classes(folder))
        return replace(index, classes=classes), finder.read(folder, classes, complete=False)
    files = [name for name in contents(images)[1] if not finder.is_ignored(name)]
    if not files:
        raise UserError(f"{images} holds no images.")
    labels = find_labels(folder, _places_of_labels(folder, root), index.classes or None)
    classes = index.classes or labels.classes
    places = {name: place for place, name in enumerate(classes)}
    matches = match_names(labels.classes, classes)
    found = []
    for file in files:
        name = labels.by_image.get(image_key(file))
        if name is None:
            advice = " If it holds the name, save it as UTF-8." if not file.isascii() else ""
            raise UserError(f"{labels.file} has no label for {images / file}.{advice}")
        if name not in matches:
            raise UserError(f"{images / file} belongs to {name}, which is not one of the training classes.")
        found.append(places[matches[name]])
    source = FileSource(str(images), Names(files), finder.decoder)
    return replace(index, classes=classes, named=labels.named), ImageSet.whole(source, found)


def _places_of_labels(folder: Path, root: Path) -> list[Path]:
    above_kaggles = [above.parent for above in folder.parents[:3] if above.name in KAGGLE_NESTING]
    return [folder.parent, *above_kaggles, root, folder]
