"""task=diff"""

import difflib
from pathlib import Path

from convsmith.config.compose import Job
from convsmith.config.root import CONFIG
from convsmith.core.files import read_bytes, write_csv
from convsmith.core.messages import UserError, info, show_fields, show_table
from convsmith.reports.naming import as_typed
from convsmith.runs.differences import CODE, DATA, METHOD, VERSIONS, Change, changes_between, unrecorded
from convsmith.runs.folder import PLUGINS, task_outputs
from convsmith.runs.stored import StoredRun, read_run

_TABLE = "diff.csv"
_MOST_LINES = 200  # of each plugin's changes


def run(job: Job, _: object) -> None:
    if len(job.config.inputs) != 2:
        raise UserError("task=diff takes two run folders, as input=[A,B].")
    one, other = (_read(Path(folder)) for folder in job.config.inputs)
    changes = changes_between(one, other)
    rows = [
        {"in": change.section, "what": change.what, "A": as_typed(change.before), "B": as_typed(change.after)}
        for change in [*changes, *_outcomes(one, other)]
    ]
    show_fields({"A": one.folder, "B": other.folder})
    info()
    show_table(rows)
    if one.result and other.result:
        unknown = unrecorded(one.result, other.result)
        in_doubt = {change.section for change in changes} | {section for section, _ in unknown}
        if same := [section for section in (METHOD, CODE, DATA, VERSIONS) if section not in in_doubt]:
            info(f"The same in both: {', '.join(same)}.")
        if unknown:
            info(f"Not recorded by both: {', '.join(what for _, what in unknown)}.")
    else:
        info("One of them has no result, so only their configs are compared.")
    _show_edited_plugins(one.folder / PLUGINS, other.folder / PLUGINS)
    if job.config.run_dir:
        with task_outputs(job.config.run_dir, "diff", ("diff", job.config.inputs), [_TABLE]) as folder:
            write_csv(folder / _TABLE, rows)


def _read(folder: Path) -> StoredRun:
    if not (folder / CONFIG).is_file():
        raise UserError(f"There is no run in {folder}: it has no {CONFIG}. task=runs lists the runs below a folder.")
    run = read_run(folder)
    if run.fault:
        raise UserError(run.fault)
    return run


def _outcomes(one: StoredRun, other: StoredRun) -> list[Change]:
    """The lines for their states and scores, which are shown whether they differ or not."""
    scores = [run.result.scores() if run.result else {} for run in (one, other)]
    lines = [Change("result", "status", one.status, other.status)]
    for name in scores[0] | scores[1]:
        lines.append(Change("result", name, *(f"{found[name]:.6g}" if name in found else "-" for found in scores)))
    return lines


def _show_edited_plugins(one: Path, other: Path) -> None:
    """From the copies that the runs have kept, as text."""
    for name in sorted({file.name for file in one.glob("*.py")} & {file.name for file in other.glob("*.py")}):
        before, after = (
            read_bytes(folder / name).decode(errors="replace").expandtabs().splitlines() for folder in (one, other)
        )
        lines = list(difflib.unified_diff(before, after, f"A/{name}", f"B/{name}", n=2, lineterm=""))
        if lines:
            info("\n".join(["", *lines[:_MOST_LINES], *(["…"] if len(lines) > _MOST_LINES else [])]))
