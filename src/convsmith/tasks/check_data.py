"""task=check_data"""

from pathlib import Path

import numpy as np
import torch

from convsmith.analysis.pictures import draw_images
from convsmith.config.compose import Job
from convsmith.config.root import Config
from convsmith.core.files import write_csv
from convsmith.core.messages import UserError, info, show_fields, show_table, warn
from convsmith.core.registry import default_part
from convsmith.data.decoding import find_broken
from convsmith.data.image_set import Splits
from convsmith.data.loaders import read_few
from convsmith.data.samplers import TrainingSampler
from convsmith.methods.objective import Objective
from convsmith.runs.folder import task_outputs
from convsmith.training.inputs import fitted_to

_CLASSES_ON_SCREEN = 30


def run(job: Job, _: object) -> None:
    config = job.config
    splits = config.data.load_all()
    source = "check_data", config.data.name, config.data.root
    files = "classes.csv", "unreadable.csv", "batch.png"
    with task_outputs(config.run_dir, f"check_{config.data.name}", source, files) as folder:
        _check(fitted_to(config, splits), splits, folder)


def _check(config: Config, splits: Splits, folder: Path) -> None:
    everything = {"training": splits.train, "validation": splits.val, "test": splits.test}
    parts = {name: images for name, images in everything.items() if images is not None}
    counts = {name: np.bincount(images.labels, minlength=len(splits.classes)) for name, images in parts.items()}
    rows = [
        {"label": label, "class": name, **{part: int(found[label]) for part, found in counts.items()}}
        for label, name in enumerate(splits.classes)
    ]
    write_csv(folder / "classes.csv", rows)
    show_fields({"Data": config.data.describe(splits), "Folder": folder})
    show_table(rows[:_CLASSES_ON_SCREEN])
    if len(rows) > _CLASSES_ON_SCREEN:
        info(f"classes.csv has all {len(rows):,}.")
    for copy, original in splits.near_copies:
        info(f"Near copy: {copy}, of the training image {original}")
    for departure in splits.departures:
        info(f"Note: {departure}.")

    faults = []
    own = {"validation": splits.index.val, "test": splits.index.test}  # with the images that are left out as repeats
    if config.data.subsets.folds:  # the fold validates
        del own["validation"]
    for part, images in parts.items():
        for fault in find_broken(own.get(part) or images, f"Reading the {part} images"):
            warn(f"Unreadable {part} image: {fault}")
            faults.append({"set": part, "fault": fault})
    write_csv(folder / "unreadable.csv", faults)
    _draw_batch(config, splits, folder / "batch.png")
    if faults:
        raise UserError(f"Unreadable images: {len(faults):,}. {folder / 'unreadable.csv'} lists them.")
    info(f"Every image can be read. {folder / 'batch.png'} shows what the network sees.")


def _draw_batch(config: Config, splits: Splits, path: Path) -> None:
    recipe, normalize = config.recipe, config.normalizer()
    images = splits.train or splits.test
    transform = config.train_transform() if splits.train else config.data.eval_transform()
    balanced_by = images.labels if recipe.balance == "sample" else None
    drawn = next(TrainingSampler(len(images), 32, config.seed, balanced_by=balanced_by).batches(0, 1))
    (batch,) = read_few(images, [drawn], transform, torch.device("cpu"), workers=0)
    inputs = normalize(batch.pixels)
    if splits.train:
        always_mixed = config.changed(recipe={"mix_probability": 1.0}, loss=default_part("loss"))
        inputs = Objective(always_mixed).augment(inputs, batch.labels)[0].detach()
    names = config.data.readable_names(splits.classes, len(splits.classes))
    if len(inputs):
        draw_images(path, normalize.undo(inputs), [[names[label]] for label in batch.labels.tolist()])
