"""task=runs"""

from pathlib import Path
from typing import Any

from convsmith.config.compose import Job
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError, counted, duration, info, show_table
from convsmith.core.schema import Name, OneOrMore, Schema
from convsmith.reports.listing import Line, chosen, in_order, with_settings
from convsmith.runs.folder import input_folder, require_no_run, task_outputs
from convsmith.runs.stored import find_runs

_TABLE = "runs.csv"
_LEFT_TO_THE_FILE = "top5_error", "mean_class_error", "loss", "flops"
_LONGEST_REMARK = 80


class Options(Schema):
    filter: Name | None
    sort: OneOrMore[Name]


def run(job: Job, options: Options) -> None:
    if others := job.request.without("task", "task.", "input", "run_dir", "plugins").overrides:
        raise UserError(f"task=runs does not read {others[0]}. To choose runs by it, type task.filter={others[0]}.")
    source = input_folder(job.config)
    require_no_run(job.config.run_dir)
    everything = [Line.of(run, source) for run in find_runs(source, at_any_depth=True)]
    if not everything:
        raise UserError(f"{source} holds no runs.")
    lines = in_order(everything, options.sort)
    rows = with_settings(chosen(lines, options.filter) if options.filter else lines)

    if rows:
        show_table(_without_idle_columns([_for_reading(line, name) for line, name, _ in rows]))
    info(f"{len(rows):,} of {counted(len(everything), 'run')}" if options.filter else counted(len(rows), "run"))
    with task_outputs(job.config.run_dir or Path(source, "report"), "runs", "runs", [_TABLE]) as folder:
        table = [line.columns | {"settings": settings} for line, _, settings in rows]
        write_csv(folder / _TABLE, table, columns=[*everything[0].columns, "settings"])


def _for_reading(line: Line, name: str) -> dict[str, Any]:
    row = {key: value for key, value in line.columns.items() if key not in _LEFT_TO_THE_FILE}
    seconds, remarks = row.pop("seconds"), (row.pop("remarks") or "").replace(f"{line.run.folder}/", "")
    row["date"] = row["date"] and row["date"][:16].replace("T", " ") + " UTC"
    row["seed"] = None if row["seed"] is None else str(row["seed"])
    return row | {
        "time": duration(seconds) if seconds else None,
        "settings": name or None,
        "remarks": remarks[:_LONGEST_REMARK] or None,
    }


def _without_idle_columns(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the columns that are empty or say nothing, and with the long ones last."""
    kept = [
        key
        for key in dict.fromkeys(key for row in rows for key in row)
        if any(row.get(key) is not None for row in rows)
    ]
    if all(row["task"] in ("train", None) for row in rows):
        kept = [key for key in kept if key != "task"]
    kept.sort(key=lambda key: key in ("settings", "remarks"))
    return [{key: row.get(key) for key in kept} for row in rows]
