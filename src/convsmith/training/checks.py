"""What can be refused before any image is read."""

import numpy as np
import torch

from convsmith.config.root import Config
from convsmith.core.messages import UserError
from convsmith.data.datasets.files import FilesConfig
from convsmith.evaluation.loop import execution
from convsmith.evaluation.metrics import registered_metrics
from convsmith.models.classifier import build_on_meta


def check_network(config: Config) -> None:
    """Builds the network without its memory, and tries the sizes that it will be given."""
    if not isinstance(config.data, FilesConfig):  # there, a budget has to wait for the number of classes
        config = config.with_num_classes()
    network = build_on_meta(config.network)
    network.freeze(config.recipe.freeze)
    for size in (config.data.evaluation_size, *config.data.extra_test_sizes):
        network.check_size(size)
    network.backbone.execute(execution(config, torch.device("cpu")))
    if config.optimizer.needs_plugin and config.task["name"] == "train":
        config.optimizer.optimize([p for p in network.parameters() if p.requires_grad], network, config.recipe)


def check_batch(config: Config, world_size: int) -> None:
    trainer = config.trainer
    if config.recipe.batch_size < 2 * world_size * trainer.accumulate:
        raise UserError(
            f"recipe.batch_size={config.recipe.batch_size} is too small for {world_size} devices with "
            f"trainer.accumulate={trainer.accumulate}: BatchNorm needs two images in each pass. "
            "Lower trainer.devices or trainer.accumulate."
        )
    if trainer.uses_cuda_graphs and config.repeats_passes:
        raise UserError(
            f"trainer.compile={trainer.compile} uses CUDA graphs, whose next pass overwrites the gradients of the "
            "last. With trainer.accumulate, activation_checkpointing or recipe.sam, set trainer.compile=true."
        )


def check_metrics(config: Config) -> None:
    """Tries each registered metric on noise, with a few images of each class."""
    if config.metric:
        classes = min(config.data.num_classes, 1000)
        labels = np.arange(max(100, 2 * classes)) % classes
        logits = np.random.default_rng(0).standard_normal((len(labels), config.data.num_classes), np.float32)
        registered_metrics(config, logits, labels)
