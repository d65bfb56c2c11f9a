"""The metrics that run the network themselves. They cost many passes, so only the final network gets them."""

from collections.abc import Mapping
from dataclasses import dataclass

from convsmith.config.root import Config
from convsmith.core.messages import info
from convsmith.data.image_set import ImageSet
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import evaluate
from convsmith.evaluation.metrics import Measurement, Scores
from convsmith.models.classifier import Classifier


@dataclass(frozen=True)
class Split:
    images: ImageSet
    config: Config
    ranks: Ranks
    is_test: bool = True


def has_network_metrics(config: Config) -> bool:
    return any(part.supports("network") for part in config.metric.values())


def with_network_metrics(
    scores: Scores, network: Classifier, split: Split, known: Mapping[str, Measurement] | None = None
) -> Scores:
    """Every rank calls this. `scores` are the network's on that split, and `known` metrics are not measured again."""
    measurements = dict(known or {})
    for name, part in split.config.metric.items():
        if part.supports("network") and name not in measurements:
            if split.ranks.main and split.is_test:
                info(f"Measuring {name}")
            measurements[name] = part.bind()(network, split)
    return scores.with_measurements(measurements, split.config)


def validation_scores(network: Classifier, split: Split, test: Scores) -> Scores:
    """With every metric. A time is the same for any images, so it is taken from the `test` scores."""
    times = {name: Measurement(test.metrics[name]) for name, details in test.details.items() if details.device}
    return with_network_metrics(evaluate(network, split.images, split.config, split.ranks), network, split, times)
