"""Scoring a network. The LightningModule and every analysis go through `score_batch`."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from convsmith.core.console import progress
from convsmith.core.devices import tf32_convolutions
from convsmith.core.errors import Resumable, UserError
from convsmith.data.batch_transforms import Normalize
from convsmith.data.loaders import EvalLoader, rank_and_world_size
from convsmith.data.readers import Batch
from convsmith.evaluation.metrics import EvaluationMetrics, Scores
from convsmith.layers.steerable import hold_filters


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


def score_batch(metrics: EvaluationMetrics, batch: Batch, logits: Tensor) -> None:
    if batch.missing:
        raise Resumable(f"The evaluation image {batch.missing}.")
    if batch.broken:
        raise broken_evaluation_image(batch.broken[0])
    metrics.record(batch, logits)


def evaluate(network: nn.Module, loader: EvalLoader, normalize: Normalize) -> Scores:
    """Without a Trainer. Every rank calls this, and each image counts once."""
    metrics = EvaluationMetrics().to(next(network.parameters()).device)
    rank, _ = rank_and_world_size()
    with evaluating(network):
        for batch in progress(loader, "Evaluating") if rank == 0 else loader:
            score_batch(metrics, batch, network(normalize(batch.pixels)))
    return metrics.scores()


def broken_evaluation_image(fault: str) -> UserError:
    return UserError(f"The evaluation image {fault}. Replace or remove it; task=check_data lists all such files.")
