"""task=lesion"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from convsmith.analysis.pictures import Lesions, draw_lesions
from convsmith.config.compose import Job, compose
from convsmith.config.request import quoted
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError, info
from convsmith.core.schema import Schema
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import Evaluator, TrainedModel
from convsmith.reports.naming import group_by_method
from convsmith.runs.folder import task_outputs
from convsmith.runs.stored import find_runs


class Options(Schema):
    images: PositiveInt | None


def run(job: Job, options: Options) -> None:
    networks = [TrainedModel.load(one) for one in _with_checkpoints(job).per_checkpoint()]
    for trained in networks:
        if not trained.network.backbone.deletable_units():
            raise UserError(f"We find no residual units in {trained.config.checkpoint}, a {trained.config.model.name}.")
    ranks = Ranks(job.config.trainer.device())
    evaluators = [_thinned(Evaluator.of(trained, ranks), options.images) for trained in networks]
    source = "lesion", [one.weights.digest() for one in networks], [one.splits.fingerprint() for one in evaluators]
    files = "lesion.csv", "lesion_means.csv", "lesion.p[nd][gf]"
    with task_outputs(job.config.run_dir, "lesion", source, files) as folder:
        _study(networks, evaluators, folder)


def _with_checkpoints(job: Job) -> Job:
    """input= stands for every finished run in that folder."""
    if not job.config.inputs:
        return job
    if job.config.checkpoint:
        raise UserError("task=lesion takes checkpoint= or input=, and not both.")
    found = (run for folder in job.config.inputs for run in find_runs(Path(folder)))
    runs = [run for run in found if run.trains and run.status == "finished"]
    if not runs:
        raise UserError(f"{', '.join(job.config.inputs)} holds no finished training runs.")
    return compose(job.request.without("input").then(f"checkpoint=[{','.join(quoted(run.folder) for run in runs)}]"))


def _study(networks: list[TrainedModel], evaluators: list[Evaluator], folder: Path) -> None:
    studies, rows = [], []
    configs = [trained.config for trained in networks]
    # Other images make another row, and so does a second checkpoint of one seed, such as best.ckpt beside last.ckpt.
    runs = [(config.method() | {"checkpoint": None}) for config in configs]
    apart = [(one.splits.fingerprint(), runs[:place].count(runs[place])) for place, one in enumerate(evaluators)]
    for name, _, members in group_by_method(configs, apart=apart, ignore=["checkpoint"]):
        found = [_delete_each_unit(name, networks[member], evaluators[member]) for member in members]
        rows += [row for seed in found for row in seed]
        errors = np.array([[row["top1_error"] for row in seed] for seed in found])
        studies.append(Lesions(name, errors, [row["downsamples"] for row in found[0][1:]]))
    means = [
        {
            "network": study.name,
            "seeds": len(study.errors),
            "deleted_unit": unit or None,
            "downsamples": study.downsamples[unit - 1] if unit else None,
            "top1_mean": mean,
            "top1_deviation": None if study.deviations is None else study.deviations[unit],
        }
        for study in studies
        for unit, mean in enumerate(study.means)
    ]
    write_csv(folder / "lesion.csv", rows)
    write_csv(folder / "lesion_means.csv", means)
    draw_lesions(folder / "lesion.png", studies)


def _delete_each_unit(name: str, trained: TrainedModel, evaluator: Evaluator) -> list[dict[str, Any]]:
    about = {"checkpoint": trained.config.checkpoint, "network": name}
    intact = evaluator.score(trained.network)
    rows = [{**about, "deleted_unit": None, "downsamples": None, **intact.numbers()}]
    info(f"{name}, seed {trained.config.seed}: {intact.top1_error:.2f}% with every unit, on {intact.samples:,} images")
    for number, unit in enumerate(trained.network.backbone.deletable_units(), 1):
        unit.deleted = True
        scores = evaluator.score(trained.network)
        unit.deleted = False
        rows.append({**about, "deleted_unit": number, "downsamples": unit.stride > 1, **scores.numbers()})
        info(f"  without unit {number}: {scores.top1_error:.2f}%{' (downsamples)' if unit.stride > 1 else ''}")
    return rows


def _thinned(evaluator: Evaluator, images: int | None) -> Evaluator:
    count = min(images or len(evaluator.images), len(evaluator.images))
    return replace(evaluator, images=evaluator.images.take(np.arange(count) * len(evaluator.images) // count))
