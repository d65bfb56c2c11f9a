"""ImageNet and users' own class folders, as they are found on disk."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from convsmith.core.errors import NoTrainingImages, UserError
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.labels import find_labels, image_key
from convsmith.data.image_set import ImageSet, Splits
from convsmith.data.index import FileSource, Names, class_folders, contents, index_classes
from convsmith.data.pack.reader import is_pack, read_pack
from convsmith.data.tree import Tree

_KAGGLE_NESTING = ("ILSVRC", "Data", "CLS-LOC")
_TRAIN_NAMES = ("train", "training")
_VAL_NAMES = ("val", "valid", "validation", "ilsvrc2012_img_val")


class FoldersConfig(DataConfig):
    kind: Literal["folders"]
    test_fraction: Annotated[float, Field(gt=0, le=1)] | None
    official_counts: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)] | None

    @property
    def usual_training_images(self) -> int | None:
        return self.official_counts[1] if self.official_counts else None

    def read(self, training: bool) -> Splits:
        tree = self.read_tree(training)
        train, test = tree.train, tree.test
        if training and train is None:
            raise NoTrainingImages(
                f"There is no train/ in {self.root}. Training needs one, with a folder for each class."
            )
        if training and len(tree.classes) < 2:
            raise UserError(f"{self.root} has only the class '{tree.classes[0]}'. Training needs at least two.")
        if test is None:
            assert train is not None
            train, test = self._hold_out(train, training, tree.bare)
        splits = Splits(tree.classes, train, test, named=tree.named, held_out=tree.test is None, packed=tree.packed)
        return replace(splits, departures=(*tree.departures, *self._shortfalls(splits, training)))

    def read_tree(self, training: bool) -> Tree:
        """The images as they lie under the root, before any are held out."""
        if self.root is None:
            raise UserError(f"data={self.name} needs data.root: the folder that holds the images.")
        root = Path(self.root)
        if not root.is_dir():
            raise UserError(f"There is no folder {root}. Set data.root to the images. data=digits needs none.")
        if is_pack(root):
            return read_pack(root, self.upright)
        layout = _find_layout(root)
        classes = list(class_folders(layout.train)) if layout.train else None
        train = None
        if layout.train and classes and (training or not layout.val):
            train = index_classes(layout.train, classes, self.upright, complete=True)
        if layout.val is None:
            return Tree(classes or [], train, None, bare=layout.train == layout.base)
        if not contents(layout.val)[0]:
            return replace(self._read_flat(layout.val, root, classes), train=train)
        classes = classes or list(class_folders(layout.val))
        return Tree(classes, train, index_classes(layout.val, classes, self.upright, complete=False))

    def _read_flat(self, val: Path, root: Path, training_classes: list[str] | None) -> Tree:
        files = contents(val)[1]
        if not files:
            raise UserError(f"{val} holds no images.")
        above = [val.parent, *(up.parent for up in val.parents[:3] if up.name in _KAGGLE_NESTING), root, val]
        labels = find_labels(val, above, training_classes)
        classes = training_classes or labels.classes
        places = {name: place for place, name in enumerate(classes)}
        found = []
        for file in files:
            name = labels.by_image.get(image_key(file))
            if name is None:
                raise UserError(f"{labels.file} has no label for {val / file}.")
            if name not in places:
                raise UserError(f"{val / file} belongs to {name}, which is not one of the training classes.")
            found.append(places[name])
        test = ImageSet.whole(FileSource(str(val), Names(files), self.upright), found)
        return Tree(classes, None, test, named=labels.named)

    def _hold_out(self, images: ImageSet, training: bool, bare: bool) -> tuple[ImageSet, ImageSet]:
        fraction = 1 if self.test_fraction is None and bare and not training else self.test_fraction
        if fraction is None:
            raise UserError(
                f"There is no val/ in {self.root}. Add one, or hold images out with data.test_fraction=0.2."
            )
        if fraction == 1 and training:
            raise UserError("data.test_fraction=1 leaves nothing to train on.")
        train, test = images.split(fraction, self.split_seed, "test")
        if not len(test):
            raise UserError(f"No class in {self.root} has two images, so none can be held out for testing.")
        return train, test

    def _shortfalls(self, splits: Splits, training: bool) -> list[str]:
        found = len(splits.classes), len(splits.train or ()) if training else None, len(splits.test)
        names = "classes", "training images", "test images"
        return [
            f"{count:,} {name}, not the official {official:,}"
            for name, count, official in zip(names, found, self.official_counts or (), strict=False)
            if count not in (None, official)
        ]


@dataclass(frozen=True)
class _Layout:
    base: Path
    train: Path | None
    val: Path | None


def _find_layout(root: Path) -> _Layout:
    base = root
    for name in _KAGGLE_NESTING:
        base = base / name if (base / name).is_dir() else base
    folders, loose = contents(base)
    by_name = {name.lower(): base / name for name in folders}

    def only(names: tuple[str, ...]) -> Path | None:
        found = [by_name[name] for name in names if name in by_name]
        if len({path.resolve() for path in found}) > 1:
            raise UserError(f"{base} holds both {found[0].name}/ and {found[1].name}/. Keep one of them there.")
        return found[0] if found else None

    train, val = only(_TRAIN_NAMES), only(_VAL_NAMES)
    if val is None and "test" in by_name and contents(by_name["test"])[0]:  # a flat test/ has no labels
        val = by_name["test"]
    if train and val is None and not contents(train)[0] and len(folders) > 1 + ("test" in by_name):
        train = None  # a class of railway pictures
    if train or val:
        return _Layout(base, train, val)
    return _Layout(base, None, base) if loose and not folders else _Layout(base, base, None)
