"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in the layout of their Python archives."""

import pickle
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock

from convsmith.core.files import writing
from convsmith.core.messages import UserError, first_line, info
from convsmith.core.registry import register
from convsmith.core.schema import Incidental, PathText
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.download import download, extract, md5
from convsmith.data.image_set import ArraySource, ImageSet
from convsmith.data.splits import FileIndex


@register("data", "cifar")
class CifarConfig(DataConfig):
    root: Incidental[PathText]
    edition: Literal["cifar-10", "cifar-100"]
    url: Incidental[str]
    md5: Incidental[str]

    def usual_sizes(self) -> list[int]:
        return [50_000, 10_000]

    def read(self, training: bool) -> FileIndex:
        from torchvision.datasets import CIFAR10, CIFAR100  # for the official names and checksums

        layout, label_key = (CIFAR10, "labels") if self.edition == "cifar-10" else (CIFAR100, "fine_labels")
        folder = self._find(layout.base_folder, layout.filename, layout.test_list[0][0])
        classes = list(_unpickle(folder / layout.meta["filename"], layout.meta["key"])[0])
        train_files = layout.train_list if training else []
        train = _images([folder / name for name, _ in train_files], label_key, len(classes)) if training else None
        test = _images([folder / name for name, _ in layout.test_list], label_key, len(classes))
        altered = [name for name, checksum in (*train_files, *layout.test_list) if md5(folder / name) != checksum]
        departures = (f"not the official {self.edition.upper()} files: {', '.join(altered)}",) if altered else ()
        return FileIndex(classes, train, test, official=True, departures=departures)

    def is_extracted(self) -> bool:
        """Whether reading it would write nothing."""
        folders = Path(self.root), Path(self.root, "cifar-10-batches-py"), Path(self.root, "cifar-100-python")
        test_file = "test_batch" if self.edition == "cifar-10" else "test"
        return any((folder / test_file).is_file() for folder in folders)

    def _find(self, name: str, archive_name: str, test_file: str) -> Path:
        root = Path(self.root)
        if (root / test_file).is_file():
            return root
        root, archive = (root.parent, root) if root.is_file() else (root, root / archive_name)
        if not (root / name).is_dir():
            with writing(root):
                root.mkdir(parents=True, exist_ok=True)
                with FileLock(root / f".{name}.lock"):  # jobs of a sweep may arrive together
                    if not (root / name).is_dir():
                        self._fetch(archive, root / name)
                        extract(archive, name)
        return root / name

    def _fetch(self, archive: Path, expected: Path) -> None:
        if archive.is_file():
            return
        info(f"Downloading {self.url} to {archive.parent}")
        try:
            download(self.url, archive, self.md5)
        except UserError as error:
            raise UserError(
                f"There is no {expected}. {error} Put {archive.name} in {archive.parent}, or set data.root to where it "
                "is. data=digits needs no download."
            ) from error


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


def _images(paths: list[Path], label_key: str, classes: int) -> ImageSet:
    pixels, labels = [], []
    for path in paths:
        data, batch_labels = map(np.asarray, _unpickle(path, "data", label_key))
        fits = data.dtype == np.uint8 and data.shape == (batch_labels.size, 3072)
        if not (fits and batch_labels.size and np.isin(batch_labels, range(classes)).all()):
            raise _damaged(path, "its images and labels do not match")
        pixels.append(data.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        labels.append(batch_labels)
    return ImageSet.whole(ArraySource(np.ascontiguousarray(np.concatenate(pixels))), np.concatenate(labels))
