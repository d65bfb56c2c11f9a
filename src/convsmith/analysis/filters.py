"""How much of trained filters' energy a basis keeps.

Energy is the sum of squared weights. All of it follows from a layer's second-moment matrix, whose eigenvectors are the
principal components (uncentred: the basis spans a subspace through the origin, and so must its ceiling).
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from convsmith.layers.basis import basis_size, dct_basis, steerable_basis
from convsmith.layers.steerable import is_spatial
from convsmith.models.classifier import Classifier
from convsmith.models.heads import DCT
from convsmith.models.spec import FullyConnectedHead

_FC6_NAMES = ("classifier.0", "classifier.1", "pre_logits.fc1")  # torchvision's VGG and AlexNet, and timm's VGG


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


def convolution_filters(network: Classifier) -> list[Filters]:
    """Every square convolution larger than 1×1, the stem's included."""
    layers = ((name, layer.weight) for name, layer in network.backbone.named_modules() if is_spatial(layer))
    square = ((name, w) for name, w in layers if isinstance(w, Tensor) and w.ndim == 4 and w.shape[2] == w.shape[3])
    return [Filters.of(name, weight) for name, weight in square if weight.any()]


def stored_filters(tensors: Mapping[str, Tensor]) -> tuple[list[Filters], Filters | None]:
    """The convolutions and fc6 of timm's or torchvision's weights, which takes no network."""
    in_order = sorted(tensors, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(6), name))
    weights = {name.removesuffix(".weight"): tensors[name] for name in in_order if name.endswith(".weight")}
    fc6 = next((weights.pop(name) for name in _FC6_NAMES if name in weights and weights[name].ndim > 1), None)
    square = {name: w for name, w in weights.items() if w.ndim == 4 and w.shape[2] == w.shape[3] > 1 and w.any()}
    convolutions = [Filters.of(name, weight) for name, weight in square.items()]
    if fc6 is None or not square:
        return convolutions, None
    channels = len(list(square.values())[-1])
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
