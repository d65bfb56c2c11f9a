"""From a validated config to networks, data and the training module."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch

from convsmith.config.compose import missing_checkpoint
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.data.batch_transforms import Normalize
from convsmith.data.image_set import ImageSet, Splits
from convsmith.data.loaders import Feed, make_feed
from convsmith.data.samplers import TrainingSampler
from convsmith.data.transforms import EvalTransform, TrainTransform
from convsmith.distributed.ranks import Ranks
from convsmith.layers.norm import convert_sync_batchnorm
from convsmith.models.classifier import Classifier
from convsmith.training.evaluation import evaluate
from convsmith.training.metrics import Scores
from convsmith.weights.files import Weights, read_weights
from convsmith.weights.loading import class_count, load_into

if TYPE_CHECKING:
    from convsmith.training.module import Training


@dataclass(frozen=True)
class Trained:
    config: Config
    network: Classifier
    classes: list[str] | None  # unknown for other projects' weights
    epochs: int | None

    @property
    def class_names(self) -> list[str]:
        return self.config.data.readable_names(self.classes, self.config.data.num_classes)


def new_network(config: Config) -> Classifier:
    """The network with the starting weights of the config's seed. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return Classifier(config.network)


def only_weights(config: Config) -> Weights:
    if not config.checkpoints:
        raise missing_checkpoint(config)
    if len(config.checkpoints) > 1:
        raise UserError(f"task={config.task['name']} takes one checkpoint. With -m, checkpoint=a,b runs it on each.")
    return read_weights(config.checkpoints[0])


def trained_network(config: Config) -> Trained:
    """The checkpoint's network, in evaluation mode on the CPU."""
    weights = only_weights(config)
    config = config.with_num_classes(class_count(weights))
    network = new_network(config)
    load_into(network, weights)
    for size in (config.data.evaluation_size, *config.data.extra_test_sizes):
        network.check_size(size)
    return Trained(config, network.eval(), weights.classes, weights.training.get("epochs"))


def place(network: Classifier, config: Config, ranks: Ranks) -> Classifier:
    """Move the network to the rank's device, and switch on the fast paths that the config asks for."""
    network.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.backbone.execute(config.trainer.execution())
    return network


def normalizer(config: Config) -> Normalize:
    return Normalize(config.data.mean, config.data.std)


def _workers(config: Config, ranks: Ranks) -> int:
    return min(16, ranks.cores) if config.data.workers is None else config.data.workers


def evaluation_feed(config: Config, images: ImageSet, ranks: Ranks, size: int | None = None) -> Feed:
    view = EvalTransform(size or config.data.evaluation_size, config.data.test_crop)
    return make_feed(images, view, ranks.device, _workers(config, ranks) if len(images) > 64 else 0)


@dataclass(frozen=True)
class Tester:
    """The test images of a trained network, labelled as it numbers its classes."""

    config: Config
    splits: Splits
    images: ImageSet
    ranks: Ranks

    @classmethod
    def of(cls, trained: Trained, ranks: Ranks) -> Self:
        config = trained.config
        splits = ranks.on_main(lambda: config.data.load(training=False))
        return cls(config, splits, splits.labelled_for(trained.classes, config.data.num_classes), ranks)

    def score(self, network: Classifier, size: int | None = None) -> Scores:
        feed = evaluation_feed(self.config, self.images, self.ranks, size)
        scores = evaluate(place(network, self.config, self.ranks), feed, normalizer(self.config), self.ranks)
        if not math.isfinite(scores.loss):
            raise self.ranks.shared_error(f"The network in {self.config.checkpoints[0]} gives NaN or infinite logits.")
        return scores


def training_feed(config: Config, images: ImageSet, ranks: Ranks) -> Feed:
    recipe, center = config.recipe, EvalTransform(config.data.image_size, config.data.test_crop)
    view = TrainTransform(center, recipe.crop, recipe.padding, recipe.crop_fraction, recipe.flip, recipe.policy)
    return make_feed(images, view, ranks.device, _workers(config, ranks))


def training_sampler(config: Config, images: int, ranks: Ranks) -> TrainingSampler:
    limit = config.trainer.limit_train_batches
    return TrainingSampler(images, config.recipe.batch_size, config.seed, limit, ranks.rank, ranks.world_size)


def training_module(config: Config, network: Classifier, images: ImageSet, ranks: Ranks) -> "Training":
    from convsmith.training.module import Training  # Lightning takes seconds to import

    if config.recipe.sync_batchnorm and ranks.world_size > 1:
        convert_sync_batchnorm(network, config.trainer.on_gpu)
    feed, sampler = training_feed(config, images, ranks), training_sampler(config, len(images), ranks)
    return Training(
        place(network, config, ranks), feed, sampler, normalizer(config), config.recipe, config.trainer, ranks
    )
