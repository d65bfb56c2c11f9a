"""A checkpoint's network, and testing it without training."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import torch

from convsmith.config.compose import Job
from convsmith.config.files import write_config
from convsmith.config.root import Config
from convsmith.data.image_set import ImageSet, Splits
from convsmith.data.loaders import EvalLoader
from convsmith.distributed.ranks import Ranks
from convsmith.models.classifier import Classifier, create_network
from convsmith.runs.folder import LAST, new_run
from convsmith.runs.provenance import provenance
from convsmith.runs.result import Result, config_fields, write_result
from convsmith.training.evaluation import evaluate
from convsmith.training.metrics import Scores
from convsmith.weights.checkpoints import weights_checkpoint, write_checkpoint
from convsmith.weights.loading import class_count, load_into


@dataclass(frozen=True)
class TrainedModel:
    config: Config
    network: Classifier
    classes: list[str] | None  # unknown for other projects' weights
    epochs: int | None

    @classmethod
    def load(cls, job: Job) -> Self:
        """In evaluation mode on the CPU."""
        weights = job.weights()
        config = job.config.with_num_classes(class_count(weights))
        network = create_network(config.network, config.seed)
        load_into(network, weights)
        for size in (config.data.evaluation_size, *config.data.extra_test_sizes):
            network.check_size(size)
        return cls(config, network.eval(), weights.classes, weights.epochs)

    @property
    def class_names(self) -> list[str]:
        return self.config.data.readable_names(self.classes, self.config.data.num_classes)


def place(network: Classifier, config: Config, device: torch.device) -> Classifier:
    """Move the network to the device, and switch on the fast paths that the config asks for."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.backbone.execute(config.trainer.execution(device))
    return network


@dataclass(frozen=True)
class Evaluator:
    """The test images of a trained network, labelled as it numbers its classes."""

    config: Config
    splits: Splits
    images: ImageSet
    ranks: Ranks

    @classmethod
    def of(cls, trained: TrainedModel, ranks: Ranks) -> Self:
        config = trained.config
        splits = ranks.on_main(lambda: config.data.load(training=False))
        return cls(config, splits, splits.labelled_for(trained.classes, config.data.num_classes), ranks)

    def score(self, network: Classifier, size: int | None = None) -> Scores:
        data, ranks = self.config.data, self.ranks
        loader = EvalLoader(self.images, data.eval_transform(size), ranks.device, data.num_workers(ranks.per_node))
        scores = evaluate(place(network, self.config, ranks.device), loader, data.normalizer())
        if not math.isfinite(scores.loss):
            raise ranks.shared_error(f"The network in {self.config.checkpoints[0]} gives NaN or infinite logits.")
        return scores

    def save(
        self, trained: TrainedModel, scores: Scores, other_sizes: Mapping[int, Scores], with_weights: bool = False
    ) -> Path:
        """A run folder for a network that was tested and not trained."""
        config = trained.config
        result = Result(
            status="finished",
            **asdict(scores),
            **config_fields(config),
            epochs=trained.epochs,
            other_sizes={str(size): asdict(found) for size, found in other_sizes.items()},
            packed_data=self.splits.packed,
            departures=list(self.splits.departures),
            provenance=provenance(self.ranks, "fp32"),
        )
        with new_run(config.run_dir, f"{config.task['name']}_{config.model.name}") as folder:
            if with_weights:
                tensors = trained.network.state_dict()
                write_checkpoint(folder / LAST, weights_checkpoint(tensors, config.to_stored(), trained.classes))
            write_config(folder, config)
            write_result(folder, result)
        return folder
