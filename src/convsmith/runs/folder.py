"""Creates and locks output folders. No task replaces a file that it did not write for the same input."""

import errno
import fcntl
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from convsmith.config.request import Request
from convsmith.config.root import CONFIG, Config
from convsmith.core.files import HELD_FOLDERS, LOCK, file_digest, write_file, write_json, writing
from convsmith.core.messages import UserError, info
from convsmith.data.identity import key_of
from convsmith.distributed.clusters import restart_count

RESULT = "result.json"
METRICS = "metrics.csv"
LOG = "log.csv"
CURVES = "curves.png"
ERROR_FILES = "per_class.csv", "predictions.csv", "confusion.png", "mistakes.png"
PER_CLASS, PREDICTIONS, CONFUSION, MISTAKES = ERROR_FILES
METRIC_FILES = {  # the table of each of these metrics, and any figure of it
    "ece": ("reliability.csv", "reliability.png"),
    "corruption_error": ("corruptions.csv",),
    "rotation_error": ("rotations.csv", "rotations.png"),
}
PICTURES = "pictures"
PLUGINS = "plugins"
LAST = "checkpoints/last.ckpt"
BEST = "checkpoints/best.ckpt"
_LEDGER = ".outputs.json"


def scoring_files(config: Config) -> list[str]:
    """The tables and figures that scoring the test images writes."""
    return [*ERROR_FILES, *(file for name in config.metric for file in METRIC_FILES.get(name, ()))]


def input_folder(config: Config) -> Path:
    """The one that `input` names, or else runs/."""
    given, *others = config.inputs or ["runs"]
    if others:
        task = config.task["name"]
        raise UserError(f"task={task} takes one folder as input=. Put the runs, or links to them, into one.")
    if not Path(given).is_dir():
        raise UserError(f"There is no folder {given}.")
    return Path(given).absolute()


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


def require_no_run(run_dir: str | Path | None, *other_files: str) -> None:
    if run_dir and any(Path(run_dir, name).exists() for name in (CONFIG, RESULT, METRICS, LOG, LAST, BEST)):
        raise UserError(f"{run_dir} already holds a run. Choose another run_dir, or continue it with resume=.")
    require_absent(run_dir, *other_files)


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


def is_locked(folder: Path) -> bool:
    """Whether another process is writing it. Asking takes no lock, and so turns no run away."""
    try:
        with (folder / LOCK).open("rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN) and error.filename is None
    return False


@contextmanager
def new_run(run_dir: str | None, label: str, *files: str) -> Iterator[Path]:
    """`files` are what will be written besides a run's own."""
    folder = make_folder(run_dir, label)
    with locked(folder):
        require_no_run(folder, *files)
        yield folder


def new_training_run(config: Config, plugins: Iterable[str]) -> AbstractContextManager[Path]:
    files = [CURVES, *scoring_files(config), *(f"{PLUGINS}/{name}" for name in plugins)]
    files += [] if config.logger.name == "local" else [PICTURES]
    return new_run(config.run_dir, f"{config.model.name}_{config.data.name}", *files)


@contextmanager
def task_outputs(run_dir: str | Path | None, label: str, source: object, patterns: Sequence[str]) -> Iterator[Path]:
    """Creates and locks a task's folder, and refuses it if the task would replace a file that it did not write.

    Args:
        run_dir: The folder; None makes a new one under runs/.
        label: Ends the name of a new folder.
        source: Stands for the task and its input. The same source may write its files again.
        patterns: Match the files that the task writes.
    """
    folder = make_folder(str(run_dir) if run_dir else None, label)
    writer = f"{key_of(ascii(source).encode()):016x}"  # a digest, since the folder may be shared and paths are private

    def found() -> dict[str, list[str]]:
        paths = [path for pattern in patterns for path in folder.glob(pattern)]
        return {path.name: [writer, file_digest(path) if path.is_file() else ""] for path in paths}

    with locked(folder):
        ledger = {}
        with suppress(OSError, ValueError, TypeError, RecursionError):
            ledger = dict(json.loads((folder / _LEDGER).read_bytes()))
        for name, entry in found().items():
            if ledger.get(name) != entry:
                raise UserError(
                    f"{folder / name} exists, and is not what this task wrote for this input. "
                    "Remove it, or choose another run_dir."
                )
        try:
            yield folder
        finally:
            write_json(folder / _LEDGER, ledger | found())
    info(f"Wrote {folder}")


def _mark(request: Request) -> str:
    """A file name for this command of this job. A requeued job keeps its id."""
    command = os.environ.get("SLURM_CLUSTER_NAME"), request.arguments()
    return f".slurm-{os.environ['SLURM_JOB_ID']}-{hashlib.sha256(ascii(command).encode()).hexdigest()[:16]}"


def mark_for_requeue(folder: Path, request: Request) -> None:
    if "SLURM_JOB_ID" in os.environ:
        write_file(folder / _mark(request), "", shared=True)


def folder_before_requeue(request: Request, run_dir: str | Path | None) -> Path | None:
    """The folder that the command had before SLURM requeued its job. None if a person has started it."""
    if not restart_count():
        return None
    if run_dir and Path(run_dir, _mark(request)).exists():
        return Path(run_dir)
    parent = Path(run_dir).parent if run_dir else Path("runs").absolute()  # the name may hold the time
    marks = list(parent.glob(f"*/{_mark(request)}"))
    return max(marks, key=os.path.getmtime).parent if marks else None
