"""task=features"""

from typing import Any

import numpy as np

from convsmith.config.compose import Job
from convsmith.core.files import atomic
from convsmith.core.messages import UserError, info
from convsmith.data.image_set import ImageSet
from convsmith.data.index import unlabelled_images
from convsmith.data.leaks import with_all_tied_to
from convsmith.data.seen import SeenImages
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import TrainedModel, each_batch
from convsmith.runs.folder import make_folder, require_absent

FEATURES = "features.npz"


def run(job: Job, _: object) -> None:
    require_absent(job.config.run_dir, FEATURES)
    trained = TrainedModel.load(job)
    parts, classes = _images(trained)
    config, network = trained.config, trained.network
    output = make_folder(config.run_dir, "features") / FEATURES
    features = np.empty((0, 0), np.float32)
    rows: list[tuple[str, int, str]] = []
    for images, splits in parts:
        for batch, inputs in each_batch(network, images, config, Ranks(config.trainer.device()), skip_unreadable=True):
            found = network.pooled_features(inputs).cpu().numpy()
            if not rows:
                features = np.empty((sum(len(part) for part, _ in parts), found.shape[1]), found.dtype)
            features[len(rows) : len(rows) + len(found)] = found
            rows += [(images.name(index), images.labels[index], splits[index]) for index in batch.indices]
    if not rows:
        raise UserError("No image could be read.")
    files, labels, splits = map(np.array, zip(*rows, strict=True))
    arrays: dict[str, Any] = {"features": features[: len(rows)], "files": files}
    if classes:
        arrays |= {"labels": labels, "classes": np.array(classes), "splits": splits}
    with atomic(output) as file:
        np.savez(file, **arrays)
    info(f"Wrote {output}: {features.shape[1]:,} features of {len(rows):,} images, as {', '.join(arrays)}")


def _images(trained: TrainedModel) -> tuple[list[tuple[ImageSet, np.ndarray]], list[str] | None]:
    """Those of input=, or else the data's, with each image's split; and the classes."""
    job = trained.job
    if job.config.inputs:
        images = unlabelled_images(job.config.inputs, job.data_for_prediction().decoder())
        return [(images, np.full(len(images), ""))], None
    data, seen = trained.with_its_data().config.data, job.seen() or SeenImages()
    splits = data.load_all()
    info(data.describe(splits))
    # The split is the one that training would make, but what the network has seen keeps the part that it had then.
    learned, validated = (
        with_all_tied_to(known, splits.index, seen, data.near_copies) for known in (seen.learned, seen.val)
    )
    parts = []
    for name, part in {"train": splits.train, "val": splits.val, "test": splits.test}.items():
        if part is not None:
            names = np.full(len(part), name, "U5")
            if name != "train" and not (name == "test" and splits.index.official):
                names[seen.covers(validated, part)] = "val"
                names[seen.covers(learned, part)] = "train"
            parts.append((part, names))
    return parts, splits.classes
