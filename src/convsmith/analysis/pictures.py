"""Pictures of a network and of its images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.ticker import MaxNLocator
from torch import Tensor
from torchvision.utils import make_grid

from convsmith.analysis.complexity import width_profile
from convsmith.core.figures import figure
from convsmith.layers.convert import is_spatial
from convsmith.models.classifier import Classifier


@dataclass(frozen=True)
class Mistake:
    pixels: Tensor
    label: int
    prediction: int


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
    widths = width_profile(network)
    with figure(path, 6, 3, pdf=False) as canvas:
        axes = canvas.subplots()
        axes.bar(range(1, len(widths) + 1), widths)
        axes.set(xlabel="Residual unit" if network.backbone.units() else "Convolution", ylabel="Output channels")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def draw_images(path: Path, images: Sequence[Tensor] | Tensor, captions: Sequence[str]) -> None:
    """(side, side, 3) uint8 images, eight to a row."""
    rows = math.ceil(len(images) / 8)
    with figure(path, 12, 1.8 * rows, pdf=False) as canvas:
        for place, (pixels, caption) in enumerate(zip(images, captions, strict=True), 1):
            axes = canvas.add_subplot(rows, 8, place)
            axes.imshow(pixels.cpu().numpy(), interpolation="nearest")
            lines = (line[:24].encode(errors="replace").decode() for line in caption.splitlines())
            axes.set_title("\n".join(lines), fontsize=8)
            axes.set_axis_off()


def draw_mistakes(path: Path, mistakes: Sequence[Mistake], names: Sequence[str]) -> None:
    captions = [f"{names[mistake.label]}\ntaken for {names[mistake.prediction]}" for mistake in mistakes]
    draw_images(path, [mistake.pixels for mistake in mistakes], captions)
