"""task=predict"""

from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from convsmith.config.compose import Job
from convsmith.config.root import CONFIG
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError, info, show_table
from convsmith.core.schema import Schema
from convsmith.data.index import require_existing, unlabelled_images
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.error_files import HEATMAP_FILES, HeatmapWriter
from convsmith.evaluation.loop import TrainedModel, each_batch
from convsmith.evaluation.views import logits_over_views
from convsmith.runs.folder import PREDICTIONS, make_folder, require_absent

_ROWS_ON_SCREEN = 20


class Options(Schema):
    top: PositiveInt
    heatmaps: bool = False


def check(job: Job, options: Options) -> None:
    if options.heatmaps and job.config.data.test_views > 1:
        raise UserError("A heatmap explains the answer for one view. Add data.test_views=1.")
    if not job.config.inputs:
        raise UserError("task=predict needs input=: an image, a folder of images, or several as [a,b].")
    require_existing(job.config.inputs)


def run(job: Job, options: Options) -> None:
    run_dir = job.config.run_dir
    if run_dir and Path(run_dir, CONFIG).exists():
        raise UserError(f"{run_dir} holds a run, which has a {PREDICTIONS} of its own. Choose another run_dir.")
    require_absent(run_dir, PREDICTIONS, *(HEATMAP_FILES if options.heatmaps else ()))
    images = unlabelled_images(job.config.inputs, job.data_for_prediction().decoder())
    trained = TrainedModel.load(job)
    config, network, names = trained.config, trained.network, trained.class_names
    folder = make_folder(run_dir, "predict")
    heatmaps = HeatmapWriter(folder, network, images, names) if options.heatmaps else None
    rows: list[dict[str, Any]] = []
    for batch, inputs in each_batch(network, images, config, Ranks(config.trainer.device()), skip_unreadable=True):
        logits = heatmaps.add(batch, inputs) if heatmaps else logits_over_views(network, inputs, config.data.test_views)
        top = logits.softmax(1).topk(min(options.top, len(names)))
        for index, labels, shares in zip(batch.indices, top.indices.tolist(), top.values.tolist(), strict=True):
            row: dict[str, Any] = {"file": images.name(index)}
            for number, (label, share) in enumerate(zip(labels, shares, strict=True), 1):
                row |= {f"class_{number}": names[label], f"probability_{number}": round(share, 6)}
            rows.append(row | {"heatmap": heatmaps.path_of(index)} if heatmaps else row)
    if not rows:
        raise UserError(f"No image in {', '.join(config.inputs)} could be read.")
    write_csv(folder / PREDICTIONS, rows)
    show_table([_for_reading(row, top.indices.shape[1]) for row in rows[:_ROWS_ON_SCREEN]])
    skipped = f", without {len(images) - len(rows):,} unreadable" if len(rows) < len(images) else ""
    info(f"Wrote {folder / PREDICTIONS} ({len(rows):,} of {len(images):,} images{skipped})")
    if heatmaps:
        heatmaps.finish(config.data.eval_transform())
        info(f"Wrote {', '.join(name for name in HEATMAP_FILES if (folder / name).exists())} beside it")


def _for_reading(row: dict[str, Any], count: int) -> dict[str, str]:
    classes = (f"{row[f'class_{number}']} {row[f'probability_{number}']:.1%}" for number in range(1, count + 1))
    return {"file": row["file"], "classes": ", ".join(classes)}
