"""Fetching and unpacking an archive."""

import hashlib
import tarfile
import tempfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from convsmith.core.console import progress
from convsmith.core.errors import UserError, first_line
from convsmith.core.files import atomic, writing

_TIMEOUT_SECONDS = 8
_CHUNK = 1 << 20


def md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(url: str, path: Path, checksum: str) -> None:
    """`path` appears only once it is whole and verified."""
    digest = hashlib.md5(usedforsecurity=False)
    try:
        response = urlopen(url, timeout=_TIMEOUT_SECONDS)
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"{url} cannot be fetched ({first_line(error)}).") from error

    def read() -> bytes:
        try:
            return bytes(response.read(_CHUNK))
        except (OSError, HTTPException) as error:
            raise UserError(f"The download of {url} broke off ({first_line(error)}).") from error

    with response, atomic(path) as file:
        megabytes = -(-int(response.headers.get("Content-Length", 0)) // _CHUNK)
        for chunk in progress(iter(read, b""), "Downloading (MB)", megabytes or None):
            digest.update(chunk)
            file.write(chunk)
        if digest.hexdigest() != checksum:
            raise UserError(f"The download of {url} is incomplete or damaged: its MD5 is not {checksum}.")


def extract(archive: Path, folder: str) -> None:
    """Unpack the archive's `folder` beside it. The folder appears only once it is whole."""
    with writing(archive.parent), tempfile.TemporaryDirectory(dir=archive.parent, prefix=".extracting-") as scratch:
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise UserError(f"{archive} is damaged ({first_line(error)}). Delete it to download it again.") from error
        if not Path(scratch, folder).is_dir():
            raise UserError(f"{archive} holds no {folder}/. Delete it to download the right file.")
        Path(scratch, folder).rename(archive.parent / folder)
