"""task=features"""

from typing import Any

import numpy as np

from convsmith.analysis.features import pooled_features
from convsmith.config.compose import Job
from convsmith.core.console import info, progress, warn
from convsmith.core.errors import NoTrainingImages, UserError
from convsmith.core.files import atomic
from convsmith.data.image_set import ImageSet
from convsmith.data.index import unlabelled_images
from convsmith.data.loaders import EvalLoader
from convsmith.evaluation.loop import evaluating
from convsmith.evaluation.trained import TrainedModel, place
from convsmith.runs.folder import make_folder, require_absent

FEATURES = "features.npz"


def check(job: Job, _: object) -> None:
    job.weights()


def run(job: Job, _: object) -> None:
    require_absent(job.config.run_dir, FEATURES)
    parts, classes = _images(job)
    trained = TrainedModel.load(job)
    config, device = trained.config, job.config.trainer.device()
    network, normalize = place(trained.network, config, device), config.normalizer()
    output = make_folder(config.run_dir, "features") / FEATURES

    features, rows = [], []
    with evaluating(network):
        for split, images in parts.items():
            loader = EvalLoader(images, config.data.eval_transform(), device, config.data.num_workers())
            for batch in progress(loader, "Extracting features"):
                for fault in batch.broken:
                    warn(f"Skipped: {fault}")
                if len(batch.indices):
                    features.append(pooled_features(network, normalize(batch.pixels)).cpu().numpy())
                    rows += [(images.name(index), images.labels[index], split) for index in batch.indices]
    if not rows:
        raise UserError("No image could be read.")
    files, labels, splits = map(np.array, zip(*rows, strict=True))
    arrays: dict[str, Any] = {"features": np.concatenate(features), "files": files}
    if classes:
        arrays |= {"labels": labels, "classes": np.array(classes), "splits": splits}
    with atomic(output) as file:
        np.savez(file, **arrays)
    info(f"Wrote {output}: {features[0].shape[1]:,} features of {len(rows):,} images, as {', '.join(arrays)}")


def _images(job: Job) -> tuple[dict[str, ImageSet], list[str] | None]:
    """Those of input=, or else the data's, split as training would split them."""
    if job.config.inputs:
        return {"": unlabelled_images(job.config.inputs, job.data_for_prediction().decoder())}, None
    try:
        splits = job.config.data.load(training=True)
    except NoTrainingImages:
        splits = job.config.data.load(training=False)
    info(job.config.data.describe(splits))
    parts = {"train": splits.train, "val": splits.val, "test": splits.test}
    return {name: images for name, images in parts.items() if images is not None}, splits.classes
