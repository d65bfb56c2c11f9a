"""Writing files so that a crash or a full disk never leaves half of one."""

import csv
import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from typing import IO, Any

from convsmith.core.errors import UserError

# The folders that this process holds, each with the state of its lock file.
HELD_FOLDERS: dict[Path, os.stat_result] = {}
LOCK = ".lock"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write `path` into a message."""
    _require_still_held(path)
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps the OSError
        if not isinstance(cause, OSError):
            raise
        raise UserError(
            f"Cannot write {path}: {cause.strerror or cause}. Free some space or choose a writable folder."
        ) from error


def _require_still_held(path: Path) -> None:
    """A folder under the old name may belong to another run by now."""
    for folder, lock in list(HELD_FOLDERS.items()):
        if path.is_relative_to(folder):
            with suppress(OSError):
                if os.path.samestat(lock, (folder / LOCK).stat()):
                    continue
            raise UserError(f"{folder} was moved or deleted while in use, so nothing more is written there.")


@contextmanager
def atomic(path: Path, shared: bool = False) -> Iterator[IO[bytes]]:
    """Write a sibling file, flush it to the disk and rename it over `path`. Others may write a `shared` path too."""
    partial = path.with_name(f".{path.name}{f'.{secrets.token_hex(4)}' if shared else ''}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _require_still_held(path)
            partial.replace(path)
        finally:
            with suppress(OSError, UserError):
                _require_still_held(path)
                partial.unlink()


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str, shared: bool = False) -> None:
    with atomic(path, shared) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = csv_lines([columns, *([row.get(column) for column in columns] for row in rows)])
    write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel reads UTF-8 only after this mark


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = StringIO()
    csv.writer(buffer).writerows(map(_inert, row) for row in rows)
    return buffer.getvalue()


def _inert(value: Any) -> Any:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
