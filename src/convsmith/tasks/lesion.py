"""task=lesion"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from convsmith.analysis.lesion import Lesions, deleted, draw_lesions
from convsmith.config.compose import Job
from convsmith.core.console import info
from convsmith.core.errors import UserError
from convsmith.core.files import write_csv
from convsmith.core.schema import Schema
from convsmith.distributed.ranks import Ranks
from convsmith.runs.outputs import task_outputs
from convsmith.training.trained import Evaluator, TrainedModel


class Options(Schema):
    images: PositiveInt | None


def run(job: Job, options: Options) -> None:
    networks = [TrainedModel.load(one) for one in job.per_checkpoint()]
    for trained in networks:
        if not trained.network.backbone.deletable_units():
            raise UserError(
                f"{trained.config.checkpoint} is a {trained.config.model.name}, in which we find no residual units."
            )
    evaluators = [
        _thinned(Evaluator.of(trained, Ranks(job.config.trainer.device())), options.images) for trained in networks
    ]
    source = "lesion", [one.weights.digest() for one in networks], [one.splits.fingerprint() for one in evaluators]
    with task_outputs(job.config.run_dir, "lesion", source, ("lesion.csv", "lesion.png", "lesion.pdf")) as folder:
        _study(networks, evaluators, folder)


def _study(networks: list[TrainedModel], evaluators: list[Evaluator], folder: Path) -> None:
    names = [_name(trained) for trained in networks]
    studies = []
    rows: list[dict[str, Any]] = []
    for place, (trained, evaluator, name) in enumerate(zip(networks, evaluators, names, strict=True), 1):
        name = f"{place}: {name}" if names.count(name) > 1 else name
        units, intact = trained.network.backbone.deletable_units(), evaluator.score(trained.network)
        about = {"checkpoint": trained.config.checkpoint, "network": name}
        rows.append({**about, "deleted_unit": None, "downsamples": None, **asdict(intact)})
        info(f"{name}: {intact.top1_error:.2f}% with every unit, on {intact.samples:,} images")
        errors = []
        for number, unit in enumerate(units, 1):
            with deleted(unit):
                scores = evaluator.score(trained.network)
            errors.append(scores.top1_error)
            rows.append({**about, "deleted_unit": number, "downsamples": unit.stride > 1, **asdict(scores)})
            info(f"  without unit {number}: {scores.top1_error:.2f}%{' (downsamples)' if unit.stride > 1 else ''}")
        studies.append(Lesions(name, intact.top1_error, errors, [unit.stride > 1 for unit in units]))
    write_csv(folder / "lesion.csv", rows)
    draw_lesions(folder / "lesion.png", studies)
    info(f"Wrote {folder}")


def _name(trained: TrainedModel) -> str:
    model, conv = trained.config.model, trained.config.conv
    return model.describe() if conv.kind == "standard" else f"{model.describe()}, {conv.name}"


def _thinned(evaluator: Evaluator, images: int | None) -> Evaluator:
    count = min(images or len(evaluator.images), len(evaluator.images))
    return replace(evaluator, images=evaluator.images.take(np.arange(count) * len(evaluator.images) // count))
