"""The numbers that report.html draws. templates/report.js turns them into Bokeh's figures."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from convsmith.core.intervals import half_width
from convsmith.evaluation.metric_files import CURVES
from convsmith.reports.groups import Group
from convsmith.reports.plots import baseline_of
from convsmith.reports.tables import metric_label

MOST_STRIPS = 60  # rows in the figure of seeds
_MOST_POINTS = 500_000  # of all curves together, at about seven bytes each
_CURVES = {
    "test_top1_error": "Test error (%)",
    "val_top1_error": "Validation error (%)",
    "train_loss": "Training loss",
    "test_loss": "Test loss",
    "val_loss": "Validation loss",
    "train_top1_error": "Training error (%)",
}


def chart_data(groups: Sequence[Group]) -> dict[str, Any]:
    groups = [group for group in groups if group.values(group.metric)]
    metric, split = (groups[0].metric, groups[0].split) if groups else ("top1_error", "test")
    columns = [column for column in _CURVES if split == "test" or not column.startswith("test_")]
    curves = [{column: seeds for column in columns if (seeds := group.curves(column))} for group in groups]
    # A row of several seeds has a line for their mean too.
    lines = sum(len(seeds) + (len(seeds) > 1) for of_group in curves for seeds in of_group.values())
    points = max(2, _MOST_POINTS // max(lines, 1))
    rows = [_row(group, groups, of_group, points) for group, of_group in zip(groups, curves, strict=True)]
    return {
        "metric": metric_label(metric, split),
        "rows": rows,
        "curves": {column: _CURVES[column] for column in columns if any(column in found for found in curves)},
        "isThinned": any(max(map(len, seeds)) > points for found in curves for seeds in found.values()),
        "hasUnevenSeeds": any(len(set(map(len, seeds))) > 1 for found in curves for seeds in found.values()),
        "costs": list(dict.fromkeys(cost for row in rows for cost in row["costs"])),
        "metricCurves": {
            name: asdict(CURVES[name]) for name in CURVES if any(name in row["metricCurves"] for row in rows)
        },
        "mostStrips": MOST_STRIPS,
    }


def _row(group: Group, groups: Sequence[Group], curves: dict[str, list[list[float]]], points: int) -> dict[str, Any]:
    values, seeds = group.values(group.metric), [result.seed for result in group.results]
    baseline = baseline_of(group, groups) if group.comparison else None
    return {
        "name": group.name,
        "values": values,
        "seeds": seeds if len(seeds) == len(values) else [],
        "mean": fmean(values),
        "halfWidth": half_width(values),
        "baselineMean": fmean(baseline.values(group.metric)) if baseline else None,
        "costs": _costs(group),
        "curves": {column: _thinned(of_seeds, points) for column, of_seeds in curves.items()},
        "metricCurves": {name: curve.points(table) for name, curve in CURVES.items() if (table := group.table(name))},
    }


def _costs(group: Group) -> dict[str, float]:
    first, latency = group.results[0], group.estimate("latency_ms")
    seconds = [result.seconds for result in group.results if result.seconds]
    costs = {
        "Parameters": first.parameters,
        "Multiply-adds for one image": first.flops if group.size is None else None,
        "Training time (s)": fmean(seconds) if seconds else None,
        "Latency (ms)": latency.mean if latency else None,
    }
    return {name: cost for name, cost in costs.items() if cost}


def _thinned(seeds: list[list[float]], points: int) -> dict[str, Any]:
    """The mean goes as far as the shortest seed."""
    mean = np.mean([curve[: min(map(len, seeds))] for curve in seeds], 0).tolist()
    return {"mean": _line(mean, points), "seeds": [_line(curve, points) for curve in seeds] if len(seeds) > 1 else []}


def _line(curve: list[float], points: int) -> dict[str, Any]:
    """Every `stride`-th epoch, counted back from the last, so that there are at most so many `points`."""
    stride = math.ceil(len(curve) / points)
    first = (len(curve) - 1) % stride
    values = [float(f"{value:.4g}") if math.isfinite(value) else None for value in curve[first::stride]]
    return {"first": first + 1, "stride": stride, "values": values}
