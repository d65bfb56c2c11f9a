"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): fetching their Python archives, and reading them."""

import pickle
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from http.client import HTTPException, IncompleteRead
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import numpy as np
from filelock import FileLock
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from convsmith.core.files import file_digest, writing
from convsmith.core.messages import UserError, first_line, info, progress
from convsmith.core.registry import register
from convsmith.core.schema import Incidental, PathText
from convsmith.data.datasets.base import DataConfig
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet

_TIMEOUT_SECONDS = 30
_ATTEMPTS = 8
_CHUNK = 1 << 20


@register("data", "cifar")
class CifarConfig(DataConfig):
    root: Incidental[PathText]
    edition: Literal["cifar-10", "cifar-100"]
    url: Incidental[str]
    md5: Incidental[str]

    usual_sizes = 50_000, 10_000

    def read(self, training: bool) -> FileIndex:
        from torchvision.datasets import CIFAR10, CIFAR100  # for the official names and checksums

        layout, label_key = (CIFAR10, "labels") if self.edition == "cifar-10" else (CIFAR100, "fine_labels")
        folder = self._find(layout.base_folder, layout.filename, layout.test_list[0][0])
        classes = list(_unpickle(folder / layout.meta["filename"], layout.meta["key"])[0])
        train_files = layout.train_list if training else []
        train = _images([folder / name for name, _ in train_files], label_key, len(classes)) if training else None
        test = _images([folder / name for name, _ in layout.test_list], label_key, len(classes))
        altered = [name for name, md5 in (*train_files, *layout.test_list) if file_digest(folder / name, "md5") != md5]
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


def download(url: str, path: Path, checksum: str) -> None:
    """`path` appears only once it is whole and verified. What has arrived is kept for the next attempt or command."""
    partial = path.with_name(f".{path.name}.partial")

    def may_pass(error: BaseException) -> bool:
        if isinstance(error, HTTPError):
            return error.code == 429 or error.code >= 500
        if isinstance(error, URLError):  # a machine that never reached the server has no network
            return partial.exists()
        return isinstance(error, OSError | HTTPException)

    retrying = Retrying(
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential(0.25, max=10),
        retry=retry_if_exception(may_pass),
        reraise=True,
    )
    try:
        retrying(_fetch_the_rest, url, partial)
    except UserError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"{url} cannot be fetched ({first_line(error)}).") from error
    if file_digest(partial, "md5") != checksum:
        partial.unlink()
        raise UserError(f"The download of {url} is incomplete or damaged: its MD5 is not {checksum}.")
    partial.replace(path)


def _fetch_the_rest(url: str, partial: Path) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    try:
        response = urlopen(Request(url, headers={"Range": f"bytes={start}-"} if start else {}), None, _TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == 416:  # nothing is left
            return
        raise

    def chunks() -> Iterator[bytes]:
        while chunk := response.read(_CHUNK):
            yield chunk
        if getattr(response, "length", None):
            raise IncompleteRead(b"", response.length)

    with writing(partial):
        file = partial.open("ab" if response.status == 206 else "wb", buffering=0)  # a server may ignore the range
    with response, file:
        megabytes = -(-int(response.headers.get("Content-Length", 0)) // _CHUNK)
        for chunk in progress(chunks(), "Downloading (MB)", megabytes or None):
            with writing(partial):
                file.write(chunk)


def extract(archive: Path, folder: str) -> None:
    """Unpack the plain files of the archive's `folder` beside it. The folder appears only once it is whole."""
    with writing(archive.parent), tempfile.TemporaryDirectory(dir=archive.parent, prefix=".extracting-") as scratch:
        target = Path(scratch, folder)
        target.mkdir()
        try:
            with tarfile.open(archive) as tar:
                for member in tar:
                    name = PurePosixPath(member.name)
                    if member.isfile() and str(name.parent) == folder and (source := tar.extractfile(member)):
                        with (target / name.name).open("wb") as file:
                            shutil.copyfileobj(source, file)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise UserError(f"{archive} is damaged ({first_line(error)}). Delete it to download it again.") from error
        if not any(target.iterdir()):
            raise UserError(f"{archive} holds no {folder}/. Delete it to download the right file.")
        target.rename(archive.parent / folder)
