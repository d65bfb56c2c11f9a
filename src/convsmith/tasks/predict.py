"""task=predict"""

from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from convsmith.config.compose import Job
from convsmith.core.console import info, progress, show_table, warn
from convsmith.core.errors import UserError
from convsmith.core.files import write_csv
from convsmith.core.schema import Schema
from convsmith.data.index import unlabelled_images
from convsmith.data.loaders import EvalLoader
from convsmith.runs.folder import make_folder, require_absent
from convsmith.training.evaluation import evaluating
from convsmith.training.trained import TrainedModel, place

_ROWS_ON_SCREEN = 20


class Options(Schema):
    top: PositiveInt


def check(job: Job, _: Options) -> None:
    if job.config.input is None:
        raise UserError("task=predict needs input=: an image, or a folder of images.")
    if not Path(job.config.input).exists():
        raise UserError(f"There is no file or folder {job.config.input}.")


def run(job: Job, options: Options) -> None:
    require_absent(job.config.run_dir, "predictions.csv")
    images = unlabelled_images(Path(job.config.input or ""), job.data_for_prediction().decoder())
    trained = TrainedModel.load(job)
    config, names, device = trained.config, trained.class_names, job.config.trainer.device()
    network = place(trained.network, config, device)
    loader = EvalLoader(images, config.data.eval_transform(), device, config.data.num_workers())
    normalize = config.normalizer()
    output = make_folder(config.run_dir, "predict") / "predictions.csv"

    rows = []
    with evaluating(network):
        for batch in progress(loader, "Predicting"):
            for fault in batch.broken:
                warn(f"Skipped: {fault}")
            best = network(normalize(batch.pixels)).softmax(1).topk(min(options.top, len(names)))
            for index, shares, labels in zip(batch.indices, best.values.tolist(), best.indices.tolist(), strict=True):
                row: dict[str, Any] = {"file": images.name(index)}
                for number, (label, share) in enumerate(zip(labels, shares, strict=True), 1):
                    row |= {f"class_{number}": names[label], f"probability_{number}": round(share, 6)}
                rows.append(row)
    if not rows:
        raise UserError(f"No image in {config.input} could be read.")
    write_csv(output, rows)
    show_table([_for_reading(row) for row in rows[:_ROWS_ON_SCREEN]])
    skipped = f", without {len(images) - len(rows):,} unreadable" if len(rows) < len(images) else ""
    info(f"Wrote {output} ({len(rows):,} of {len(images):,} images{skipped})")


def _for_reading(row: dict[str, Any]) -> dict[str, str]:
    file, *values = row.values()
    pairs = zip(values[::2], values[1::2], strict=True)
    return {"file": file, "classes": ", ".join(f"{name} {share:.1%}" for name, share in pairs)}
