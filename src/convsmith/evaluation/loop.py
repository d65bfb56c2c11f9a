"""The one loop over a set of images, and a checkpoint's network that it tests without training."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from convsmith.config.compose import Job
from convsmith.config.root import Config, write_config
from convsmith.core.devices import tf32_convolutions
from convsmith.core.fingerprint import Code, changed_code, code_of_parts
from convsmith.core.messages import Resumable, UserError, progress, warn
from convsmith.core.processes import cores
from convsmith.core.registry import PartConfig
from convsmith.data.image_set import ImageSet, Splits
from convsmith.data.loaders import Batch, EvalLoader, rank_and_world_size, read_few
from convsmith.data.samplers import TrainingSampler
from convsmith.data.transforms import EvalTransform
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.error_files import write_error_files
from convsmith.evaluation.metric_files import write_metric_files
from convsmith.evaluation.metrics import EvaluationMetrics, Scores, final_fields
from convsmith.evaluation.views import logits_over_views
from convsmith.layers.steerable import hold_filters
from convsmith.models.backbone import Execution
from convsmith.models.classifier import Classifier, create_network
from convsmith.runs.folder import LAST, new_run, scoring_files
from convsmith.runs.provenance import fields_of_setup, provenance
from convsmith.runs.result import Result, fields_of_scores, write_result
from convsmith.weights.files import DATA, Weights, weights_checkpoint, write_checkpoint
from convsmith.weights.loading import class_count, load_whole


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
    modes, device = {layer: layer.training for layer in network.modules()}, next(network.parameters()).device
    if any(modes.values()):  # inside Lightning's evaluation none is, and this runs for every batch
        network.eval()
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False), tf32_convolutions(False):
            hold_filters(network, True)
            yield
    finally:
        hold_filters(network, False)
        for layer, training in modes.items():
            if layer.training != training:
                layer.training = training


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
            ranks.pause_if_single()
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
        metrics.record(batch, logits_over_views(network, inputs, config.data.test_views))
    return metrics.scores()


def batches_for_statistics(
    images: ImageSet, config: Config, count: int, batch_size: int, transform: EvalTransform, device: torch.device
) -> Iterator[Tensor]:
    """This rank's share of about `count` images, as the network's inputs. The batches are the same on any ranks."""
    balanced_by = images.labels if config.recipe.balance == "sample" else None
    sampler = TrainingSampler(len(images), batch_size, config.seed, math.ceil(count / batch_size), False, balanced_by)
    rank, world_size = rank_and_world_size()
    mine = list(sampler.batches(0, sampler.steps_per_epoch))[rank::world_size]
    workers = config.data.num_workers(max(1, cores() // world_size)) if len(mine) > 2 else 0
    normalize = config.normalizer()
    for batch in read_few(images, mine, transform, device, workers):
        if len(batch.pixels) > 1:  # the others were unreadable
            yield normalize(batch.pixels)


def require_readable(batch: Batch) -> None:
    if batch.missing:
        raise Resumable(f"The evaluation image {batch.missing}.")
    if batch.broken:
        raise broken_evaluation_image(batch.broken[0])


def broken_evaluation_image(fault: str) -> UserError:
    return UserError(f"The evaluation image {fault}. Replace or remove it; task=check_data lists all such files.")


@dataclass(frozen=True)
class TrainedModel:
    job: Job
    config: Config
    network: Classifier
    weights: Weights
    changed_code: tuple[str, ...] = ()  # that the user has allowed

    @classmethod
    def load(cls, job: Job) -> Self:
        """In evaluation mode on the CPU."""
        weights = job.weights()
        changed = _allowed_changes(job, job.config.network_parts)
        config = job.config.with_num_classes(class_count(weights, job.config.network))
        network = create_network(config.network, config.seed)
        load_whole(network, weights, needs_logits=config.task["name"] not in ("features", "filters"))
        for size in (config.data.evaluation_size, *config.data.extra_test_sizes):
            network.check_size(size)
        return cls(job, config, network.eval(), weights, changed)

    def with_its_data(self) -> Self:
        """For a task that reads the data, whose code must then be the run's too."""
        return replace(self, changed_code=self.changed_code + _allowed_changes(self.job, [self.config.data]))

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
        return list(dict.fromkeys([*reasons, *(f"changed code of {changes}" for changes in self.changed_code)]))

    def code(self) -> Code | None:
        """That of its run, with the parts that are used now in place of theirs."""
        now = code_of_parts([*self.config.network_parts, *self.config.metric.values()])
        stored = self.weights.checkpoint.get("code")
        return None if stored is None and not now else (stored or {}) | now

    def carried_keys(self) -> dict[str, Any]:
        """The keys that a compressed or exported copy carries on."""
        keys: dict[str, Any] = {"departures": self.departures()}
        if (code := self.code()) is not None:
            keys["code"] = code
        if "position" in self.weights.checkpoint:
            keys["position"] = self.weights.checkpoint["position"]
        if (seen := self.weights.seen) and seen.recorded:
            keys[DATA] = {"seen": seen.state_dict()}
        return keys


def _allowed_changes(job: Job, parts: Sequence[PartConfig]) -> tuple[str, ...]:
    changes = job.weights().changed_code(parts, job.config.plugins)
    if changes and not job.config.allow_changed_code:
        raise changed_code(changes, job.weights().source)
    return (changes,) if changes else ()


@dataclass(frozen=True)
class Evaluator:
    """The test images of a trained network, labelled as it numbers its classes."""

    trained: TrainedModel
    splits: Splits
    images: ImageSet
    ranks: Ranks
    class_names: list[str]  # of the network's outputs

    @classmethod
    def of(cls, trained: TrainedModel, ranks: Ranks) -> Self:
        """With all the images that the network has not learned from, unless the command asks for a share or a fold."""
        trained = trained.with_its_data()
        config, weights = trained.config, trained.weights

        def load() -> Splits:
            can_leave_out = weights.seen is not None or weights.config is None  # other projects never saw this data
            whole = (
                can_leave_out
                and not trained.job.request.only("data.test_fraction", "data.folds", "data.fold").overrides
            )
            return config.data.load(training=False, seen=trained.job.seen(), whole=whole)

        splits = ranks.on_main(load)
        outputs = config.data.output_classes(splits.index, weights.classes, config.data.num_classes)
        names = config.data.readable_names(weights.classes or outputs, len(outputs))
        return cls(trained, splits, splits.labelled_for(outputs), ranks, names)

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
            **final_fields(config, scores, other_sizes),
            epochs=trained.weights.epochs,
            code=trained.code(),
            checkpoint_digest=trained.weights.digest(),
            departures=list(dict.fromkeys([*trained.departures(), *self.splits.departures, *config.data.departures])),
            provenance=provenance(self.ranks, "fp32"),
        )
        with new_run(config.run_dir, f"{config.task['name']}_{config.model.name}", *scoring_files(config)) as folder:
            write_metric_files(folder, scores.details)
            transform = config.data.eval_transform()
            write_error_files(folder, scores.predictions, self.images, self.class_names, transform)
            if with_weights:
                tensors = trained.network.state_dict()
                checkpoint = weights_checkpoint(tensors, config.to_stored(), trained.weights.classes)
                write_checkpoint(folder / LAST, checkpoint | trained.carried_keys())
            write_config(folder, config)
            write_result(folder, result)
        return folder
