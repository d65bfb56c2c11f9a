"""The figures of task=filters."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from torch import Tensor

from convsmith.analysis.filters import Filters
from convsmith.core.figures import figure, series

Curve = list[dict[str, float]]

_PER_ROW = 15


def _tile(axes: Axes, pixels: Tensor, energy: float) -> None:
    limit = float(pixels.abs().max())
    axes.imshow(pixels.numpy(), cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(f"{100 * energy:.1f}%", fontsize=7, labelpad=1)
    axes.spines[:].set(visible=True, linewidth=0.4)


def draw_components(path: Path, title: str, layers: Sequence[Filters], basis: Tensor, basis_name: str) -> None:
    """The whole basis and as many principal components of the first of `layers`; then one row for each of the rest.

    Under each filter is its share of the energy.
    """
    first, count = layers[0], min(max(len(basis), 9), layers[0].size ** 2)
    columns = min(_PER_ROW, count)
    rows = []
    for name, filters in ((basis_name, basis), (first.name, first.components()[:count])):
        rows += [("" if number else name, first, part) for number, part in enumerate(filters.split(columns))]
    rows += [(layer.name, layer, layer.components()[:columns]) for layer in layers[1:]]
    with figure(path, 2.1 + 0.55 * columns, 1.05 + 0.66 * len(rows)) as canvas:
        canvas.set_layout_engine("none")  # a deep network has hundreds of tiles, too many to lay out by constraints
        width, height = canvas.get_size_inches()
        canvas.suptitle(title, y=1 - 0.1 / height)
        for row, (name, layer, filters) in enumerate(rows):
            bottom = (height - 0.88 - 0.66 * row) / height
            canvas.text(1.85 / width, bottom + 0.22 / height, name[-34:], ha="right", va="center", fontsize=7)
            for column, energy in enumerate(layer.energies(filters).tolist()):
                place = (1.95 + 0.55 * column) / width, bottom, 0.44 / width, 0.44 / height
                _tile(canvas.add_axes(place), filters[column], energy)
        axes = canvas.add_axes((1.95 / width, 0.42 / height, 2.1 / width, 0.08 / height))
        bar = canvas.colorbar(ScalarMappable(Normalize(-1, 1), "RdBu_r"), axes, orientation="horizontal")
        bar.set_label("Weight, over the filter's largest", fontsize=7, labelpad=1)
        axes.tick_params(labelsize=7)


def _energy_by_order(axes: Axes, curve: Curve, label: str) -> None:
    orders = [row["order"] for row in curve]
    axes.plot(orders, [100 * row["energy"] for row in curve], **series(0), label=label)
    axes.plot(orders, [100 * row["pca_energy"] for row in curve], "k--", label="PCA, as many filters")
    axes.plot(orders, [100 * row["random_energy"] for row in curve], ":", color="0.4", label="Random filters")
    axes.set(xlabel="Order", ylabel="Energy kept (%)", ylim=(0, 102))
    axes.locator_params("x", integer=True)
    axes.legend(loc="lower right")


def draw_energy(path: Path, size: int, default: Curve, by_sigma: Mapping[float, Curve], layers: list[Curve]) -> None:
    panels = 2 + (len(layers) > 1)
    with figure(path, 3.3 * panels + 0.8, 3) as canvas:
        order, width, *rest = canvas.subplots(1, panels)
        canvas.suptitle(f"{size}×{size} filters" + (f", mean of {len(layers)} layers" if len(layers) > 1 else ""))
        _energy_by_order(order, default, "Steerable basis")
        for number, n in enumerate(range(size - 1, -1, -math.ceil(size / 4))):
            energies = [100 * curve[n]["energy"] for curve in by_sigma.values()]
            width.plot(list(by_sigma), energies, **series(number), label=f"order {n}")
            width.axhline(100 * default[n]["pca_energy"], color=series(number)["color"], linestyle="--", linewidth=0.8)
        width.set(xlabel="σ (dashed: PCA)", ylabel="Energy kept (%)", ylim=(0, 102))
        width.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2)
        if not rest:
            return
        (depth,) = rest
        places = range(1, len(layers) + 1)
        depth.plot(places, [100 * curve[-1]["energy"] for curve in layers], **series(0), label=f"order {size - 1}")
        depth.plot(places, [100 * curve[-1]["pca_energy"] for curve in layers], "k_--", label="the layer's own PCA")
        random = 100 * default[-1]["random_energy"]
        depth.axhline(random, linestyle=":", color="0.4", label=f"random filters, {random:.1f}%")
        depth.set(xlabel="Layer", ylabel="Energy kept (%)")
        depth.locator_params("x", integer=True, min_n_ticks=1)
        depth.legend()


def draw_dct_energy(path: Path, size: int, curve: Curve) -> None:
    with figure(path, 4.2, 3) as canvas:
        axes = canvas.subplots()
        _energy_by_order(axes, curve, "DCT basis")
        axes.set(title=f"fc6's {size}×{size} filters", xlabel="Order (u + v)")
