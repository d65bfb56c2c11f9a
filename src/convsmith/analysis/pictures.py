"""Pictures of a network, of its images, and of its errors without each residual unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.lines import Line2D
from torch import Tensor
from torchvision.utils import make_grid

from convsmith.core.figures import figure, series, short
from convsmith.layers.steerable import is_spatial
from convsmith.models.classifier import Classifier


@torch.no_grad()
def draw_first_filters(path: Path, network: Classifier) -> None:
    filters = next(layer.weight for layer in network.modules() if is_spatial(layer))
    assert isinstance(filters, Tensor)
    grid = make_grid(filters.cpu(), math.isqrt(2 * len(filters)), 1, normalize=True, scale_each=True, pad_value=1)
    with figure(path, 6, 3.6, pdf=False) as canvas:
        axes = canvas.subplots()
        axes.imshow(grid.permute(1, 2, 0).numpy(), interpolation="nearest")
        axes.set_title("Filters of the first layer, each scaled to its own range")
        axes.set_axis_off()


def draw_widths(path: Path, network: Classifier) -> None:
    """The output channels of each residual unit, or of each convolution where there are no units."""
    layers: list[Any] = network.backbone.units() or [layer for _, layer in network.backbone.steerable_layers()]
    widths = [layer.out_channels for layer in layers]
    with figure(path, 6, 3, pdf=False) as canvas:
        axes = canvas.subplots()
        axes.bar(range(1, len(widths) + 1), widths)
        axes.set(xlabel="Residual unit" if network.backbone.units() else "Convolution", ylabel="Output channels")
        axes.locator_params("x", integer=True)


def draw_images(
    path: Path, images: Sequence[Tensor] | Tensor, captions: Sequence[Sequence[str]], columns: int = 8
) -> None:
    """(height, width, 3) uint8 images, each below the lines of its caption."""
    rows, lines = math.ceil(len(images) / columns), max(map(len, captions))
    height = 1.05 + 0.11 * lines  # of a row, where an image is 1 high
    with figure(path, 1.5 * columns, 1.4 * height * rows, pdf=False, layout=False) as canvas:
        axes = canvas.add_axes((0, 0, 1, 1))  # axes for each image would take ten times as long
        for place, (pixels, caption) in enumerate(zip(images, captions, strict=True)):
            left, bottom = 1.07 * (place % columns), height * (place // columns + 1)
            axes.imshow(pixels.cpu().numpy(), interpolation="nearest", extent=(left, left + 1, bottom, bottom - 1))
            axes.text(left + 0.5, bottom - 1.02, "\n".join(map(short, caption)), fontsize=7, ha="center", va="bottom")
        axes.set(xlim=(-0.04, 1.07 * columns - 0.03), ylim=(height * rows + 0.03, 0))
        axes.set_axis_off()


@dataclass(frozen=True)
class Lesions:
    """Deleting one residual unit at a time (Veit et al., 2016, as on the PyramidNet poster)."""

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
