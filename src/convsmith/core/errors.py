"""The failures that a person can act on. The command prints them as one message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

WORKER_KILLED = "A loader worker was killed, perhaps for lack of memory. Lower data.workers."
MEMORY_REMEDY = (
    "trainer.activation_checkpointing=true needs far less and gives the same gradients; "
    "trainer.accumulate=2 or more splits each batch."
)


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
        raise UserError(
            f'This needs the package {error.name}. In a convsmith checkout, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def damaged_on(source: object, *kinds: type[Exception]) -> Iterator[None]:
    """Turns these errors, while `source` is read, into a message that names it."""
    try:
        yield
    except kinds as error:
        raise UserError(f"{source} is damaged ({first_line(error)}).") from error


def require_format(path: object, version: object, newest: int) -> None:
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise NewerFormat(
            f"{path} has format version {version}, and this release reads up to {newest}. Upgrade convsmith."
        )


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
