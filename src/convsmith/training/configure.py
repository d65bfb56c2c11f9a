"""From a config to the LightningModule and the LightningDataModule."""

from convsmith.config.compose import Job
from convsmith.config.root import Config
from convsmith.data.datamodule import ImageDataModule
from convsmith.data.samplers import TrainingSampler
from convsmith.data.splits import Splits
from convsmith.models.classifier import create_network
from convsmith.training.module import ClassifierModule
from convsmith.weights.loading import load_for_fine_tuning


def create_datamodule(config: Config, splits: Splits) -> ImageDataModule:
    assert splits.train is not None
    recipe, limit = config.recipe, config.trainer.limit_train_batches
    balanced_by = splits.train.labels if recipe.balance == "sample" else None
    sampler = TrainingSampler(
        len(splits.train),
        recipe.batch_size,
        config.seed,
        limit,
        recipe.share_last_batch,
        recipe.alternate_flips,
        balanced_by,
    )
    return ImageDataModule(config.data, splits, config.recipe.train_transform(config.data), sampler)


def create_module(job: Job, config: Config, classes: list[str]) -> tuple[ClassifierModule, str | None]:
    """The module as training begins. When it fine-tunes, also a sentence on the weights that it took."""
    network = create_network(config.network, config.seed)
    origin = load_for_fine_tuning(network, job.weights(), classes) if config.checkpoint else None
    return ClassifierModule(config.to_stored(), classes, network), origin
