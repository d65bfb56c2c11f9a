"""The one loop over a set of images, for scores, predictions and features."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from convsmith.config.root import Config
from convsmith.core.devices import tf32_convolutions
from convsmith.core.messages import Resumable, UserError, progress, warn
from convsmith.data.image_set import ImageSet
from convsmith.data.loaders import Batch, EvalLoader
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.metrics import EvaluationMetrics, Scores
from convsmith.layers.steerable import hold_filters
from convsmith.models.backbone import Execution
from convsmith.models.classifier import Classifier


def place(network: Classifier, config: Config, device: torch.device) -> Classifier:
    """Moves the network to the device, and switches on the fast paths that its parts and the config allow."""
    network.to(device)
    if config.network.supports("channels_last"):
        network.to(memory_format=torch.channels_last)
    network.backbone.execute(execution(config, device))
    return network


def execution(config: Config, device: torch.device) -> Execution:
    trainer, on_cpu = config.trainer, device.type == "cpu"
    if not config.network.supports("padding"):
        return Execution(recompute_activations=trainer.activation_checkpointing)
    padded = on_cpu if trainer.pad_widths == "auto" else trainer.pad_widths
    multiple = 16 if on_cpu and trainer.training_precision() == "bf16" else 8
    return Execution(multiple if padded else 1, True, trainer.activation_checkpointing)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode in fp32, whatever the precision of training, with steerable filters built once."""
    was_training, device = network.training, next(network.parameters()).device
    network.eval()
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False), tf32_convolutions(False):
            hold_filters(network, True)
            yield
    finally:
        hold_filters(network, False)
        network.train(was_training)


def each_batch(
    network: Classifier,
    images: ImageSet,
    config: Config,
    ranks: Ranks,
    size: int | None = None,
    skip_unreadable: bool = False,
) -> Iterator[tuple[Batch, Tensor]]:
    """This rank's batches that hold images, each with the network's input. Meanwhile the network is `evaluating`.

    Args:
        network: It is moved to the rank's device.
        images: All ranks together get each of them once.
        config: Gives the preprocessing.
        ranks: The processes that share the work.
        size: The side of the images, if it is not the config's.
        skip_unreadable: Whether a file that cannot be read is a warning, and not an error.
    """
    data, normalize = config.data, config.normalizer()
    loader = EvalLoader(images, data.eval_transform(size), ranks.device, data.num_workers(ranks.cores))
    with evaluating(place(network, config, ranks.device)):
        for batch in progress(loader, "Evaluating") if ranks.main else loader:
            if not skip_unreadable:
                require_readable(batch)
            for fault in batch.broken:
                warn(f"Skipped: {fault}")
            if len(batch.indices):
                yield batch, normalize(batch.pixels)


def evaluate(network: Classifier, images: ImageSet, config: Config, ranks: Ranks, size: int | None = None) -> Scores:
    """Scores a network without a Trainer. Every rank calls this, with the arguments of `each_batch`."""
    metrics = EvaluationMetrics(config).to(ranks.device)
    for batch, inputs in each_batch(network, images, config, ranks, size):
        metrics.record(batch, network(inputs))
    return metrics.scores()


def require_readable(batch: Batch) -> None:
    if batch.missing:
        raise Resumable(f"The evaluation image {batch.missing}.")
    if batch.broken:
        raise broken_evaluation_image(batch.broken[0])


def broken_evaluation_image(fault: str) -> UserError:
    return UserError(f"The evaluation image {fault}. Replace or remove it; task=check_data lists all such files.")
