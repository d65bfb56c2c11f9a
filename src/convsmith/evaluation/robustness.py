"""The error on corrupted and on rotated images. They are changed on the CPU, so every device sees the same pixels."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from convsmith.core.messages import warn
from convsmith.core.registry import PartConfig
from convsmith.data.identity import key_of
from convsmith.data.loaders import upload
from convsmith.evaluation.loop import each_batch, evaluate
from convsmith.evaluation.measuring import Split
from convsmith.evaluation.metrics import Measurement, predicted_classes
from convsmith.evaluation.published_corruptions import read_corruptions
from convsmith.evaluation.views import logits_over_views
from convsmith.models.classifier import Classifier
from convsmith.runs.result import Table

Change = Callable[[Tensor], Tensor]  # of uint8 NCHW pixels


def noise(pixels: Tensor, deviation: float) -> Tensor:
    """An image's draw follows from its own pixels, so it is the same for every network, batch and rank."""
    noisy = []
    with torch.random.fork_rng(devices=[]):
        for image in pixels:
            torch.default_generator.manual_seed(key_of(image.numpy().tobytes() + ascii(deviation).encode()))
            noisy.append(F.gaussian_noise(image / 255, sigma=deviation))
    return (255 * torch.stack(noisy)).round().to(torch.uint8)


def blur(pixels: Tensor, sigma_at_32_pixels: float) -> Tensor:
    """σ grows with the root of the side: in proportion, it would wipe large images out and spare tiny ones."""
    side = pixels.shape[-1]
    sigma = sigma_at_32_pixels * math.sqrt(side / 32)
    width = 2 * min(math.ceil(3 * sigma), side - 1) + 1
    across = F.gaussian_blur(pixels.float(), [width, 1], [sigma, sigma])
    return F.gaussian_blur(across, [1, width], [sigma, sigma]).round().to(torch.uint8)


def jpeg(pixels: Tensor, quality: int) -> Tensor:
    """As PIL images, since torchvision's codec for tensors is deprecated."""
    return torch.stack([F.pil_to_tensor(F.jpeg(F.to_pil_image(image), quality)) for image in pixels])


# Each kind's operation, and its argument at the five severities.
CORRUPTIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "noise": (noise, (0.03, 0.06, 0.1, 0.15, 0.22)),
    "blur": (blur, (0.5, 0.75, 1.0, 1.25, 1.5)),
    "contrast": (F.adjust_contrast, (0.7, 0.5, 0.35, 0.2, 0.1)),
    "jpeg": (jpeg, (70, 50, 30, 15, 8)),
}


def changes_per_image(metric: PartConfig) -> int:
    """How many corrupted or rotated versions of each image a metric scores. 0 for any other metric."""
    if metric.kind == "rotation_error":
        return len(set(metric.options()["angles"]))
    return sum(len(levels) for _, levels in CORRUPTIONS.values()) if metric.kind == "corruption_error" else 0


def corruption_error(network: Classifier, split: Split) -> Measurement:
    changes = [_with_argument(corrupt, level) for corrupt, levels in CORRUPTIONS.values() for level in levels]
    errors = np.reshape(_errors_under(changes, network, split), (len(CORRUPTIONS), -1))
    return _by_kind(dict(zip(CORRUPTIONS, errors.tolist(), strict=True)), len(split.images))


def _with_argument(corrupt: Callable[..., Tensor], level: float) -> Change:
    return lambda pixels: corrupt(pixels, level)


def published_corruption_error(network: Classifier, split: Split, root: str) -> Measurement:
    config, kinds = split.config.changed(metric={}), read_corruptions(root)
    if split.ranks.main and config.data.kind != "cifar":
        warn(f"corruption_error takes the labels in {root} for the classes of data={config.data.name}, in their order.")
    errors = {
        kind: [evaluate(network, images, config, split.ranks).top1_error for images in severities]
        for kind, severities in kinds.items()
    }
    return _by_kind(errors, len(next(iter(kinds.values()))[0]))


def _by_kind(errors: Mapping[str, Sequence[float]], images: int) -> Measurement:
    table: Table = []
    for kind, by_severity in errors.items():
        severities = {f"severity_{number}": error for number, error in enumerate(by_severity, 1)}
        table.append({"kind": kind, "images": images, "top1_error": fmean(by_severity), **severities})
    return Measurement(fmean(map(fmean, errors.values())), table)


def rotation_error(network: Classifier, split: Split, angles: Sequence[float]) -> Measurement:
    """The network's view is turned about its centre, and the empty corners get the mean colour."""
    angles, fill = sorted(set(angles)), list(split.config.data.eval_transform().fill)
    turns = [partial(F.rotate, angle=angle, interpolation=InterpolationMode.BILINEAR, fill=fill) for angle in angles]
    errors = _errors_under(turns, network, split)
    table: Table = [
        {"angle": angle, "images": len(split.images), "top1_error": error}
        for angle, error in zip(angles, errors, strict=True)
    ]
    return Measurement(fmean(errors), table)


def _errors_under(changes: Sequence[Change], network: Classifier, split: Split) -> list[float]:
    """The top-1 error under each change, in percent. Each image is decoded once for all of them."""
    config, ranks, normalize = split.config, split.ranks, split.config.normalizer()
    wrong = np.zeros(len(changes), np.int64)
    for batch, _ in each_batch(network, split.images, config, ranks):
        pixels = batch.pixels.cpu().permute(0, 3, 1, 2).contiguous()
        for place, change in enumerate(changes):
            changed = upload(change(pixels).permute(0, 2, 3, 1).contiguous(), ranks.device)
            logits = logits_over_views(network, normalize(changed), config.data.test_views)
            wrong[place] += int((predicted_classes(logits) != batch.labels).sum())
            ranks.pause_if_single()
    return [100 * int(count) / len(split.images) for count in np.sum(ranks.all_gather(wrong), 0)]
