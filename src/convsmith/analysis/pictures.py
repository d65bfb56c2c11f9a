"""Pictures of a network and of its images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.utils import make_grid

from convsmith.core.figures import figure, short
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
