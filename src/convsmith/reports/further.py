"""A report's tables and figures of `metrics=`."""

from collections.abc import Sequence
from pathlib import Path

from convsmith.core.figures import figure
from convsmith.evaluation.metric_files import CURVES, timed_on
from convsmith.reports.groups import Group
from convsmith.reports.plots import add_legend, legend_height
from convsmith.reports.tables import CORRUPTED, further_metrics, intervals, metric_style, with_interval
from convsmith.runs.result import Table, unlike_in

_MOST_LINES = 14


def interval_table(groups: Sequence[Group]) -> list[dict[str, str]]:
    """A line for each metric and row, without the columns that say nothing."""
    lines = []
    for metric in further_metrics(groups):
        style, results = metric_style(metric), [result for group in groups for result in group.results]
        unlike = unlike_in(metric, results)
        for group in groups:
            if estimate := group.estimate(metric):
                found = intervals(group, metric)
                low, high = found["low"], found["high"]
                line = {
                    "Metric": metric,
                    "Row": group.name,
                    "Mean": format(estimate.mean, style),
                    "95% interval": "" if low is None else f"{low:{style}} to {high:{style}}".replace("-", "−"),
                    "Against baseline": with_interval(
                        found["baseline_difference"], found["baseline_low"], found["baseline_high"], style
                    ),
                    "Measured": _how_measured(group, metric, unlike),
                }
                lines.append(line)
    kept = {key for line in lines for key, cell in line.items() if cell}
    return [{key: cell for key, cell in line.items() if key in kept} for line in lines]


def _how_measured(group: Group, metric: str, unlike: str | None) -> str:
    details = next((result.metric_details[metric] for result in group.results if metric in result.metric_details), None)
    if details is None:
        return ""
    notes = [f"on {timed_on(details)}"] if details.device else []
    if metric == "corruption_error" and group.split == "test" and (root := details.settings.get("root")):
        notes.append(f"on the files of {Path(root).name}")
    notes += [f"the rows differ in its {unlike}"] if unlike else []
    return "; ".join(notes)


def corruption_table(groups: Sequence[Group]) -> list[dict[str, str]]:
    """Each row's error by kind, as the mean of the five severities."""
    tables = tables_of("corruption_error", groups)
    kinds = dict.fromkeys(str(line["kind"]) for table in tables.values() for line in table)
    return [
        {
            CORRUPTED: name,
            **dict.fromkeys(kinds, ""),
            **{str(line["kind"]): f"{line['top1_error']:.2f}" for line in table},
        }
        for name, table in tables.items()
    ]


def tables_of(metric: str, groups: Sequence[Group]) -> dict[str, Table]:
    return {group.name: table for group in groups if (table := group.table(metric))}


def draw_metric(metric: str, path: Path, groups: Sequence[Group]) -> bool:
    """A line for each of the first rows."""
    tables = dict(list(tables_of(metric, groups).items())[:_MOST_LINES])
    if not tables:
        return False
    with figure(path, 6, 3.8 + legend_height(list(tables))) as canvas:
        add_legend(canvas, CURVES[metric].draw(canvas.subplots(), tables))
    return True
