"""A checkpoint's network, and testing it without training."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from convsmith.config.compose import Job
from convsmith.config.files import write_config
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.data.image_set import ImageSet
from convsmith.data.loaders import EvalLoader
from convsmith.data.splits import Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.error_files import write_error_files
from convsmith.evaluation.loop import evaluate
from convsmith.evaluation.metrics import Scores
from convsmith.evaluation.seen import load_test_splits, seen_by
from convsmith.models.classifier import Classifier, create_network
from convsmith.runs.folder import ERROR_FILES, LAST, new_run
from convsmith.runs.provenance import provenance
from convsmith.runs.result import Result, config_fields, read_result, write_result
from convsmith.weights.checkpoints import DATA, weights_checkpoint, write_checkpoint
from convsmith.weights.files import Weights
from convsmith.weights.loading import class_count, load_into


@dataclass(frozen=True)
class TrainedModel:
    job: Job
    config: Config
    network: Classifier
    weights: Weights

    @classmethod
    def load(cls, job: Job) -> Self:
        """In evaluation mode on the CPU."""
        weights = job.weights()
        config = job.config.with_num_classes(class_count(weights, job.config.network))
        network = create_network(config.network, config.seed)
        load_into(network, weights)
        for size in (config.data.evaluation_size, *config.data.extra_test_sizes):
            network.check_size(size)
        return cls(job, config, network.eval(), weights)

    @property
    def classes(self) -> list[str] | None:
        """Unknown for other projects' weights."""
        return self.weights.classes

    @property
    def class_names(self) -> list[str]:
        return self.config.data.readable_names(self.classes, self.config.data.num_classes)

    def departures(self) -> list[str]:
        """Those of its run, and that the run was unfinished when it saved these weights."""
        checkpoint, path = self.weights.checkpoint, self.weights.path
        reasons = [*checkpoint.get(DATA, {}).get("departures", ()), *checkpoint.get("departures", ())]
        if checkpoint and "departures" not in checkpoint and path.parent.name == "checkpoints":
            with suppress(UserError):  # format version 1 kept them in result.json alone
                reasons += read_result(path.parents[1]).departures
        epochs, planned = self.weights.epochs, self.config.recipe.epochs
        if epochs is not None and epochs < planned and not any(text.startswith("stopped early") for text in reasons):
            reasons.append(f"the run was unfinished at this checkpoint, with {epochs} of {planned} epochs")
        return list(dict.fromkeys(reasons))

    def past(self) -> dict[str, Any]:
        """The keys that a compressed or exported copy carries on."""
        past: dict[str, Any] = {"departures": self.departures()}
        if "position" in self.weights.checkpoint:
            past["position"] = self.weights.checkpoint["position"]
        if seen := seen_by(self.weights):
            past[DATA] = {"seen": seen.state_dict()}
        return past


def place(network: Classifier, config: Config, device: torch.device) -> Classifier:
    """Move the network to the device, and switch on the fast paths that the config asks for."""
    network.to(device)
    if config.channels_last:
        network.to(memory_format=torch.channels_last)
    network.backbone.execute(config.execution(device))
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
        splits = ranks.on_main(lambda: load_test_splits(trained.job))
        return cls(config, splits, splits.labelled_for(trained.classes, config.data.num_classes), ranks)

    def score(self, network: Classifier, size: int | None = None) -> Scores:
        data, ranks = self.config.data, self.ranks
        loader = EvalLoader(self.images, data.eval_transform(size), ranks.device, data.num_workers(ranks.cores))
        scores = evaluate(place(network, self.config, ranks.device), loader, self.config.normalizer())
        if not math.isfinite(scores.loss):
            raise ranks.shared_error(f"The network in {self.config.checkpoints[0]} gives NaN or infinite logits.")
        return scores

    def departures(self, trained: TrainedModel) -> list[str]:
        return list(dict.fromkeys([*trained.departures(), *self.splits.departures]))

    def save(
        self, trained: TrainedModel, scores: Scores, other_sizes: Mapping[int, Scores], with_weights: bool = False
    ) -> Path:
        """A run folder for a network that was tested and not trained."""
        config = trained.config
        assert scores.predictions is not None
        result = Result(
            status="finished",
            **scores.numbers(),
            guessing_error=scores.predictions.guessing_error,
            **config_fields(config),
            epochs=trained.weights.epochs,
            other_sizes={str(size): found.numbers() for size, found in other_sizes.items()},
            packed_data=self.splits.packed,
            left_out_images=self.splits.left_out,
            data_fingerprint=self.splits.fingerprint(),
            test_fingerprint=self.splits.test.in_content_order().fingerprint(),
            checkpoint_digest=trained.weights.digest(),
            departures=self.departures(trained),
            provenance=provenance(self.ranks, "fp32"),
        )
        with new_run(config.run_dir, f"{config.task['name']}_{config.model.name}", *ERROR_FILES) as folder:
            transform = config.data.eval_transform()
            write_error_files(folder, scores.predictions, self.images, trained.class_names, transform)
            if with_weights:
                tensors = trained.network.state_dict()
                checkpoint = weights_checkpoint(tensors, config.to_stored(), trained.classes)
                write_checkpoint(folder / LAST, checkpoint | trained.past())
            write_config(folder, config)
            write_result(folder, result)
        return folder
