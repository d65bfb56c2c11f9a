"""Telling the splits in a folder from its classes: by what each folder holds, and then by its name."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convsmith.core.messages import UserError
from convsmith.data.class_names import match_names
from convsmith.data.datasets.class_folders import ClassFinder
from convsmith.data.index import contents, images_under

KAGGLE_NESTING = ("ILSVRC", "Data", "CLS-LOC")

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation", "holdout"), "val or test"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), "unlabelled"),
}
_FILLERS = ("set", "data", "dataset", "img", "imgs", "images", "seg", "split", "ilsvrc")
_ALSO_CLASSES = ("train", "valid")  # of railway pictures, or beside invalid/
_MOST_SPLITS = 20  # among more folders than this, only a name can mark a split
_REMEDY = (
    "Name the splits with data.train_folder=, data.val_folder= or data.test_folder=, leave folders out with "
    "data.ignore=[NAME], or take all as classes with data.layout=classes."
)


@dataclass(frozen=True)
class Layout:
    base: Path
    train: Path | None = None
    val: Path | None = None
    test: Path | None = None
    not_classes: tuple[str, ...] = ()  # where the class folders lie in `base` itself
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Folder:
    name: str
    path: Path
    subfolders: list[str]
    role: str | None
    plain: bool  # whether its name is plainly a split's and nothing more, unlike test_tube


def find_layout(
    root: Path, named: Mapping[str, str], finder: ClassFinder, has_labels: Callable[[Path, str, list[str]], bool]
) -> Layout:
    """`named` gives folders by role. `has_labels` says whether a file labels a flat folder, given role and classes."""
    base = without_kaggle_nesting(root)
    names, loose = contents(base)
    for name in named.values():
        if not (base / name).is_dir():
            raise UserError(f"There is no folder {base / name}. Check the data.*_folder settings.")
    if loose and not names:
        return Layout(base, test=base)

    folders = [_Folder(name, *_opened(base / name, finder), role, plain=True) for role, name in named.items()]
    for name in names:
        if not finder.is_ignored(name) and name not in named.values():
            role, plain = role_by_name(name)
            opened = _opened(base / name, finder) if role or len(names) <= _MOST_SPLITS else (base / name, [])
            folders.append(_Folder(name, *opened, None if role in named else role, plain))

    classes = [name for folder in _with_role(folders, "train") for name in folder.subfolders]

    def is_labelled(path: Path, role: str) -> bool:
        return has_labels(path, role, classes)

    def is_split(folder: _Folder) -> bool:
        if folder.role is None:
            return False
        labelled = folder.plain and folder.role != "train" and is_labelled(folder.path, folder.role)
        return bool(folder.subfolders) or folder.name in named.values() or labelled

    splits = list(filter(is_split, folders))
    if all(folder.role and folder.plain for folder in folders) or _with_role(splits, "train"):
        splits += [folder for folder in folders if folder.role and folder.plain and folder not in splits]
    others = [folder for folder in folders if folder not in splits and next(images_under(folder.path), None)]
    if not splits:
        _require_classes(base, [folder for folder in others if folder.name not in finder.keep])
        return Layout(base, train=base)

    layout = _assign(base, splits, is_labelled, finder.infers)
    if not others:
        return layout
    if layout.train is None and {name for split in splits for name in split.subfolders} & {f.name for f in others}:
        return replace(layout, train=base, not_classes=tuple(split.name for split in splits))
    if (layout.train and layout.test) or (named and layout.train):
        return replace(layout, notes=(*layout.notes, f"not used: {_listing(others)}"))
    raise UserError(f"In {base}, {_listing(splits)} may be a split or a class, as may {_listing(others)}. {_REMEDY}")


def without_kaggle_nesting(root: Path) -> Path:
    for name in KAGGLE_NESTING:
        if (root / name).is_dir():
            root = root / name
    return root


def _opened(path: Path, finder: ClassFinder) -> tuple[Path, list[str]]:
    """The folder and its subfolders. An archive often unpacks as seg_train/seg_train/."""
    subfolders, images = contents(path)
    if subfolders == [path.name] and not images and contents(path / path.name)[0]:
        return _opened(path / path.name, finder)
    return path, finder.subfolders(path)


def role_by_name(name: str) -> tuple[str | None, bool]:
    """The split that a name stands for, and whether it says nothing else."""
    words = [re.sub(r"(?<=.)(set|data|images)$", "", word) for word in re.findall(r"[a-z]+", name.lower())]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    if len(roles) != 1:
        return None, False
    return roles.pop(), all(word in _ROLES or word in _FILLERS for word in words)


def _with_role(folders: Sequence[_Folder], role: str) -> list[_Folder]:
    return [folder for folder in folders if folder.role == role]


def _require_classes(base: Path, folders: Sequence[_Folder]) -> None:
    for folder in folders:
        if folder.role and folder.plain and folder.name.lower() not in _ALSO_CLASSES:
            raise UserError(f"{base / folder.name}/ may be a class, or a split without labels. {_REMEDY}")
    contents_of_each = {tuple(folder.subfolders) for folder in folders}
    if len(folders) > 1 and len(contents_of_each) == 1 and len(folders[0].subfolders) > 1:
        inside = ", ".join(folders[0].subfolders[:3])
        raise UserError(f"In {base}, {_listing(folders)} may be classes, or splits of the classes {inside}. {_REMEDY}")


def _assign(base: Path, splits: Sequence[_Folder], has_labels: Callable[[Path, str], bool], infers: bool) -> Layout:
    def only(candidates: list[_Folder], role: str) -> _Folder | None:
        if len({folder.path.resolve() for folder in candidates}) > 1:
            raise UserError(f"In {base}, each of {_listing(candidates)} may be the {role} split. {_REMEDY}")
        return candidates[0] if candidates else None

    train = only(_with_role(splits, "train"), "train")

    def is_unlabelled(folder: _Folder) -> bool:
        if folder.role not in ("test", "val or test"):
            return folder.role == "unlabelled"
        if not folder.subfolders:
            return not has_labels(folder.path, folder.role)
        # As in test/unknown/, which is how torchvision's ImageFolder is given unlabelled images.
        if train is None or len(folder.subfolders) > 1 or folder.subfolders[0] in train.subfolders:
            return False
        return not (
            infers and (match_names(folder.subfolders, train.subfolders) or has_labels(folder.path, folder.role))
        )

    unlabelled = list(filter(is_unlabelled, splits))
    labelled = [folder for folder in splits if folder not in unlabelled]
    vals, tests, either = (_with_role(labelled, role) for role in ("val", "test", "val or test"))
    val = only(vals + either if tests else vals, "validation")
    test = only(tests or either, "test")
    for one, other in ((train, val), (train, test), (val, test)):
        if one and other and one.path.resolve() == other.path.resolve():
            raise UserError(f"In {base}, {other.name}/ and {one.name}/ are one folder. Each split needs its own.")
    if test is None:  # as with ImageNet, the only labelled split besides train/ is the one that is reported
        val, test = None, val
    if train is None and test is None:
        raise UserError(f"In {base}, {_listing(unlabelled)} has no labels. task=predict classifies such images.")
    notes = (f"not used, having no labels: {_listing(unlabelled)}",) if unlabelled else ()
    train_path, val_path, test_path = (folder.path if folder else None for folder in (train, val, test))
    return Layout(base, train_path, val_path, test_path, notes=notes)


def _listing(folders: Sequence[_Folder]) -> str:
    return ", ".join(f"{folder.name}/" for folder in folders[:4]) + (", …" if len(folders) > 4 else "")
