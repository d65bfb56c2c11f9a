"""Deleting one residual unit at a time (Veit et al., 2016, as on the PyramidNet poster)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from convsmith.core.figures import figure, series
from convsmith.models.backbone import Deletable


@dataclass(frozen=True)
class Lesions:
    name: str
    intact: float  # top-1 errors
    deleted: list[float]
    downsamples: list[bool]


@contextmanager
def deleted(unit: Deletable) -> Iterator[None]:
    unit.deleted = True
    try:
        yield
    finally:
        unit.deleted = False


def draw_lesions(path: Path, studies: Sequence[Lesions]) -> None:
    with figure(path, 7, 3.4 + 0.1 * len(studies)) as canvas:
        axes, handles = canvas.subplots(), []
        ring: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "linestyle": ""}
        for number, study in enumerate(studies):
            style = series(number)
            handles += axes.plot(range(1, len(study.deleted) + 1), study.deleted, **style)
            axes.axhline(study.intact, color=style["color"], linestyle="--", linewidth=0.9)
            for unit, (error, downsamples) in enumerate(zip(study.deleted, study.downsamples, strict=True), 1):
                if downsamples:
                    axes.plot(unit, error, color=style["color"], **ring)
        axes.set(xlabel="Deleted unit", ylabel="Test error (%)", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        handles += [Line2D([], [], color="0.3", linestyle="--", linewidth=0.9), Line2D([], [], color="0.3", **ring)]
        labels = [*(f" {study.name}" for study in studies), " no unit deleted", " downsampling unit"]
        canvas.legend(handles, labels, loc="outside lower center", ncols=2)
