"""task=filters"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from convsmith.analysis.filters import (
    Curve,
    Filters,
    by_size,
    convolution_filters,
    dct_energy,
    draw_components,
    draw_dct_energy,
    draw_energy,
    fc6_filters,
    steerable_energy,
    stored_filters,
)
from convsmith.config.compose import Job
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError, info, show_table
from convsmith.core.schema import OneOrMore, Schema
from convsmith.evaluation.loop import TrainedModel
from convsmith.layers.basis import dct_basis, default_sigma, steerable_basis
from convsmith.layers.steerable import is_spatial
from convsmith.runs.folder import task_outputs
from convsmith.weights.matching import main_network

_MOST_LAYERS_DRAWN = 120


class Options(Schema):
    sigmas: OneOrMore[PositiveFloat]


def run(job: Job, options: Options) -> None:
    networks: dict[str, list[Filters]] = {}
    fc6s = []
    jobs = job.per_checkpoint()
    for number, one in enumerate(jobs, 1):
        layers, fc6 = _filters_of(one)
        name = f"{number}: {Path(one.config.checkpoints[0]).name}"
        networks[name] = [replace(layer, name=f"{number}: {layer.name}") for layer in layers] if jobs[1:] else layers
        fc6s += [fc6] if fc6 else []
    convolutions = [layer for layers in networks.values() for layer in layers]
    if not convolutions:
        raise UserError("These weights have no square convolution larger than 1×1 to analyse.")
    source = "filters", [one.weights().digest() for one in jobs]
    patterns = "filters.csv", "networks.csv", "components_*x*.p[nd][gf]", "energy_*x*.p[nd][gf]"
    with task_outputs(job.config.run_dir, "filters", source, patterns) as folder:
        sizes, rows = by_size(convolutions), []
        counts = [
            {"network": name, **{f"{size}x{size}": len(by_size(layers).get(size, ())) for size in sizes}}
            for name, layers in networks.items()
        ]
        write_csv(folder / "networks.csv", counts)
        show_table(counts)
        for size, layers in sizes.items():
            try:
                steerable_basis(size)
            except UserError:
                info(f"{size}×{size}: left out, since no whole steerable basis of that size can be computed.")
                continue
            rows += _steerable(folder, layers, sorted(options.sigmas), networks)
        for layers in by_size(fc6s).values():
            rows += _dct(folder, layers)
        write_csv(folder / "filters.csv", rows)


def _filters_of(job: Job) -> tuple[list[Filters], Filters | None]:
    if job.weights().config is None and not job.request.has("model"):
        return stored_filters(main_network(job.weights()))
    network = TrainedModel.load(job).network
    weights: Any = {name: layer.weight for name, layer in network.backbone.named_modules() if is_spatial(layer)}
    return convolution_filters(weights), fc6_filters(network)


def _rows(basis: str, layer: str, size: int, sigma: float | None, curve: Curve) -> list[dict[str, Any]]:
    return [{"basis": basis, "size": size, "layer": layer, "sigma": sigma, **point} for point in curve]


def _announce(what: str, layers: list[Filters], basis: str, point: Any) -> None:
    mean = f", averaged over {len(layers)} layers" if len(layers) > 1 else ""
    info(
        f"{what}: {point['filters']} {basis} filters keep {point['energy']:.1%} of the energy{mean}; "
        f"PCA keeps {point['pca_energy']:.1%}, and random filters would keep {point['random_energy']:.1%}."
    )


def _steerable(
    folder: Path, layers: list[Filters], sigmas: list[float], networks: dict[str, list[Filters]]
) -> list[dict[str, Any]]:
    size = layers[0].size
    name, sigma, basis = f"{size}x{size}", default_sigma(size), steerable_basis(size)
    by_sigma = {}
    for width in sorted({*sigmas, sigma}):
        with suppress(UserError):  # at this width the grid cannot tell the filters apart
            by_sigma[width] = steerable_energy(layers, width)
    each = [steerable_energy([layer], sigma) for layer in layers]
    title = f"Principal components of {size}×{size} filters"
    pooled = Filters.pooled("PCA, all layers" if len(layers) > 1 else "PCA", layers)
    draw_components(folder / f"components_{name}.png", title, [pooled], basis, "Steerable basis")
    if len(networks) > 1:
        parts = [Filters.pooled(key, own) for key, found in networks.items() if (own := by_size(found).get(size))]
        draw_components(folder / f"components_{name}_by_network.png", title, [pooled, *parts], basis, "Steerable basis")
    if 1 < len(layers) <= _MOST_LAYERS_DRAWN:
        draw_components(folder / f"components_{name}_by_layer.png", title, [pooled, *layers], basis, "Steerable basis")
    draw_energy(folder / f"energy_{name}.png", size, by_sigma[sigma], by_sigma, each)
    _announce(f"{size}×{size}", layers, "steerable", by_sigma[sigma][-1])
    means = [row for width, curve in by_sigma.items() for row in _rows("steerable", "mean", size, width, curve)]
    pairs = zip(layers, each, strict=True)
    return means + [row for layer, curve in pairs for row in _rows("steerable", layer.name, size, sigma, curve)]


def _dct(folder: Path, layers: list[Filters]) -> list[dict[str, Any]]:
    size, curve = layers[0].size, dct_energy(layers)
    title, pooled = "Principal components of fc6's filters", Filters.pooled("PCA", layers)
    basis = dct_basis(size, 2 * size)
    draw_components(folder / f"components_fc6_{size}x{size}.png", title, [pooled], basis, "DCT basis")
    draw_dct_energy(folder / f"energy_fc6_{size}x{size}.png", size, curve)
    _announce(f"fc6, {size}×{size}", layers, "DCT", curve[1])
    return _rows("dct", "fc6", size, None, curve)
