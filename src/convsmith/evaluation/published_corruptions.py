"""The files of CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich, 2019): labels.npy, and an array for each kind."""

from pathlib import Path

import numpy as np

from convsmith.config.root import Config
from convsmith.core.messages import UserError, damaged_on
from convsmith.data.image_set import ArraySource, ImageSet

_SEVERITIES = 5
_TEST_KINDS = 15
_FOR_VALIDATION = {"gaussian_blur", "saturate", "spatter", "speckle_noise"}  # which published means leave out


def read_corruptions(root: str) -> dict[str, list[ImageSet]]:
    """Each kind's images by severity. Of the whole set, the fifteen kinds that are for testing."""
    folder = Path(root).expanduser()
    files = {file.stem: file for file in sorted(folder.glob("[!.]*.npy"))}
    if "labels" not in files or len(files) < 2:
        raise UserError(f"metric.corruption_error.root={root} must hold labels.npy and files such as fog.npy.")
    labels = _mapped(files.pop("labels"))
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels) or len(labels) % _SEVERITIES:
        raise UserError(f"{folder / 'labels.npy'} must hold a whole number for each image, at five severities.")
    if len(files.keys() - _FOR_VALIDATION) == _TEST_KINDS:
        files = {kind: file for kind, file in files.items() if kind not in _FOR_VALIDATION}
    kinds = {}
    for kind, file in files.items():
        pixels = _mapped(file)
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or (len(pixels), pixels.shape[3]) != (len(labels), 3):
            raise UserError(f"{file} must hold uint8 images of the shape ({len(labels)}, side, side, 3).")
        images = ImageSet.whole(ArraySource(pixels), labels)
        kinds[kind] = [images.take(rows) for rows in np.split(np.arange(len(labels)), _SEVERITIES)]
    return kinds


def _mapped(file: Path) -> np.ndarray:
    with damaged_on(file, OSError, ValueError, EOFError):
        array: np.ndarray = np.load(file, mmap_mode="r")
    return array


def check_corruption_files(config: Config, knows_classes: bool) -> None:
    """Refuses any such files before training, and by their labels too once the number of classes is known."""
    metric = config.metric.get("corruption_error")
    if not (root := metric and metric.options()["root"]):
        return
    labels = np.concatenate([images.labels for images in next(iter(read_corruptions(root).values()))])
    if labels.min() < 0 or (knows_classes and labels.max() + 1 != config.data.num_classes):
        raise UserError(
            f"{root} has the labels {labels.min()} to {labels.max()}, which are not this network's classes."
        )
