"""A task's files in a folder that may hold others. A task replaces only what it wrote itself for the same input."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from convsmith.core.console import info
from convsmith.core.errors import UserError
from convsmith.core.files import file_digest, write_json
from convsmith.data.identity import key_of
from convsmith.runs.folder import locked, make_folder

_LEDGER = ".outputs.json"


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
