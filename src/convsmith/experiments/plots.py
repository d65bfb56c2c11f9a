"""A report's figures."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from convsmith.core.figures import figure, log_if_wide, series
from convsmith.experiments.groups import Group


def _legend_height(entries: int) -> float:
    return 0.18 * math.ceil(entries / 3)


def _legend(canvas: Figure, lines: dict[str, Line2D]) -> None:
    canvas.legend(list(lines.values()), [f" {name}" for name in lines], loc="outside lower center", ncols=3)


def _label(group: Group) -> str:
    return group.name + ("" if group.comparable else " (not comparable)")


def draw_mean_curves(path: Path, groups: Sequence[Group]) -> bool:
    """Training loss and test error by epoch: the mean over seeds, in a band of one deviation."""
    groups = [group for group in groups if group.size is None and any(r.curve("train_loss") for r in group.finished)]
    if not groups:
        return False
    with figure(path, 8, 3.2 + _legend_height(len(groups))) as canvas:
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
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        log_if_wide(panels["train_loss"], "y")
        _legend(canvas, lines)
    return True


def draw_error_against_parameters(path: Path, groups: Sequence[Group]) -> bool:
    """Means with bars of one deviation. Hollow marks are the published errors."""
    by_series: dict[str, list[Group]] = {}
    for group in groups:
        if group.results:
            joined = group.series if group.comparable and group.size is None else None
            by_series.setdefault(joined or _label(group), []).append(group)
    if not by_series:
        return False
    with figure(path, 7, 3.6 + _legend_height(len(by_series) + 1)) as canvas:
        axes, lines, hollow = canvas.subplots(), {}, {}
        for number, (name, members) in enumerate(by_series.items()):
            members.sort(key=lambda group: group.results[0].parameters)
            sizes = [group.results[0].parameters / 1e6 for group in members]
            errors = [estimate for group in members if (estimate := group.estimate("top1_error"))]
            style: dict[str, Any] = series(number) | ({"linestyle": ""} if len(members) == 1 else {})
            bars = [math.nan if error.deviation is None else error.deviation for error in errors]
            lines[name] = axes.errorbar(sizes, [error.mean for error in errors], bars, capsize=3, **style).lines[0]
            for size, group in zip(sizes, members, strict=True):
                if group.published:
                    axes.plot(size, group.published.top1_error, style["marker"], color=style["color"], mfc="none")
                    hollow["published"] = Line2D([], [], color="0.3", marker="o", linestyle="", markerfacecolor="none")
        axes.set(xlabel="Parameters (millions)", ylabel="Top-1 error (%)")
        axes.margins(0.1)
        log_if_wide(axes, "x")
        _legend(canvas, lines | hollow)
    return True
