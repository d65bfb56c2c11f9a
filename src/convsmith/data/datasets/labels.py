"""Labels for a flat val/ folder: from ImageNet's devkit, Kaggle's LOC_val_solution.csv or Caffe's val.txt."""

import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from convsmith.core.errors import UserError, first_line

_DEVKIT = "ILSVRC2012_devkit_t12"
_TRUTH, _META = "data/ILSVRC2012_validation_ground_truth.txt", "data/meta.mat"
_WNID = re.compile(r"\bn\d{8}\b")
_NUMBER = re.compile(r"\d+(\.0*)?")


@dataclass(frozen=True)
class Labels:
    file: Path
    by_image: dict[str, str]  # the class of each `image_key`
    classes: list[str]
    named: bool = True


def image_key(name: str) -> str:
    """A file's name without its folder, extension and case, which label files give in any way."""
    return re.sub(r"\.[a-z]{3,4}$", "", re.split(r"[/\\]", name)[-1].lower())


def find_labels(val: Path, places: Sequence[Path], training_classes: list[str] | None) -> Labels:
    def first(*names: str) -> Path | None:
        return next((place / name for place in places for name in names if (place / name).is_file()), None)

    if truth := first(f"{_DEVKIT}/{_TRUTH}", f"devkit/{_TRUTH}", _TRUTH):
        meta = truth.with_name("meta.mat")
        return _from_devkit(truth, _read(truth), _read(meta))
    if archive := first(f"{_DEVKIT}.tar.gz"):
        return _from_devkit(archive, *_members(archive, _TRUTH, _META))
    synsets = first("synset_words.txt", "synsets.txt", "LOC_synset_mapping.txt")
    wnids = _wnids(synsets) if synsets else None
    if solution := first("LOC_val_solution.csv"):
        return _from_kaggle(solution, wnids)
    if listing := first("val.txt"):
        return _from_caffe(listing, wnids, training_classes)
    raise UserError(
        f"{val} has no class folders, and no labels were found for its images. Put {_DEVKIT} (or its .tar.gz), "
        f"LOC_val_solution.csv or Caffe's val.txt in {val.parent}."
    )


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _members(archive: Path, *names: str) -> list[bytes]:
    try:
        with tarfile.open(archive) as tar:
            return [(tar.extractfile(f"{_DEVKIT}/{name}") or BytesIO()).read() for name in names]
    except (tarfile.TarError, KeyError, EOFError, OSError) as error:
        raise UserError(f"{archive} is damaged ({first_line(error)}).") from error


def _lines(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields, whatever separators and quotes a spreadsheet has put in.

    ImageNet's names and labels are ASCII, so dropping every other byte reads UTF-8, UTF-16 and code pages alike.
    """
    for number, line in enumerate(data.replace(b"\0", b"").decode("ascii", "ignore").splitlines(), 1):
        fields = re.findall(r"[^\s,;\"'\x1a]+", line)
        if fields and not fields[0].startswith(("#", "sep=")):
            yield number, fields


def _wnids(path: Path) -> list[str]:
    wnids = [found[0] for _, fields in _lines(_read(path)) if (found := _WNID.search(" ".join(fields)))]
    if not wnids or len(set(wnids)) < len(wnids):
        raise UserError(f"{path} should name each class once, on a line that starts like n01440764.")
    return wnids


def _from_devkit(file: Path, truth: bytes, meta: bytes) -> Labels:
    from scipy.io import loadmat

    try:
        synsets = loadmat(BytesIO(meta), squeeze_me=True)["synsets"]
        wnids = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in synsets if not row["num_children"]}
    except Exception as error:  # a damaged MATLAB file can raise anything
        raise UserError(f"The meta.mat that goes with {file} is damaged ({first_line(error)}).") from error
    by_image: dict[str, str] = {}
    for number, fields in _lines(truth):
        if len(fields) > 1 or not _NUMBER.fullmatch(fields[0]) or int(float(fields[0])) not in wnids:
            raise UserError(f"{file}, line {number}: expected one class ID from 1 to {len(wnids)}.")
        by_image[f"ilsvrc2012_val_{len(by_image) + 1:08d}"] = wnids[int(float(fields[0]))]
    # Only its place ties a line to an image, so one lost line would shift every label after it.
    if len(wnids) == 1000 and len(by_image) != 50_000:
        raise UserError(f"{file} holds {len(by_image):,} labels, not 50,000. Restore it from the devkit.")
    return Labels(file, by_image, sorted(wnids.values()))


def _from_kaggle(file: Path, wnids: list[str] | None) -> Labels:
    by_image: dict[str, str] = {}
    for number, fields in _lines(_read(file)):
        if "imageid" in map(str.lower, fields):
            continue
        if len(fields) < 2 or not _WNID.fullmatch(fields[1]):
            raise UserError(f"{file}, line {number}: expected an image and a class such as n01440764.")
        _add(by_image, fields[0], fields[1], file, number)
    return Labels(file, by_image, sorted({*by_image.values(), *(wnids or ())}))


def _from_caffe(file: Path, wnids: list[str] | None, training_classes: list[str] | None) -> Labels:
    numbers: dict[str, str] = {}
    for place, (number, fields) in enumerate(_lines(_read(file))):
        if len(fields) == 2 and _NUMBER.fullmatch(fields[1]):
            _add(numbers, fields[0], str(int(float(fields[1]))), file, number)
        elif place or any(map(str.isdigit, "".join(fields))):  # the first line may be a header
            raise UserError(f"{file}, line {number}: expected a file name and a class number, counted from 0.")
    used = set(map(int, numbers.values()))
    if not used:
        raise UserError(f"{file} holds no labels.")
    if len(used) == len(numbers) > 1000:
        raise UserError(f"{file} numbers the images, as Kaggle's ImageSets does, and holds no labels.")
    names = wnids or training_classes
    count = len(names) if names else 1000
    if max(used) >= count:
        raise UserError(
            f"{file} has the class number {max(used)}, but there are {count} classes, counted from 0. "
            "A synset_words.txt beside it says which class each number means."
        )
    classes = names or [f"{label:03d}" for label in range(count)]
    return Labels(file, {key: classes[int(label)] for key, label in numbers.items()}, sorted(classes), bool(names))


def _add(by_image: dict[str, str], image: str, label: str, file: Path, number: int) -> None:
    if by_image.setdefault(image_key(image), label) != label:
        raise UserError(f"{file}, line {number}: {image} has another label further up.")
