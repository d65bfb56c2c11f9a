"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): from their Python archives or from Hugging Face, in one order."""

import pickle
from pathlib import Path
from typing import Any, Literal

import numpy as np

from convsmith.core.files import HOME, file_digest, read_yaml, writing
from convsmith.core.messages import UserError, first_line, info, warn
from convsmith.core.registry import register
from convsmith.core.schema import Incidental, PathText
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.cifar_hub import fetch_copy, read_copy, sorted_by_content
from convsmith.data.datasets.decoded import Decoded, decoded_once
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet

_OFFICIAL_SERVER = "https://www.cs.toronto.edu/"


@register("data", "cifar")
class CifarConfig(DataConfig):
    root: Incidental[PathText]
    edition: Literal["cifar-10", "cifar-100"]
    url: Incidental[str]
    md5: Incidental[str]

    usual_sizes = 50_000, 10_000

    @property
    def is_benchmark(self) -> bool:
        return True

    @property
    def is_public_and_here(self) -> bool:
        return self.is_extracted()

    @property
    def _layout(self) -> Any:
        """torchvision's class, for the official names and checksums."""
        from torchvision.datasets import CIFAR10, CIFAR100

        return CIFAR10 if self.edition == "cifar-10" else CIFAR100

    def read(self, training: bool) -> FileIndex:
        source = self.find(may_be_copy=True)
        if source.is_dir():
            return self.read_archive(source, training)
        classes = list(read_yaml(HOME / "conf" / "data" / f"{self.edition.replace('-', '')}.yaml")["class_names"])
        train = read_copy(source, "train") if training else None
        return FileIndex(classes, train, read_copy(source, "test"), official=True)

    def read_archive(self, folder: Path, training: bool, in_its_order: bool = False) -> FileIndex:
        """The images of an extracted archive."""
        layout, label_key = self._layout, "labels" if self.edition == "cifar-10" else "fine_labels"
        classes = list(_unpickle(folder / layout.meta["filename"], layout.meta["key"])[0])

        def read(split: str, listed: list[tuple[str, str]]) -> Decoded:
            files = [folder / name for name, _ in listed]

            def decode() -> Decoded:
                pixels, labels = _arrays(files, label_key, len(classes))
                images = (
                    ImageSet.whole(ArraySource(pixels), labels) if in_its_order else sorted_by_content(pixels, labels)
                )
                return images, [name for name, md5 in listed if file_digest(folder / name, "md5") != md5]

            return decode() if in_its_order else decoded_once(files, split, decode)

        train, altered = read("train", layout.train_list) if training else (None, [])
        test, altered_for_testing = read("test", layout.test_list)
        names = ", ".join([*altered, *altered_for_testing])
        departures = (f"not the official {self.edition.upper()} files: {names}",) if names else ()
        return FileIndex(classes, train, test, official=True, departures=departures)

    def is_extracted(self) -> bool:
        """Whether reading it would write nothing."""
        folders = Path(self.root), Path(self.root, "cifar-10-batches-py"), Path(self.root, "cifar-100-python")
        test_file = "test_batch" if self.edition == "cifar-10" else "test"
        return any((folder / test_file).is_file() for folder in folders) or Path(self.root, self._copy_name).is_file()

    @property
    def _copy_name(self) -> str:
        return f"{self.edition}.npz"

    def find(self, may_be_copy: bool) -> Path:
        """The extracted archive's folder, or else the file with Hugging Face's copy. It downloads one if need be."""
        from filelock import FileLock  # like the downloads, it is too slow an import for a mistyped key to wait for

        root, layout = Path(self.root), self._layout
        if (root / layout.test_list[0][0]).is_file():
            return root
        root, archive = (root.parent, root) if root.is_file() else (root, root / layout.filename)
        folder, copy = root / layout.base_folder, root / self._copy_name

        def present() -> Path | None:
            return folder if folder.is_dir() else copy if may_be_copy and copy.is_file() else None

        if not present():
            with writing(root):
                root.mkdir(parents=True, exist_ok=True)
                with FileLock(root / f".{folder.name}.lock"):  # jobs of a sweep may arrive together
                    if not present():
                        self._fetch(archive, folder, copy if may_be_copy else None)
        return present() or folder

    def _fetch(self, archive: Path, folder: Path, copy: Path | None) -> None:
        """Hugging Face takes seconds, and the university's own server most of an hour. A typed address comes first."""
        from convsmith.data.datasets.downloads import download, extract

        if copy and not archive.is_file() and self.url.startswith(_OFFICIAL_SERVER):
            try:
                return fetch_copy(self.edition, copy)
            except UserError as error:
                warn(f"{error} The archive is downloaded instead, which is slow.")
        if not archive.is_file():
            info(f"Downloading {self.url} to {archive.parent}")
            try:
                download(self.url, archive, self.md5)
            except UserError as error:
                raise UserError(
                    f"There is no {folder}. {error} Put {archive.name} in {archive.parent}, or set data.root to where "
                    "it is. data=digits needs no download."
                ) from error
        extract(archive, folder.name)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if arrays or (module, name) == ("_codecs", "encode"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _unpickle(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            entries = _ArrayUnpickler(file, encoding="latin1").load()
        return [entries[key] for key in keys]
    except Exception as error:  # a damaged pickle can raise anything
        raise _damaged(path, first_line(error)) from error


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is missing or damaged ({cause}). Delete {path.parent} to get a fresh copy.")


def _arrays(paths: list[Path], label_key: str, classes: int) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = [], []
    for path in paths:
        data, batch_labels = map(np.asarray, _unpickle(path, "data", label_key))
        fits = data.dtype == np.uint8 and data.shape == (batch_labels.size, 3072)
        if not (fits and batch_labels.size and np.isin(batch_labels, range(classes)).all()):
            raise _damaged(path, "its images and labels do not match")
        pixels.append(np.stack(list(data.reshape(-1, 3, 32, 32).swapaxes(0, 1)), axis=-1))  # the channels go last
        labels.append(batch_labels)
    return np.concatenate(pixels), np.concatenate(labels)
