"""Choosing the folder that a task writes, and having it alone."""

import errno
import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from convsmith.config.root import CONFIG
from convsmith.core.errors import UserError
from convsmith.core.files import HELD_FOLDERS, LOCK, writing

RESULT = "result.json"
METRICS = "metrics.csv"
LOG = "log.csv"
CURVES = "curves.png"
PER_CLASS, PREDICTIONS, CONFUSION, MISTAKES = ERROR_FILES = (
    "per_class.csv",
    "predictions.csv",
    "confusion.png",
    "mistakes.png",
)
PICTURES = "pictures"
PLUGINS = "plugins"
LAST = "checkpoints/last.ckpt"
BEST = "checkpoints/best.ckpt"


def make_folder(run_dir: str | None, label: str) -> Path:
    """`run_dir`, or else a new folder under runs/."""
    name = time.strftime("%Y-%m-%d_%H-%M-%S_") + re.sub(r"[^\w.-]", "_", label)
    folder = Path(run_dir or Path("runs", name)).absolute()
    with writing(folder):
        if run_dir:
            folder.mkdir(parents=True, exist_ok=True)
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        for number in count(2):
            try:
                folder.mkdir()
                break
            except FileExistsError:
                folder = folder.with_name(f"{name}_{number}")
    return folder


def require_no_run(run_dir: str | Path | None) -> None:
    if run_dir and any(Path(run_dir, name).exists() for name in (CONFIG, RESULT, METRICS, LOG, LAST, BEST)):
        raise UserError(f"{run_dir} already holds a run. Choose another run_dir, or continue it with resume=.")


def require_absent(run_dir: str | Path | None, *names: str) -> None:
    for name in names:
        if run_dir and Path(run_dir, name).exists():
            raise UserError(f"{Path(run_dir, name)} exists already. Remove it, or choose another run_dir.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock ends with its process, even after `kill -9`, and forked loader workers do not inherit it."""
    with writing(folder):
        file = (folder / LOCK).open("a")
    with file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise UserError(f"Another process is writing {folder}. Wait for it, or stop it first.") from None
            raise UserError(f"Cannot lock {folder}: {error.strerror}. Use a file system with locks.") from error
        HELD_FOLDERS[folder] = os.fstat(file.fileno())
        try:
            yield
        finally:
            HELD_FOLDERS.pop(folder, None)


@contextmanager
def new_run(run_dir: str | None, label: str, *files: str) -> Iterator[Path]:
    """`files` are what will be written besides a run's own."""
    folder = make_folder(run_dir, label)
    with locked(folder):
        require_no_run(folder)
        require_absent(folder, *files)
        yield folder
