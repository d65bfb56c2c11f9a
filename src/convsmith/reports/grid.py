"""The rows of two swept keys as a grid: a table and a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.patches import Rectangle

from convsmith.core.figures import figure
from convsmith.reports.groups import Group
from convsmith.reports.tables import metric_label, metric_style, spread


@dataclass(frozen=True)
class _Grid:
    keys: list[str]  # down, and across
    down: list[str]
    across: list[str]
    cells: dict[tuple[str, ...], Group]
    baselines: set[str]

    def text(self, down: str, across: str) -> str:
        group = self.cells.get((down, across))
        if not (group and (estimate := group.estimate(group.metric))):
            return ""
        mark = " (baseline)" if self.baselines & {group.name, group.row} else ""
        return spread(estimate.mean, estimate.deviation, metric_style(group.metric)) + mark


def _grid_of(groups: Sequence[Group]) -> _Grid | None:
    """None unless the rows differ in exactly two keys."""
    groups = [group for group in groups if group.values(group.metric)]
    keys = list(groups[0].cell) if groups else []
    cells = {tuple(group.cell.values()): group for group in groups if list(group.cell) == keys}
    if len(keys) != 2 or len(cells) < len(groups):
        return None
    down, across = map(_in_order, zip(*cells, strict=True))
    baselines = {group.comparison.baseline for group in groups if group.comparison}
    return _Grid(keys, down, across, cells, baselines) if min(len(down), len(across)) > 1 else None


def _in_order(values: Sequence[str]) -> list[str]:
    try:
        return sorted(set(values), key=float)
    except ValueError:
        return list(dict.fromkeys(values))


def grid_table(groups: Sequence[Group]) -> list[dict[str, str]]:
    """Empty if they are no grid."""
    if (grid := _grid_of(groups)) is None:
        return []
    corner, (first, second) = metric_label(groups[0].metric, groups[0].split), grid.keys
    return [
        {corner: f"{first}={down}", **{f"{second}={across}": grid.text(down, across) for across in grid.across}}
        for down in grid.down
    ]


def draw_grid(path: Path, groups: Sequence[Group]) -> bool:
    if (grid := _grid_of(groups)) is None:
        return False
    metric, means = groups[0].metric, np.full((len(grid.down), len(grid.across)), np.nan)
    for (down, across), group in grid.cells.items():
        means[grid.down.index(down), grid.across.index(across)] = np.mean(group.values(metric))
    with figure(path, 2.4 + 1.15 * len(grid.across), 1.3 + 0.5 * len(grid.down)) as canvas:
        axes = canvas.subplots()
        low, high = np.nanmin(means), np.nanmax(means)
        axes.imshow(means, cmap="Blues", vmin=low, vmax=low + 2 * (high - low), aspect="auto")  # light enough for text
        for row, column in np.ndindex(means.shape):
            text = grid.text(grid.down[row], grid.across[column])
            axes.text(column, row, text.replace(" (", "\n("), ha="center", va="center", fontsize=8)
            if text.endswith(")"):
                axes.add_patch(Rectangle((column - 0.48, row - 0.46), 0.96, 0.92, fill=False))
        axes.set_xticks(range(len(grid.across)), [fill(value, 14) for value in grid.across])
        axes.set_yticks(range(len(grid.down)), [fill(value, 20) for value in grid.down])
        axes.set(ylabel=grid.keys[0], xlabel=grid.keys[1], title=metric_label(metric, groups[0].split))
        axes.grid(False)
    return True
