"""The failures that a person can act on. The command prints them as one message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input or a bad environment. The message names the cause and the remedy."""


class Interrupted(BaseException):
    """A signal ended the work in good order."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them."""
    names = sorted(choices)
    nearest = get_close_matches(word, names, n=1, cutoff=0.75)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."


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
