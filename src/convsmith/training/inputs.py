"""What a run starts from: a config that can be trained, its images, and any teacher. None of it needs Lightning."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from convsmith.config.compose import Job, compose
from convsmith.config.request import NETWORK_GROUPS, Request, quoted
from convsmith.config.root import Config
from convsmith.core.messages import UserError
from convsmith.data.datasets.folders import FilesConfig
from convsmith.data.decoding import choose_fit
from convsmith.data.identity import SeenImages, no_keys
from convsmith.data.image_set import Splits
from convsmith.evaluation.loop import TrainedModel, execution, place
from convsmith.evaluation.metrics import registered_metrics
from convsmith.methods.losses import DistillationConfig
from convsmith.models.classifier import build_on_meta
from convsmith.weights.files import Weights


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


def load_training_splits(job: Job, last: Weights | None = None) -> Splits:
    """Without test images that the starting weights or teacher have learned from. A `last` checkpoint lists those."""
    teacher = _teacher_job(job.config)
    if last:
        learned = last.seen.earlier if last.seen else no_keys()
    else:
        learned = np.concatenate([_learned_by(source) for source in (job if job.config.checkpoint else None, teacher)])
    splits = job.config.data.load(training=True, seen=SeenImages(earlier=learned))
    if not (teacher and splits.val):
        return splits
    taught, its_data = _learned_by(teacher), teacher.config.data
    if splits.index.official and its_data.name == job.config.data.name:  # a benchmark's checkpoints list no images
        taught = its_data.model_copy(update={"root": job.config.data.root}).load(training=True).training_images.keys
    if len(unseen := splits.val.without(taught)):
        return replace(splits, val=unseen)
    return replace(splits, departures=(*splits.departures, "the teacher has learned from every validation image"))


def _learned_by(job: Job | None) -> np.ndarray:
    seen = job.weights().seen if job else None
    return np.concatenate([seen.train, seen.earlier]) if seen else no_keys()


def fitted_to(config: Config, splits: Splits) -> Config:
    """With all that the data decides: the number of classes, a budget's width, and the choice of `data.fit=auto`."""
    config = config.with_num_classes(len(splits.classes))
    if config.data.fit != "auto" or splits.train is None or (config.resume and config.data.auto_fit):
        return config
    return config.changed(data={"auto_fit": choose_fit(splits.train)})


def _teacher_job(config: Config) -> Job | None:
    """What `task=evaluate` would make of `loss.teacher`."""
    loss = config.part("loss")
    if not isinstance(loss, DistillationConfig):
        return None
    typed = Request.parse(loss.teacher_overrides)
    if others := typed.without_groups(*NETWORK_GROUPS, "data", "checkpoint_key").overrides:
        raise UserError(f"loss.teacher_overrides describe the teacher's network and data, and {others[0]} does not.")
    try:
        return compose(typed.with_plugins(config.plugins).then("task=evaluate", f"checkpoint={quoted(loss.teacher)}"))
    except UserError as error:
        raise UserError(f"loss.teacher: {error} A teacher's overrides go into loss.teacher_overrides.") from error


@dataclass(frozen=True)
class Teacher:
    """Gives its logits for the student's batch. It is no `nn.Module`, so it is never trained, wrapped or saved."""

    trained: TrainedModel
    scale: Tensor  # these two turn the student's normalization into the teacher's
    shift: Tensor

    @classmethod
    def of(cls, config: Config, classes: list[str] | None) -> "Teacher | None":
        """The teacher of a student with this config and these classes; None unless it is distilled."""
        if (job := _teacher_job(config)) is None:
            return None
        trained = TrainedModel.load(job)
        theirs, count = trained.weights.classes, trained.config.data.num_classes
        if count != config.data.num_classes or (theirs and classes and theirs != classes):
            names = (f" ({', '.join(each[:3])}, …)" if each else "" for each in (theirs, classes))
            raise UserError(
                f"loss.teacher has other classes than the data: {count}{next(names)} and "
                f"{config.data.num_classes}{next(names)}. Fine-tune it on this data first."
            )
        mean, std, its_mean, its_std = (
            torch.tensor(values)[:, None, None]
            for data in (config.data, trained.config.data)
            for values in (data.mean, data.std)
        )
        return cls(trained, std / its_std, (mean - its_mean) / its_std)

    def to(self, device: torch.device) -> "Teacher":
        place(self.trained.network, self.trained.config, device)
        return replace(self, scale=self.scale.to(device), shift=self.shift.to(device))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        config = self.trained.config
        images, size = images * self.scale + self.shift, config.data.evaluation_size
        if images.shape[-1] != size:
            mode = "bilinear" if config.data.interpolation == "bilinear" else "bicubic"
            images = F.interpolate(images, (size, size), mode=mode, antialias=True)
        return self.trained.network(images if config.network.supports("channels_last") else images.contiguous())
