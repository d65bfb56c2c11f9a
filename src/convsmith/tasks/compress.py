"""task=compress"""

import math
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor

from convsmith.analysis.filters import Filters
from convsmith.config.compose import Job
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError, info, show_table, warn
from convsmith.core.processes import command_line
from convsmith.core.registry import parse_part
from convsmith.core.schema import Schema
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import Evaluator, TrainedModel, batches_for_statistics, place
from convsmith.evaluation.measuring import Split, with_network_metrics
from convsmith.layers.basis import basis_size
from convsmith.layers.norm import batch_norms, estimate_running_stats
from convsmith.layers.steerable import to_standard
from convsmith.models.classifier import Classifier, build_on_meta, count_parameters, create_network
from convsmith.models.edits import replace_convs
from convsmith.runs.folder import require_no_run, scoring_files
from convsmith.training.inputs import check_metrics

_BATCH = 64


class Options(Schema):
    order: NonNegativeInt | None
    energy: Annotated[float, Field(gt=0, le=1)] | None
    sigma: PositiveFloat | None
    batchnorm_images: NonNegativeInt = 4096

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.order is not None and self.energy is not None:
            raise UserError("task.order and task.energy exclude each other.")
        return self


def run(job: Job, options: Options) -> None:
    require_no_run(job.config.run_dir, "compress.csv", "layers.csv", *scoring_files(job.config))
    trained = TrainedModel.load(job)
    check_metrics(trained.config)
    spec = trained.config.network
    as_built = dict(build_on_meta(spec.with_edits(())).backbone.steerable_layers())
    if spec.conv.needs_plugin or dict(trained.network.backbone.steerable_layers()).keys() != as_built.keys():
        labels = " and ".join(part.label for part in (spec.conv, *spec.edits) if part.kind != "standard")
        raise UserError(f"task=compress projects a network's own standard or steerable filters, not those of {labels}.")
    projected = to_standard(trained.network)
    assert isinstance(projected, Classifier)
    layers = _choose_orders(projected, options)
    orders = {layer["layer"]: layer["order"] for layer in layers} if options.energy else {}
    keys = {"order": options.order, "sigma": options.sigma, "layer_orders": orders}
    conv = parse_part("conv", {"name": "steerable", "kind": "steerable", **keys})
    replace_convs(projected.backbone, conv)
    config = trained.config.changed(conv=conv)
    small = create_network(config.network, config.seed).eval()
    small.load_state_dict(projected.state_dict())

    evaluator = Evaluator.of(trained, Ranks(config.trainer.device()))
    if options.batchnorm_images:
        _estimate_batchnorm(small, evaluator, options.batchnorm_images)
    rows = []
    for name, network in {"before": trained.network, "after": small}.items():
        scores = evaluator.score(network)
        errors = {"top1_error": scores.top1_error, "top5_error": scores.top5_error, "wrong": scores.wrong}
        rows.append({"network": name, "parameters": count_parameters(network), **errors, "images": scores.samples})
    scores = with_network_metrics(scores, small, Split(evaluator.images, config, evaluator.ranks))
    compressed = replace(evaluator.trained, config=config, network=small)
    folder = replace(evaluator, trained=compressed).save(scores, {}, with_weights=True)
    write_csv(folder / "compress.csv", rows)
    write_csv(folder / "layers.csv", layers)
    show_table(rows)
    info("This saves parameters, not FLOPs: each layer still runs one full convolution.")
    if short := [layer for layer in layers if layer["energy"] < (options.energy or 0)]:
        info(f"In {len(short)} of {len(layers)} layers even the highest order keeps less than {options.energy:.0%}.")
    recipe = ["recipe=retrain"] if compressed.config.data.recipe == "folder" else []  # finetune would be too gentle
    info(f"Wrote {folder}. To fine-tune: {command_line(f'checkpoint={folder}', *recipe, 'recipe.lr=0.01')}")


def _estimate_batchnorm(network: Classifier, evaluator: Evaluator, count: int) -> None:
    """Projecting changes each layer's output, so the statistics that BatchNorm has stored no longer fit it."""
    config = evaluator.trained.config
    try:
        images = config.data.load(training=True).training_images.without(evaluator.images.keys)
        if len(images) < 2:
            raise UserError(f"All the images in {config.data.place} are being scored.")
    except UserError as error:
        warn(f"BatchNorm keeps its old statistics, which may cost much accuracy, for want of training images. {error}")
        return
    batches = batches_for_statistics(
        images, config, count, _BATCH, config.data.eval_transform(), evaluator.ranks.device
    )
    estimate_running_stats(place(network, config, evaluator.ranks.device), batch_norms(network), batches)
    info(
        f"Estimated BatchNorm's statistics on {min(len(images), _BATCH * math.ceil(count / _BATCH)):,} training images."
    )


def _choose_orders(network: Classifier, options: Options) -> list[dict[str, Any]]:
    rows = []
    for name, layer in network.backbone.steerable_layers():
        assert isinstance(layer.weight, Tensor)
        filters = Filters.of(name, layer.weight)
        order = filters.size - 1 if options.order is None else min(options.order, filters.size - 1)
        if options.energy:
            order = filters.lowest_order(options.energy, options.sigma)
        energy = filters.kept(order, options.sigma)
        rows.append(
            {"layer": name, "size": filters.size, "order": order, "filters": basis_size(order), "energy": energy}
        )
    return rows
