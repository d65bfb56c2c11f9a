"""Downloading a file that may break off, and unpacking an archive."""

import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from http.client import HTTPException, IncompleteRead
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from convsmith.core.files import file_digest, writing
from convsmith.core.messages import UserError, first_line, progress

_TIMEOUT_SECONDS = 30
_ATTEMPTS = 8
_CHUNK = 1 << 20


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
