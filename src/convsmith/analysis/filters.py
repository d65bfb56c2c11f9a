"""How much of trained filters' energy a basis keeps, and the figures that show it.

Energy is the sum of squared weights. All of it follows from a layer's second-moment matrix, whose eigenvectors are the
principal components (uncentred: the basis spans a subspace through the origin, and so must its ceiling).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from torch import Tensor, nn

from convsmith.core.figures import figure, series
from convsmith.core.files import numbers_in_order
from convsmith.layers.basis import basis_size, dct_basis, steerable_basis
from convsmith.models.classifier import Classifier
from convsmith.models.heads import DCT
from convsmith.models.spec import FullyConnectedHead

_FC6_NAMES = ("classifier.0", "classifier.1", "pre_logits.fc1")  # torchvision's VGG and AlexNet, and timm's VGG
Curve = list[dict[str, float]]
_PER_ROW = 15


@dataclass(frozen=True)
class Filters:
    name: str
    moments: Tensor  # (k², k²), float64, with a trace of 1

    @classmethod
    def of(cls, name: str, weight: Tensor) -> "Filters":
        rows = weight.detach().reshape(-1, weight.shape[-1] ** 2)
        moments = sum(chunk.double().T @ chunk.double() for chunk in rows.split(1 << 18))
        assert isinstance(moments, Tensor)
        return cls(name, moments / moments.trace().clamp_min(1e-300))

    @classmethod
    def pooled(cls, name: str, layers: Sequence["Filters"]) -> "Filters":
        """Each layer weighs the same, whatever its width and scale."""
        return cls(name, torch.stack([layer.moments for layer in layers]).mean(0))

    @property
    def size(self) -> int:
        return math.isqrt(len(self.moments))

    def energies(self, basis: Tensor) -> Tensor:
        """The share of the energy along each of some orthonormal (m, k, k) filters."""
        return ((basis.flatten(1) @ self.moments) * basis.flatten(1)).sum(1)

    def kept(self, order: int, sigma: float | None = None) -> float:
        return float(self.energies(steerable_basis(self.size, order, sigma)).sum())

    def components(self) -> Tensor:
        """The principal components as (k², k, k), strongest first, each with its largest weight positive."""
        vectors = torch.linalg.eigh(self.moments).eigenvectors.T.flip(0)
        largest = vectors.gather(1, vectors.abs().argmax(1, keepdim=True))
        return (vectors * largest.sign()).view(-1, self.size, self.size)

    def lowest_order(self, energy: float, sigma: float | None) -> int:
        """The highest order there is, if none keeps `energy`."""
        return next((order for order in range(self.size - 1) if self.kept(order, sigma) >= energy), self.size - 1)


def convolution_filters(weights: Mapping[str, Tensor]) -> list[Filters]:
    """Those of the square convolutions larger than 1×1 among these layers' weights."""
    square = ((name, w) for name, w in weights.items() if w.ndim == 4 and w.shape[2] == w.shape[3] > 1)
    return [Filters.of(name, weight) for name, weight in square if weight.any()]


def stored_filters(tensors: Mapping[str, Tensor]) -> tuple[list[Filters], Filters | None]:
    """The convolutions and fc6 of timm's or torchvision's weights, which takes no network."""
    in_order = sorted(tensors, key=numbers_in_order)
    weights = {name.removesuffix(".weight"): tensors[name] for name in in_order if name.endswith(".weight")}
    fc6 = next((weights.pop(name) for name in _FC6_NAMES if name in weights and weights[name].ndim > 1), None)
    convolutions = convolution_filters(weights)
    if fc6 is None or not convolutions:
        return convolutions, None
    channels = len(weights[convolutions[-1].name])
    side = math.isqrt(fc6[0].numel() // channels)
    sees_a_map = side > 5 and channels * side**2 == fc6[0].numel()
    return convolutions, Filters.of("fc6", fc6.reshape(-1, side, side)) if sees_a_map else None


def fc6_filters(network: Classifier) -> Filters | None:
    """fc6's weights as one filter for each pair of channels; None without an fc6 that sees a map."""
    spec = network.spec
    side = spec.head.input_side(network.backbone.features(spec.image_size))
    if not isinstance(spec.head, FullyConnectedHead) or side < 2:
        return None
    linear, dct = network.head.get_submodule("fc6.linear"), getattr(network.head, "dct", None)
    assert isinstance(linear, nn.Linear)
    weight = linear.weight.detach()
    if isinstance(dct, DCT):
        weight = weight.view(-1, len(dct.basis)) @ dct.basis.flatten(1)
    return Filters.of("fc6", weight.view(-1, side, side))


def by_size(layers: Iterable[Filters]) -> dict[int, list[Filters]]:
    found: dict[int, list[Filters]] = {}
    for layer in layers:
        found.setdefault(layer.size, []).append(layer)
    return dict(sorted(found.items()))


def steerable_energy(layers: Sequence[Filters], sigma: float | None) -> list[dict[str, float]]:
    """For each order, the mean energy kept, and its ceiling: that of the best one basis for all of `layers`."""
    size = layers[0].size
    return _against(layers, steerable_basis(size, None, sigma), [basis_size(order) for order in range(size)])


def dct_energy(layers: Sequence[Filters]) -> list[dict[str, float]]:
    size = layers[0].size
    counts = [len(dct_basis(size, order)) for order in range(2 * size - 1)]
    return _against(layers, dct_basis(size, 2 * size), counts)


def _against(layers: Sequence[Filters], basis: Tensor, counts: Sequence[int]) -> list[dict[str, float]]:
    pooled = Filters.pooled("", layers)
    kept, best = (pooled.energies(filters).cumsum(0).tolist() for filters in (basis, pooled.components()))
    return [
        {
            "order": order,
            "filters": count,
            "energy": kept[count - 1],
            "pca_energy": best[count - 1],
            "random_energy": count / pooled.size**2,
        }
        for order, count in enumerate(counts)
    ]


def _tile(sheet: Axes, left: float, bottom: float, pixels: Tensor, energy: float) -> None:
    limit, side = float(pixels.abs().max()), 0.44
    sheet.imshow(pixels.numpy(), "RdBu_r", vmin=-limit, vmax=limit, extent=(left, left + side, bottom, bottom + side))
    sheet.add_artist(Rectangle((left, bottom), side, side, fill=False, linewidth=0.4))
    sheet.text(left + side / 2, bottom - 0.03, f"{100 * energy:.1f}%", fontsize=7, ha="center", va="top")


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
        sheet = canvas.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height), autoscale_on=False)  # in inches
        sheet.set_axis_off()  # axes for each tile would take ten times as long
        for row, (name, layer, filters) in enumerate(rows):
            bottom = height - 0.88 - 0.66 * row
            sheet.text(1.85, bottom + 0.22, name[-34:], ha="right", va="center", fontsize=7)
            for column, energy in enumerate(layer.energies(filters).tolist()):
                _tile(sheet, 1.95 + 0.55 * column, bottom, filters[column], energy)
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
