"""report.html: one file with its script, style and images inside. Jinja escapes all text, and BokehJS draws."""

import base64
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from convsmith import __version__
from convsmith.core.messages import duration
from convsmith.evaluation.metric_files import CURVES
from convsmith.reports.charts import MOST_STRIPS, chart_data
from convsmith.reports.disagreements import disagreements
from convsmith.reports.further import corruption_table, interval_table
from convsmith.reports.grid import grid_table
from convsmith.reports.groups import Group
from convsmith.reports.tables import TEXT_COLUMNS, for_reading, further_metrics, metric_style
from convsmith.runs.stored import StoredRun

_FIRST_COLUMNS = "Row", "Top-1 error (%)", "Against baseline", "Verdict", "n"
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Preface:
    """What a report says besides its rows. All of it is plain text."""

    title: str
    notes: Sequence[str]
    commands: Sequence[str]  # that repeat it all
    verdicts: Sequence[tuple[str, str]] = ()  # each row's outcome, and its sentence


def web_page(preface: Preface, groups: Sequence[Group], photographs: bool) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    files = [_bokeh_folder() / "bokeh.min.js", _bokeh_folder() / "bokeh-api.min.js", _TEMPLATES / "report.js"]
    scripts = [file.read_text("utf-8") for file in files]
    data = chart_data(groups)
    return environment.get_template("report.html").render(
        preface=preface,
        version=__version__,
        text_columns=TEXT_COLUMNS,
        table=list(map(_with_errors_first, for_reading(groups))),
        grid=grid_table(groups),
        runs=_run_table(groups),
        intervals=interval_table(groups),
        corruptions=corruption_table(groups),
        metric_curves={name: CURVES[name] for name in data["metricCurves"]},
        disagreements=disagreements(groups, photographs),
        most_strips=MOST_STRIPS,
        data=data,
        scripts=scripts,
        allowed_scripts=list(map(_digest, scripts)),
    )


def _bokeh_folder() -> Path:
    """Only Bokeh's scripts are needed, so it is not imported."""
    return Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))


def _with_errors_first(line: dict[str, str]) -> dict[str, str]:
    """A phone shows only the first columns."""
    return {key: line[key] for first in _FIRST_COLUMNS for key in line if key.partition(" in ")[0] == first} | line


def _digest(script: str) -> str:
    """As a Content-Security-Policy names a script. The browser then runs no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _run_table(groups: Sequence[Group]) -> list[dict[str, str]]:
    """A line for each seed, finished or not."""
    columns = {"top1_error": "Top-1 error (%)", "loss": "Loss"} | {name: name for name in further_metrics(groups)}
    parents = [run.folder.parent for group in groups for seed in group.runs for run in seed.folds or [seed]]
    root = os.path.commonpath(parents) if parents else "."
    return [_run_line(group, run, columns, root) for group in groups for run in group.runs]


def _run_line(group: Group, run: StoredRun, columns: dict[str, str], root: str) -> dict[str, str]:
    result, seeded = run.result, run.result or run.note
    scores = result.scores(group.size) if result and run.status == "finished" else {}
    line = {"Row": group.name, "Seed": str(seeded.seed) if seeded else "", "State": run.state}
    for name, column in columns.items():
        line[column] = format(scores[name], metric_style(name)) if name in scores else ""
    line["Time"] = duration(result.seconds) if result and result.seconds else ""
    line["Folder"] = ", ".join(os.path.relpath(fold.folder, root) for fold in run.folds or [run])
    return line
