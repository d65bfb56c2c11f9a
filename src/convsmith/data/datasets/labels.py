"""Labels for a flat folder: from ImageNet's devkit, Kaggle's LOC_val_solution.csv, Caffe's val.txt or annotations."""

import re
import tarfile
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from convsmith.core.files import read_bytes
from convsmith.core.messages import UserError, damaged_on, first_line
from convsmith.data.datasets.annotations import read_annotations
from convsmith.data.datasets.sheets import as_text, read_rows

_DEVKIT = "ILSVRC2012_devkit_t12"
_TRUTH, _META = "data/ILSVRC2012_validation_ground_truth.txt", "data/meta.mat"
_TRUTHS = (f"{_DEVKIT}/{_TRUTH}", f"devkit/{_TRUTH}", _TRUTH)
_ARCHIVE, _SOLUTION = f"{_DEVKIT}.tar.gz", "LOC_val_solution.csv"
_SYNSETS = ("synset_words.txt", "synsets.txt", "LOC_synset_mapping.txt")

_WNID = re.compile(r"\bn\d{8}\b")
_NUMBER = r"""["']?(?P<number>\d+)(?:\.0*)?["']?"""
_NAME_THEN_NUMBER = re.compile(rf"(?P<name>.+?)[\s,;]+{_NUMBER}")
_NUMBER_THEN_NAME = re.compile(rf"{_NUMBER}[\s,;]+(?P<name>.+)")
_AROUND = " \t\xa0,;\x1a\ufeff"  # what spreadsheets and editors leave at a line's ends


@dataclass(frozen=True)
class Labels:
    file: Path
    by_image: dict[str, str]  # the class of each `image_key`
    classes: list[str]
    named: bool = True


def image_key(name: str) -> str:
    """A file's name without its folder, extension and case, which label files give in any way."""
    bare = unicodedata.normalize("NFC", re.split(r"[/\\]", name)[-1]).lower()
    return re.sub(r"\.[a-z][a-z2]{2,3}$", "", bare)


def _first(places: Sequence[Path], *names: str) -> Path | None:
    return next((place / name for place in places for name in names if (place / name).is_file()), None)


def has_labels(folder: Path, places: Sequence[Path], role: str) -> bool:
    listing = _first(places, f"{folder.name}.txt")
    if role == "val":
        return bool(listing or _first(places, *_TRUTHS, _ARCHIVE, _SOLUTION, "val.txt"))
    if listing is None:
        return False
    # A list of names alone labels nothing. Nor does Caffe's test.txt, which gives every image the class 0.
    entries = (
        _NAME_THEN_NUMBER.fullmatch(line) or _NUMBER_THEN_NAME.fullmatch(line)
        for _, line in _lines(read_bytes(listing))
    )
    return len({entry["number"] for entry in entries if entry}) > 1


def find_labels(folder: Path, places: Sequence[Path], training_classes: list[str] | None) -> Labels:
    synsets = _first(places, *_SYNSETS)
    wnids = _wnids(synsets) if synsets else None
    listing = _first(places, f"{folder.name}.txt")
    if listing is None or folder.name == "val":
        if truth := _first(places, *_TRUTHS):
            return _from_devkit(truth, read_bytes(truth), read_bytes(truth.with_name("meta.mat")))
        if archive := _first(places, _ARCHIVE):
            return _from_devkit(archive, *_members(archive, _TRUTH, _META))
        if solution := _first(places, _SOLUTION):
            return _from_kaggle(solution, wnids)
    if listing := listing or _first(places, "val.txt"):
        return _from_caffe(listing, _first(places, "train.txt"), wnids, training_classes)
    if annotated := read_annotations(folder, training_classes or ()):
        file, by_name = annotated
        by_image = {image_key(name): label for name, label in by_name.items()}
        return Labels(file, by_image, sorted(set(by_image.values())))
    raise UserError(
        f"{folder} has no class folders, and no labels were found for its images. Put {_DEVKIT} (or its .tar.gz), "
        f"{_SOLUTION}, Caffe's val.txt or {folder.name}_annotations.txt in {folder.parent}."
    )


def _members(archive: Path, *names: str) -> list[bytes]:
    with damaged_on(archive, tarfile.TarError, KeyError, EOFError, OSError), tarfile.open(archive) as tar:
        return [(tar.extractfile(f"{_DEVKIT}/{name}") or BytesIO()).read() for name in names]


def _lines(data: bytes) -> Iterator[tuple[int, str]]:
    """The lines that say something, with their numbers."""
    for number, line in enumerate(as_text(data).splitlines(), 1):
        line = line.strip(_AROUND)
        if line.strip(_AROUND + "\"'") and not re.match(r"""["']?(sep=|#(?!\S*\.\w{3,4}\W+\d))""", line):
            yield number, line


def _wnids(path: Path) -> list[str]:
    wnids = [found[0] for _, line in _lines(read_bytes(path)) if (found := _WNID.search(line))]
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
    for number, line in _lines(truth):
        found = re.fullmatch(_NUMBER, line)
        if not found or int(found["number"]) not in wnids:
            raise UserError(f"{file}, line {number}: expected one class ID from 1 to {len(wnids)}.")
        by_image[f"ilsvrc2012_val_{len(by_image) + 1:08d}"] = wnids[int(found["number"])]
    # Only its place ties a line to an image, so one lost line would shift every label after it.
    if len(wnids) == 1000 and len(by_image) != 50_000:
        raise UserError(f"{file} holds {len(by_image):,} labels, not 50,000. Restore it from the devkit.")
    return Labels(file, by_image, sorted(wnids.values()))


def _from_kaggle(file: Path, wnids: list[str] | None) -> Labels:
    def headings(fields: list[str]) -> list[str]:
        return [re.sub(r"[\W_]", "", field.lower()) for field in fields]

    def is_first(fields: list[str]) -> bool:
        return len(fields) > 1 and ("imageid" in headings(fields) or any(_WNID.match(f.strip("'")) for f in fields))

    by_image: dict[str, str] = {}
    image_column = None  # counted from the end, since an index in front may have no heading
    for number, cells in read_rows(file, is_first, delimiters="\t;, "):
        fields = [cell.strip(" '") for cell in cells if cell]
        if fields[0].startswith("#"):
            continue
        if "imageid" in headings(fields):
            image_column = headings(fields).index("imageid") - len(fields)
            continue
        labels = [field for field in fields if _WNID.match(field)]
        others = [field for field in fields if field not in labels]
        if not (labels and others) or len(fields) < -(image_column or 0):
            raise UserError(f"{file}, line {number}: expected an image and a class such as n01440764.")
        _add(by_image, others[0] if image_column is None else fields[image_column], labels[0][:9], file, number)
    return Labels(file, by_image, sorted({*by_image.values(), *(wnids or ())}))


def _numbered_images(file: Path) -> Iterator[tuple[int, str, int]]:
    """Each entry of a Caffe list: its line, its image and its class number, in either order."""
    begun = False
    for number, line in _lines(read_bytes(file)):
        if line.count('"') == 2 and line[0] == line[-1] == '"':  # a spreadsheet took the line for one cell
            line = line[1:-1]
        entry = _NAME_THEN_NUMBER.fullmatch(line) or _NUMBER_THEN_NAME.fullmatch(line)
        if entry:
            begun = True
            yield number, entry["name"].strip("\"' "), int(entry["number"])
        elif begun or re.search(r"\.[a-z]{3,4}\b", line, re.IGNORECASE):  # headings may come first
            raise UserError(f"{file}, line {number}: expected a file name and a class number, counted from 0.")


def _from_caffe(file: Path, train_list: Path | None, wnids: list[str] | None, folders: list[str] | None) -> Labels:
    numbers: dict[str, str] = {}
    for line, image, number in _numbered_images(file):
        _add(numbers, image, str(number), file, line)
    used = set(map(int, numbers.values()))
    if not used:
        raise UserError(f"{file} holds no labels.")
    if len(used) == len(numbers) > 1000:
        raise UserError(f"{file} numbers the images, as Kaggle's ImageSets does, and holds no labels.")

    meanings = _meanings_in(train_list, folders) if train_list else {}
    if meanings and wnids and any(wnids[number : number + 1] != [name] for number, name in meanings.items()):
        raise UserError(f"{train_list} numbers the classes otherwise than the list of synsets. Remove the wrong one.")
    if wnids:
        meanings = dict(enumerate(wnids))
    elif folders and not meanings:
        numbered = all(name.isdecimal() for name in folders)
        meanings = {int(name): name for name in folders} if numbered else dict(enumerate(folders))
    named = bool(meanings)
    meanings = meanings or {number: f"{number:03d}" for number in range(1000)}
    if unknown := used - set(meanings):
        raise UserError(
            f"{file} has the class number {min(unknown)}, which is none of the {len(meanings)} classes, counted from "
            f"{min(meanings)}. A train.txt or synset_words.txt beside it says which class each number means."
        )
    by_image = {key: meanings[int(number)] for key, number in numbers.items()}
    return Labels(file, by_image, sorted(meanings.values()), named)


def _meanings_in(train_list: Path, folders: list[str] | None) -> dict[int, str]:
    """The class folder that each number of Caffe's train.txt stands for."""
    known = set(folders or ())
    meanings: dict[int, str] = {}
    numbers: dict[str, int] = {}
    for line, image, number in _numbered_images(train_list):
        above = re.split(r"[/\\]", unicodedata.normalize("NFC", image))[:-1]
        candidates = [name for name in above if name in known] if known else above
        if not above and known:
            raise UserError(f"{train_list}, line {line}: {image} should begin with its class folder.")
        if not candidates:  # the list is of more classes than are here
            continue
        name = candidates[-1]
        if meanings.setdefault(number, name) != name or numbers.setdefault(name, number) != number:
            raise UserError(f"{train_list}, line {line}: {name} as class {number} contradicts an earlier line.")
    return meanings


def _add(by_image: dict[str, str], image: str, label: str, file: Path, number: int) -> None:
    if by_image.setdefault(image_key(image), label) != label:
        raise UserError(f"{file}, line {number}: {image} has another label further up.")
