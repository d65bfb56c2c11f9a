"""What a person reads: progress, tables, failures without a traceback, and none of the libraries' idle messages."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from typing import Any, TypeVar

from prettytable import PrettyTable
from tqdm import tqdm

WORKER_KILLED = "A loader worker was killed, perhaps for lack of memory. Lower data.workers."
MEMORY_REMEDY = (
    "trainer.activation_checkpointing=true needs far less and gives the same gradients; "
    "trainer.accumulate=2 or more splits each batch."
)
T = TypeVar("T")
# The libraries' messages that tell our users nothing. The start of each warning's text, as a regular expression.
_WARNINGS = (
    # Lightning's advice on what the command has decided already
    r"Checkpoint directory .* exists and is not empty",
    r"GPU available but not used",
    r"Found \d+ module\(s\) in eval mode at the start of training",  # recipe.freeze
    r"The number of training batches .* is smaller than the logging interval",
    r"The `srun` command is available on your system but is not used",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # data.workers is the user's choice
    r"This DataLoader will create \d+ worker processes",
    # Pillow, on files whose pixels are good, and on sizes for which we have a limit of our own
    r"(Possibly )?[Cc]orrupt EXIF data",
    r"Image size \(\d+ pixels\) exceeds limit",
    r"Palette images with Transparency expressed in bytes",
    # What we call because older releases of PyTorch have nothing else
    r"`broadcast_buffers` is deprecated",
    r"Please use the new API settings to control TF32",
    r"torch\.distributed\.nn\.functional\.all_reduce is deprecated",
)
# Loggers, and the least level that is shown of each. Our header says what their greetings do.
_LOGGERS = {
    "lightning.pytorch.utilities.rank_zero": logging.WARNING,
    "lightning.fabric.utilities.distributed": logging.WARNING,
    "lightning.pytorch.accelerators.cuda": logging.WARNING,
    "mlflow.store.db.utils": logging.WARNING,
    "torch.onnx._internal.exporter._registration": logging.ERROR,  # operators that no network of ours has
    "torch.utils.flop_counter": logging.ERROR,  # that Triton is absent
}


class UserError(ValueError):
    """Bad input or a bad environment. The message names the cause and the remedy."""


class EchoedError(UserError):
    """An error that another process of the same job reports."""


class NoTrainingImages(UserError):
    """The data can serve evaluation alone."""


class NewerFormat(UserError):
    """A later release wrote the file."""


class Resumable(UserError):
    """The run has stopped, and can go on once the cause is gone."""


class Interrupted(BaseException):
    """A signal ended the work in good order."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


class Aborted(Interrupted):
    """A second signal ended the work before it could be saved."""


def suggest(word: str, choices: Iterable[str], likeness: float = 0.75, otherwise: str = "") -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    names = sorted(choices)
    nearest = get_close_matches(word, names, n=1, cutoff=likeness)
    return f"Did you mean {nearest[0]}?" if nearest else otherwise or f"Choose from: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f'This needs the package {error.name}. In a checkout, run: pip install ".[{extra}]"') from error


@contextmanager
def damaged_on(source: object, *kinds: type[Exception]) -> Iterator[None]:
    """Turns these errors, while `source` is read, into a message that names it."""
    try:
        yield
    except kinds as error:
        raise UserError(f"{source} is damaged ({first_line(error)}).") from error


def require_format(path: object, version: object, newest: int) -> None:
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise NewerFormat(f"{path} has format version {version}; this release reads up to {newest}. Upgrade convsmith.")


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turns the ways of running out of memory into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        text = str(error)
        if "DataLoader worker" in text:
            raise Resumable(WORKER_KILLED) from error
        if not (isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text):
            raise
        raise UserError(f"Memory ran out. {MEMORY_REMEDY}") from error


def debugging() -> bool:
    return os.environ.get("CONVSMITH_DEBUG", "0") != "0"


def info(text: str = "") -> None:
    tqdm.write(_printable(text), file=sys.stdout)
    sys.stdout.flush()


def warn(text: str) -> None:
    tqdm.write(_printable(text), file=sys.stderr)
    sys.stderr.flush()


def _printable(text: str) -> str:
    """File and class names may hold control characters or undecodable bytes: show those as escapes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """A bar in a terminal, and nothing in a log."""
    return tqdm(items, desc=label, total=total, disable=None, leave=False, dynamic_ncols=True)


def show_fields(fields: Mapping[str, Any]) -> None:
    _show_columns([[name, str(value)] for name, value in fields.items()])


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    _show_columns([columns, *([_cell(row.get(column)) for column in columns] for row in rows)])


def _show_columns(lines: list[list[str]]) -> None:
    table = PrettyTable(header=False, border=False, align="l", padding_width=0, right_padding_width=2)
    table.add_rows([list(map(_printable, line)) for line in lines])
    info("\n".join(line.rstrip() for line in table.get_string().splitlines()))


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.2f}"
    return f"{value:,}" if type(value) is int else str(value)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.1f} days"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Warning filters and loggers are as before once the block ends."""
    with warnings.catch_warnings(), ExitStack() as undo:
        if not debugging():
            for text in _WARNINGS:
                warnings.filterwarnings("ignore", text)
            for logger in map(logging.getLogger, _LOGGERS):
                # A filter, because the libraries set their loggers' levels themselves when they are imported.
                least_level = lambda record: record.levelno >= _LOGGERS[record.name]  # noqa: E731
                logger.addFilter(least_level)
                undo.callback(logger.removeFilter, least_level)
        yield
