"""The tables and figures behind our metrics: the reliability diagram, and the errors by corruption and by angle."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from convsmith.core.figures import figure, series
from convsmith.core.files import write_csv
from convsmith.core.messages import counted, info, show_table
from convsmith.runs.folder import METRIC_FILES
from convsmith.runs.result import MetricDetails, Table


@dataclass(frozen=True)
class Curve:
    """Two columns of a metric's table."""

    title: str
    x: str
    y: str
    x_label: str
    y_label: str
    has_diagonal: bool = False  # on which it would be ideal

    def points(self, table: Table) -> tuple[list[float], list[float]]:
        rows = [row for row in table if row["images"]]
        return [float(row[self.x]) for row in rows], [float(row[self.y]) for row in rows]

    def draw(self, axes: Axes, tables: Mapping[str, Table]) -> dict[str, Line2D]:
        if self.has_diagonal:
            axes.plot([0, 100], [0, 100], color="0.7", linewidth=0.8)
        axes.set(xlabel=self.x_label, ylabel=self.y_label, title=self.title)
        return {
            name: axes.plot(*self.points(table), **series(number))[0]
            for number, (name, table) in enumerate(tables.items())
        }


CURVES = {
    "ece": Curve("Reliability", "confidence", "accuracy", "Mean confidence in a bin (%)", "Accuracy (%)", True),
    "rotation_error": Curve("Error by angle", "angle", "top1_error", "Rotation (degrees)", "Top-1 error (%)"),
}


def write_metric_files(folder: Path, details: Mapping[str, MetricDetails]) -> None:
    for name, (table_file, *figure_files) in METRIC_FILES.items():
        if name in details and (table := details[name].table):
            write_csv(folder / table_file, table)
            for file in figure_files:
                with figure(folder / file, 4.5, 4, pdf=False) as canvas:
                    CURVES[name].draw(canvas.subplots(), {name: table})


def show_details(details: Mapping[str, MetricDetails]) -> None:
    if corruptions := details.get("corruption_error"):
        show_table([{key: value for key, value in row.items() if key != "images"} for row in corruptions.table])
    if latency := details.get("latency_ms"):
        info(f"latency_ms was timed on {timed_on(latency)}.")


def timed_on(details: MetricDetails) -> str:
    return f"{details.device}, with {counted(details.settings.get('threads', 1), 'CPU thread')}"
