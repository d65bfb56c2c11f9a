"""A checkpoint's network, and testing it without training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from convsmith.config.compose import Job
from convsmith.config.root import Config, write_config
from convsmith.data.image_set import ImageSet, Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.error_files import write_error_files
from convsmith.evaluation.loop import evaluate
from convsmith.evaluation.metrics import Scores, final_fields
from convsmith.models.classifier import Classifier, create_network
from convsmith.runs.folder import ERROR_FILES, LAST, new_run
from convsmith.runs.result import Result, fields_of_scores, fields_of_setup, provenance, write_result
from convsmith.weights.files import DATA, Weights, weights_checkpoint, write_checkpoint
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
    def class_names(self) -> list[str]:
        return self.config.data.readable_names(self.weights.classes, self.config.data.num_classes)

    def departures(self) -> list[str]:
        """Those of its run, and that the run was unfinished when it saved these weights."""
        checkpoint = self.weights.checkpoint
        reasons = [*checkpoint.get(DATA, {}).get("departures", ()), *checkpoint.get("departures", ())]
        epochs, planned = self.weights.epochs, self.config.recipe.epochs
        if epochs is not None and epochs < planned and not any(text.startswith("stopped early") for text in reasons):
            reasons.append(f"the run was unfinished at this checkpoint, with {epochs} of {planned} epochs")
        return list(dict.fromkeys(reasons))

    def carried_keys(self) -> dict[str, Any]:
        """The keys that a compressed or exported copy carries on."""
        keys: dict[str, Any] = {"departures": self.departures()}
        if "position" in self.weights.checkpoint:
            keys["position"] = self.weights.checkpoint["position"]
        if (seen := self.weights.seen) and seen.recorded:
            keys[DATA] = {"seen": seen.state_dict()}
        return keys


@dataclass(frozen=True)
class Evaluator:
    """The test images of a trained network, labelled as it numbers its classes."""

    trained: TrainedModel
    splits: Splits
    images: ImageSet
    ranks: Ranks

    @classmethod
    def of(cls, trained: TrainedModel, ranks: Ranks) -> Self:
        """With all the images that the network has not learned from, unless `data.test_fraction` asks for a share."""
        config, weights = trained.config, trained.weights

        def load() -> Splits:
            can_leave_out = weights.seen is not None or weights.config is None  # other projects never saw this data
            whole = can_leave_out and not trained.job.request.has("data.test_fraction")
            return config.data.load(training=False, seen=weights.seen, whole=whole)

        splits = ranks.on_main(load)
        return cls(trained, splits, splits.labelled_for(trained.weights.classes, config.data.num_classes), ranks)

    def score(self, network: Classifier, size: int | None = None) -> Scores:
        scores = evaluate(network, self.images, self.trained.config, self.ranks, size)
        if not math.isfinite(scores.loss):
            raise self.ranks.shared_error(f"{self.trained.weights.source} gives NaN or infinite logits.")
        return scores

    def save(self, scores: Scores, other_sizes: Mapping[int, Scores], with_weights: bool = False) -> Path:
        """A run folder for a network that was tested and not trained."""
        trained, config = self.trained, self.trained.config
        assert scores.predictions is not None
        result = Result(
            status="finished",
            **fields_of_setup(config, self.splits),
            **fields_of_scores(scores.numbers()),
            **final_fields(scores, other_sizes),
            epochs=trained.weights.epochs,
            checkpoint_digest=trained.weights.digest(),
            departures=list(dict.fromkeys([*trained.departures(), *self.splits.departures])),
            provenance=provenance(self.ranks, "fp32"),
        )
        with new_run(config.run_dir, f"{config.task['name']}_{config.model.name}", *ERROR_FILES) as folder:
            transform = config.data.eval_transform()
            write_error_files(folder, scores.predictions, self.images, trained.class_names, transform)
            if with_weights:
                tensors = trained.network.state_dict()
                checkpoint = weights_checkpoint(tensors, config.to_stored(), trained.weights.classes)
                write_checkpoint(folder / LAST, checkpoint | trained.carried_keys())
            write_config(folder, config)
            write_result(folder, result)
        return folder
