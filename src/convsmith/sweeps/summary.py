"""How a sweep ends: a table, summary.csv and an exit code."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convsmith.core.console import info, show_table
from convsmith.core.errors import Interrupted, UserError
from convsmith.core.files import write_csv
from convsmith.runs.folder import locked, make_folder, require_absent
from convsmith.runs.notes import NOTE
from convsmith.runs.stored import StoredRun, find_runs

_OF_THE_RESULT = ("top1_error", "top5_error", "loss", "epochs", "parameters")


@contextmanager
def sweeping(folder: Path, token: str) -> Iterator[None]:
    """Hold the sweep's folder, and sum up the jobs that carry `token` when the block ends."""
    with locked(make_folder(str(folder), "")):
        if not any(folder.glob(f"*/{NOTE}")):  # so it is no sweep's
            require_absent(folder, "summary.csv")
        try:
            yield
        except Interrupted:
            _sum_up(folder, token)
            info(f"To go on, repeat the command with {shlex.quote(f'run_dir={folder}')}")
            raise
        runs = _sum_up(folder, token)
    if failed := [run for run in runs if run.status != "finished"]:
        raise UserError(f"{len(failed)} of {len(runs)} jobs did not finish. Their errors are above.")


def _sum_up(folder: Path, token: str) -> list[StoredRun]:
    everything = [run for run in find_runs(folder) if run.note]
    mine = [run for run in everything if run.note and run.note.sweep == token]
    if mine:
        write_csv(folder / "summary.csv", [_row(run) for run in everything])
        info()
        show_table([_row(run) for run in mine])
        info(f"Wrote {folder / 'summary.csv'}")
    return mine


def _row(run: StoredRun) -> dict[str, Any]:
    assert run.note is not None
    validation = {"val_top1_error": run.result.validation["top1_error"]} if run.result and run.result.validation else {}
    figures = {key: getattr(run.result, key, None) for key in _OF_THE_RESULT}
    figures |= run.result.metrics if run.result else {}
    return {"folder": run.folder.name, "job": run.note.name, "status": run.status, **figures, **validation}
