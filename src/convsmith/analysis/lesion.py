"""Deleting one residual unit at a time (Veit et al., 2016, as on the PyramidNet poster)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from convsmith.core.figures import figure, series


@dataclass(frozen=True)
class Lesions:
    name: str
    errors: np.ndarray  # top-1, a row for each seed: with every unit, then without each in turn
    downsamples: list[bool]

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.errors.mean(0))

    @property
    def deviations(self) -> np.ndarray | None:
        return self.errors.std(0, ddof=1) if len(self.errors) > 1 else None


def _label(study: Lesions) -> str:
    return f" {study.name}" + (f", mean ± deviation of {len(study.errors)} seeds" if len(study.errors) > 1 else "")


def draw_lesions(path: Path, studies: Sequence[Lesions]) -> None:
    with figure(path, 7, 3.4 + 0.18 * len(studies)) as canvas:
        axes, handles = canvas.subplots(), []
        ring: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "linestyle": ""}
        for number, study in enumerate(studies):
            style = series(number)
            units, means = range(1, len(study.means)), study.means[1:]
            handles += axes.plot(units, means, **style)
            if study.deviations is not None:
                band = study.deviations[1:]
                axes.fill_between(units, means - band, means + band, color=style["color"], alpha=0.15, linewidth=0)
            axes.axhline(study.means[0], color=style["color"], linestyle="--", linewidth=0.9)
            for unit, (error, downsamples) in enumerate(zip(means, study.downsamples, strict=True), 1):
                if downsamples:
                    axes.plot(unit, error, color=style["color"], **ring)
        axes.set(xlabel="Deleted unit", ylabel="Test error (%)", ylim=(0, None))
        axes.locator_params("x", integer=True)
        handles += [Line2D([], [], color="0.3", linestyle="--", linewidth=0.9), Line2D([], [], color="0.3", **ring)]
        labels = [*map(_label, studies), " no unit deleted", " downsampling unit"]
        canvas.legend(handles, labels, loc="outside lower center", ncols=2 if max(map(len, labels)) < 50 else 1)
