"""Scoring a network on a set of images. Training and every analysis use this one function."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.core.console import progress
from convsmith.core.errors import UserError
from convsmith.data.batch_transforms import Normalize
from convsmith.data.loaders import Batch, Feed
from convsmith.data.samplers import evaluation_batches
from convsmith.distributed.ranks import Ranks
from convsmith.layers.steerable import hold_filters
from convsmith.models.backbone import LARGEST_SMALL_IMAGE
from convsmith.training.metrics import Errors, Scores


@dataclass(frozen=True)
class Mistake:
    pixels: Tensor
    label: int
    prediction: int


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode in fp32, whatever the precision of training, with steerable filters built once."""
    was_training, tf32 = network.training, torch.backends.cudnn.allow_tf32
    network.eval()
    torch.backends.cudnn.allow_tf32 = False
    hold_filters(network, True)
    try:
        yield
    finally:
        hold_filters(network, False)
        torch.backends.cudnn.allow_tf32 = tf32
        network.train(was_training)


def classify(
    network: nn.Module, feed: Feed, normalize: Normalize, ranks: Ranks, label: str
) -> Iterator[tuple[Batch, Tensor]]:
    """This rank's batches of `feed`, in order, each with its logits."""
    batch_size = 128 if feed.size <= LARGEST_SMALL_IMAGE else 32
    draws = evaluation_batches(len(feed.images), batch_size, ranks.rank, ranks.world_size)
    with evaluating(network), closing(feed.batches(draws)) as batches:
        for batch in progress(batches, label, len(draws)) if ranks.main else batches:
            with torch.no_grad():
                logits = network(normalize(batch.pixels))
            yield batch, logits


def evaluate(
    network: nn.Module, feed: Feed, normalize: Normalize, ranks: Ranks, mistakes: list[Mistake] | None = None
) -> Scores:
    """Every rank calls this, and each image counts once. `mistakes` receives up to 16 of this rank's."""
    errors = Errors().to(ranks.device)
    for batch, logits in classify(network, feed, normalize, ranks, "Evaluating"):
        if batch.broken:
            raise broken_evaluation_image(batch.broken[0])
        errors.update(logits, batch.labels, F.cross_entropy(logits, batch.labels, reduction="sum"))
        if mistakes is not None and len(mistakes) < 16:
            predictions = logits.argmax(1)
            for row in (predictions != batch.labels).nonzero().flatten()[: 16 - len(mistakes)]:
                mistakes.append(Mistake(batch.pixels[row].cpu(), int(batch.labels[row]), int(predictions[row])))
    return errors.scores()


def broken_evaluation_image(fault: str) -> UserError:
    return UserError(f"The evaluation image {fault}. Replace or remove it; task=check_data lists all such files.")
