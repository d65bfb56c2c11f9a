"""A report's figures."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from convsmith.core.figures import figure, log_if_wide, series
from convsmith.core.intervals import half_width
from convsmith.reports.groups import Group
from convsmith.reports.naming import group_by_method
from convsmith.reports.tables import is_in_percent, metric_label

_COSTS = {"parameters": "Parameters (millions)", "flops": "Multiply-adds for one image (millions)"}
_MOST_ROWS = 60
_MOST_NAMED = 40  # in a legend
_MOST_BANDS = 8  # more would hide the lines
_LEGEND_WIDTH = 100  # characters
_FRACTION = "data.train_fraction"


def _legend_columns(names: Iterable[str]) -> int:
    return max(1, min(4, 100 // (max(map(len, names)) + 8)))


def legend_height(names: Sequence[str]) -> float:
    return 0.18 * sum(len(textwrap.wrap(name, _LEGEND_WIDTH)) for name in names) / _legend_columns(names) + 0.1


def add_legend(canvas: Figure, lines: dict[str, Line2D]) -> None:
    labels = [f" {textwrap.fill(name, _LEGEND_WIDTH)}" for name in lines]
    canvas.legend(list(lines.values()), labels, loc="outside lower center", ncols=_legend_columns(lines))


def baseline_of(group: Group, groups: Sequence[Group]) -> Group | None:
    name = group.comparison and (group.comparison.group or group.comparison.baseline)
    return next((other for other in groups if name in (other.name, other.row) and other.size == group.size), None)


def _label(group: Group, groups: Sequence[Group]) -> str:
    """Its name, whether it is a baseline, and its own baseline if the rows have several."""
    baselines = {other.comparison.baseline for other in groups if other.comparison}
    marks = ["baseline"] if baselines & {group.name, group.row} else []
    if group.comparison and len(baselines) > 1:
        marks.append(f"against {group.comparison.baseline}")
    if group.published and not group.comparable:
        marks.append("not comparable")
    return f"{group.name} ({', '.join(marks)})" if marks else group.name


def draw_mean_curves(path: Path, groups: Sequence[Group]) -> bool:
    """Training loss and test error by epoch: the mean over seeds, in a band of one deviation. Of the first rows."""
    having = (group for group in groups if group.size is None and any(r.curve("train_loss") for r in group.finished))
    groups, all_groups = list(islice(having, _MOST_NAMED)), groups
    labels = {group.name: _label(group, all_groups) for group in groups}
    if not groups:
        return False
    with figure(path, 8, 3.2 + legend_height([labels[group.name] for group in groups])) as canvas:
        split = groups[0].split
        errors = "test_top1_error" if split == "test" else "val_top1_error"
        panels = dict(zip(("train_loss", errors), canvas.subplots(1, 2), strict=True))
        lines = {}
        for number, group in enumerate(groups):
            for column, axes in panels.items():
                curves = np.array(list(zip(*group.curves(column), strict=False)))  # as far as the shortest seed
                if not curves.size:
                    continue
                epochs, mean, style = np.arange(len(curves)) + 1, curves.mean(1), series(number)
                style |= {"marker": ""} if len(mean) > 30 else {}
                style |= {"linewidth": 2.8} if "(baseline" in labels[group.name].removeprefix(group.name) else {}
                (lines[labels[group.name]],) = axes.plot(epochs, mean, **style)
                if curves.shape[1] > 1 and len(groups) <= _MOST_BANDS:
                    band = curves.std(1, ddof=1)
                    axes.fill_between(epochs, mean - band, mean + band, color=style["color"], alpha=0.15, linewidth=0)
        for axes, label in zip(panels.values(), ("Training loss", metric_label("top1_error", split)), strict=True):
            axes.set(xlabel="Epoch", ylabel=label)
            axes.locator_params("x", integer=True, min_n_ticks=1)
        log_if_wide(panels["train_loss"], "y")
        add_legend(canvas, lines)
    return True


def draw_error_against(cost: str, path: Path, groups: Sequence[Group]) -> bool:
    """`cost` is parameters or flops. Means have bars of one deviation. Hollow marks are the published errors.

    A thin line joins each row to its baseline.
    """
    by_series: dict[str, list[Group]] = {}
    for group in groups:
        if group.values() and (group.size is None or cost == "parameters"):
            joined = group.series if group.comparable and group.size is None else None
            by_series.setdefault(joined or _label(group, groups), []).append(group)
    if not by_series:
        return False
    if len(by_series) > _MOST_NAMED:
        _draw_unnamed(cost, path, [group for members in by_series.values() for group in members])
        return True
    with figure(path, 7, 3.6 + legend_height([*by_series, "published"])) as canvas:
        axes, lines, hollow = canvas.subplots(), {}, {}
        for number, (name, members) in enumerate(by_series.items()):
            members.sort(key=lambda group: getattr(group.results[0], cost))
            sizes = [getattr(group.results[0], cost) / 1e6 for group in members]
            errors = [estimate for group in members if (estimate := group.estimate("top1_error"))]
            style: dict[str, Any] = series(number) | ({"linestyle": ""} if len(members) == 1 else {})
            bars = [math.nan if error.deviation is None else error.deviation for error in errors]
            lines[name] = axes.errorbar(sizes, [error.mean for error in errors], bars, capsize=3, **style).lines[0]
            for size, group in zip(sizes, members, strict=True):
                if group.published:
                    axes.plot(size, group.published.top1_error, style["marker"], color=style["color"], mfc="none")
                    hollow["published"] = Line2D([], [], color="0.3", marker="o", linestyle="", markerfacecolor="none")
        drawn = [group for members in by_series.values() for group in members]
        for pair in ((group, baseline) for group in drawn if (baseline := baseline_of(group, drawn))):
            ends = [(getattr(one.results[0], cost) / 1e6, np.mean(one.values())) for one in pair]
            hollow["to its baseline"] = axes.plot(*zip(*ends, strict=True), color="0.75", linewidth=0.7, zorder=1)[0]
        axes.set(xlabel=_COSTS[cost], ylabel=metric_label("top1_error", groups[0].split))
        axes.margins(0.1)
        log_if_wide(axes, "x")
        add_legend(canvas, lines | hollow)
    return True


def _draw_unnamed(cost: str, path: Path, groups: Sequence[Group]) -> None:
    with figure(path, 7, 4) as canvas:
        axes = canvas.subplots()
        sizes = [getattr(group.results[0], cost) / 1e6 for group in groups]
        axes.plot(sizes, [np.mean(group.values()) for group in groups], "o", alpha=0.5)
        axes.set(xlabel=_COSTS[cost], ylabel=metric_label("top1_error", groups[0].split), title="Each row's mean")
        log_if_wide(axes, "x")


def draw_error_against_fraction(path: Path, groups: Sequence[Group]) -> bool:
    """A line for the rows that differ in `data.train_fraction` alone, with bars of one deviation."""
    scored = [
        group for group in groups if group.values(group.metric) and group.size is None and group.finished[0].config
    ]
    configs = [config for group in scored if (config := group.finished[0].config)]
    fractions = [config.data.train_fraction for config in configs]
    if not all(isinstance(value, int | float) for value in fractions) or len(set(fractions)) < 2:
        return False
    lines_of: dict[str, list[int]] = {}
    if all(_FRACTION in group.cell for group in scored):  # what else differs was tuned or matched
        for place, group in enumerate(scored):
            others = " ".join(f"{key}={value}" for key, value in group.cell.items() if key != _FRACTION)
            lines_of.setdefault(others or configs[place].model.name, []).append(place)
    else:
        lines_of = {name: places for name, _, places in group_by_method(configs, ignore=[_FRACTION])}
    with figure(path, 6, 3.4 + legend_height([*lines_of, "baseline"])) as canvas:
        axes, lines, metric = canvas.subplots(), {}, scored[0].metric
        for number, (name, places) in enumerate(lines_of.items()):
            points = sorted((configs[place].data.train_fraction, scored[place].values(metric)) for place in places)
            means = [np.mean(values) for _, values in points]
            bars = [float(np.std(values, ddof=1)) if len(values) > 1 else math.nan for _, values in points]
            lines[name] = axes.errorbar([x for x, _ in points], means, bars, capsize=3, **series(number)).lines[0]
        for group, config in zip(scored, configs, strict=True):
            if any(baseline_of(other, scored) is group for other in scored):
                point = config.data.train_fraction, np.mean(group.values(metric))
                (lines["baseline"],) = axes.plot(*point, "ko", markersize=11, markerfacecolor="none")
        axes.set(xlabel="Share of the training images", ylabel=metric_label(metric, scored[0].split))
        log_if_wide(axes, "x")
        add_legend(canvas, lines)
    return True


def draw_seeds(path: Path, groups: Sequence[Group]) -> bool:
    """Every seed as a dot, with the 95% interval of the mean; beside it, that of the difference from the baseline."""
    shown = [group for group in groups if group.values(group.metric)][:_MOST_ROWS]
    if not shown:
        return False
    metric, split = shown[0].metric, shown[0].split
    panels = 2 if any(group.comparison and group.comparison.difference for group in shown) else 1
    names = [textwrap.fill(_label(group, groups), 40) for group in shown]
    spacing = 0.16 + 0.16 * max(name.count("\n") + 1 for name in names)
    with figure(path, 2.9 + 2.6 * panels, 0.9 + spacing * len(shown)) as canvas:
        errors, *differences = canvas.subplots(1, panels, sharey=True, squeeze=False)[0]
        for place, group in enumerate(shown):
            values = group.values(metric)
            errors.errorbar(np.mean(values), place + 0.15, xerr=half_width(values), fmt="k|", markersize=8)
            errors.plot(values, [place - 0.15] * len(values), "o", color=series(0)["color"], alpha=0.7)
            if baseline := baseline_of(group, shown):
                errors.vlines(np.mean(baseline.values(metric)), place - 0.5, place + 0.5, "0.6", linewidth=1, zorder=1)
            if group.comparison and (found := group.comparison.difference):
                width = None if found.high is None else found.high - found.value
                settled = width is not None and width < abs(found.value)
                fill = series(1)["color"] if settled else "white"
                differences[0].errorbar(found.value, place, xerr=width, fmt="o", color=series(1)["color"], mfc=fill)
        errors.set_yticks(range(len(shown)), names)
        key = "seeds, and their mean's 95% interval" + ("\ngrey: the baseline's mean" if differences else "")
        errors.set(xlabel=f"{metric_label(metric, split)}\n{key}", ylim=(len(shown) - 0.5, -0.5))
        errors.locator_params("x", nbins=4)
        for axes in differences:
            axes.axvline(0, color="black", linewidth=0.8)
            unit = " (points)" if is_in_percent(metric) else ""
            axes.set_xlabel(f"Difference from the baseline{unit}\n95% interval\nhollow unless it excludes 0")
            axes.locator_params("x", nbins=4)
    return True
