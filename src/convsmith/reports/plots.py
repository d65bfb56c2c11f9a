"""A report's figures."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from convsmith.core.figures import figure, log_if_wide, series
from convsmith.core.intervals import half_width
from convsmith.reports.groups import Group

_COSTS = {"parameters": "Parameters (millions)", "flops": "Multiply-adds for one image (millions)"}
_MOST_ROWS = 60


def _legend_columns(names: Iterable[str]) -> int:
    return max(1, min(4, 100 // (max(map(len, names)) + 8)))


def _legend_height(names: Sequence[str]) -> float:
    return 0.18 * math.ceil(len(names) / _legend_columns(names))


def _legend(canvas: Figure, lines: dict[str, Line2D]) -> None:
    labels = [f" {name}" for name in lines]
    canvas.legend(list(lines.values()), labels, loc="outside lower center", ncols=_legend_columns(lines))


def _label(group: Group) -> str:
    """Beside a published error, a row says if it cannot be compared with that."""
    return group.name + (" (not comparable)" if group.published and not group.comparable else "")


def draw_mean_curves(path: Path, groups: Sequence[Group]) -> bool:
    """Training loss and test error by epoch: the mean over seeds, in a band of one deviation."""
    groups = [group for group in groups if group.size is None and any(r.curve("train_loss") for r in group.finished)]
    if not groups:
        return False
    with figure(path, 8, 3.2 + _legend_height(list(map(_label, groups)))) as canvas:
        panels = dict(zip(("train_loss", "test_top1_error"), canvas.subplots(1, 2), strict=True))
        lines = {}
        for number, group in enumerate(groups):
            for column, axes in panels.items():
                curves = np.array(list(zip(*filter(None, (run.curve(column) for run in group.finished)), strict=False)))
                if not curves.size:
                    continue
                epochs, mean, style = np.arange(len(curves)) + 1, curves.mean(1), series(number)
                (lines[_label(group)],) = axes.plot(epochs, mean, **style | ({"marker": ""} if len(mean) > 30 else {}))
                if curves.shape[1] > 1:
                    band = curves.std(1, ddof=1)
                    axes.fill_between(epochs, mean - band, mean + band, color=style["color"], alpha=0.15, linewidth=0)
        for axes, label in zip(panels.values(), ("Training loss", "Test error (%)"), strict=True):
            axes.set(xlabel="Epoch", ylabel=label)
            axes.locator_params("x", integer=True, min_n_ticks=1)
        log_if_wide(panels["train_loss"], "y")
        _legend(canvas, lines)
    return True


def draw_error_against(cost: str, path: Path, groups: Sequence[Group]) -> bool:
    """`cost` is parameters or flops. Means have bars of one deviation. Hollow marks are the published errors."""
    by_series: dict[str, list[Group]] = {}
    for group in groups:
        if group.values() and (group.size is None or cost == "parameters"):
            joined = group.series if group.comparable and group.size is None else None
            by_series.setdefault(joined or _label(group), []).append(group)
    if not by_series:
        return False
    with figure(path, 7, 3.6 + _legend_height([*by_series, "published"])) as canvas:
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
        axes.set(xlabel=_COSTS[cost], ylabel="Top-1 error (%)")
        axes.margins(0.1)
        log_if_wide(axes, "x")
        _legend(canvas, lines | hollow)
    return True


def draw_seeds(path: Path, groups: Sequence[Group]) -> bool:
    """Every seed as a dot, with the 95% interval of the mean; beside it, that of the difference from the baseline."""
    groups = [group for group in groups if group.values()][:_MOST_ROWS]
    if not groups:
        return False
    panels = 2 if any(group.comparison and group.comparison.difference for group in groups) else 1
    names = [textwrap.fill(_label(group), 40) for group in groups]
    spacing = 0.16 + 0.16 * max(name.count("\n") + 1 for name in names)
    with figure(path, 4.6 + 1.6 * panels, 0.9 + spacing * len(groups)) as canvas:
        errors, *differences = canvas.subplots(1, panels, sharey=True, squeeze=False)[0]
        for place, group in enumerate(groups):
            values = group.values()
            errors.errorbar(np.mean(values), place + 0.15, xerr=half_width(values), fmt="k|", markersize=8)
            errors.plot(values, [place - 0.15] * len(values), "o", color=series(0)["color"], alpha=0.7)
            if group.comparison and (found := group.comparison.difference):
                width = None if found.high is None else found.high - found.value
                settled = width is not None and width < abs(found.value)
                fill = series(1)["color"] if settled else "white"
                differences[0].errorbar(found.value, place, xerr=width, fmt="o", color=series(1)["color"], mfc=fill)
        errors.set_yticks(range(len(groups)), names)
        errors.set(xlabel="Top-1 error (%)\neach seed, and the mean's 95% interval", ylim=(len(groups) - 0.5, -0.5))
        for axes in differences:
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set_xlabel("Difference from the baseline (points)\n95% interval; hollow unless it excludes 0")
    return True
