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
from convsmith.core.turns import TURNS
from convsmith.data.class_names import match_names
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.folders import FilesConfig
from convsmith.data.datasets.keys import Subsets
from convsmith.data.decoding import choose_fit
from convsmith.data.image_set import FileIndex, Splits
from convsmith.data.seen import KnownImages, SeenImages
from convsmith.evaluation.loop import TrainedModel, execution, place
from convsmith.evaluation.metrics import registered_metrics
from convsmith.evaluation.published_corruptions import check_corruption_files
from convsmith.methods.losses import DistillationConfig
from convsmith.methods.mirroring import can_be_mirrored
from convsmith.models.classifier import Classifier, build_on_meta
from convsmith.weights.cards import LIBRARIES
from convsmith.weights.files import Weights


def check_network(config: Config) -> None:
    """Builds the network without its memory, and tries the sizes that it will be given."""
    if not isinstance(config.data, FilesConfig):  # there, a budget has to wait for the number of classes
        config = config.with_num_classes()
    network = build_on_meta(config.network)
    network.freeze(config.recipe.freeze)
    for size in (config.data.evaluation_size, *config.data.extra_test_sizes):
        network.check_size(size)
    if config.task["name"] in ("train", "benchmark"):
        _check_recipe(config, network)
    network.backbone.execute(execution(config, torch.device("cpu")))
    if config.optimizer.needs_plugin and config.task["name"] == "train":
        config.optimizer.optimize([p for p in network.parameters() if p.requires_grad], network, config.recipe)


def _check_recipe(config: Config, network: Classifier) -> None:
    recipe = config.recipe
    network.check_training_sizes(recipe.sizes)
    if recipe.fit_classifier and not network.has_linear_classifier():
        raise UserError(
            f"recipe={recipe.name} fits one linear layer to the backbone's features, and this network ends otherwise. "
            "Choose recipe=retrain, or head=linear."
        )
    if recipe.freeze_statistics and not config.checkpoint:
        raise UserError("recipe.freeze_statistics keeps a checkpoint's statistics, and there is no checkpoint=.")
    if recipe.is_probe and not all(config.part(group).is_default for group in ("loss", "augment")):
        raise UserError("A probe takes no steps, so it has no use for loss= or augment=. Choose recipe=finetune.")
    if recipe.mirror_filters and config.checkpoint:
        raise UserError("recipe.mirror_filters would average the checkpoint's filters in pairs. Set it to false.")
    if recipe.mirror_filters and not can_be_mirrored(config.network):
        raise UserError(
            "recipe.mirror_filters needs pyramidnet_fast, with parts that treat left and right alike and keep the "
            "order of the channels. Set it to false."
        )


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


def check_metrics(config: Config, knows_classes: bool = True) -> None:
    """Once the number of classes is known, it also tries each metric on noise, with a few images of each class."""
    if "latency_ms" in config.metric:
        TURNS.require_usable()
    check_corruption_files(config, knows_classes)
    if config.metric and knows_classes:
        classes = min(config.data.num_classes, 1000)
        labels = np.arange(max(100, 2 * classes)) % classes
        logits = np.random.default_rng(0).standard_normal((len(labels), config.data.num_classes), np.float32)
        registered_metrics(config, logits, labels)


def load_training_splits(job: Job, last: Weights | None = None) -> Splits:
    """Nothing that the starting weights or the teacher learned from is held out. A `last` checkpoint lists those."""
    if last:
        before = last.seen or SeenImages()
        return job.config.data.load(training=True, seen=SeenImages(earlier=before.earlier, exempt=before.exempt))
    seen = SeenImages()
    for source in filter(None, (job if job.config.checkpoint else None, _teacher_job(job.config))):
        its = replace(source, config=source.config.changed(data=job.config.data)).seen() or SeenImages()
        learned = its.learned | _trained_on_benchmark(source.weights(), job.config.data)
        exempt = np.concatenate([seen.exempt, its.exempt])
        seen = SeenImages(earlier=seen.earlier | learned, exempt=exempt, originals=(*seen.originals, *its.originals))
    return job.config.data.load(training=True, seen=seen)


def _trained_on_benchmark(weights: Weights, data: DataConfig) -> KnownImages:
    """A benchmark's checkpoints list no images, so its split is made again, if this run trains on a part alone."""
    leaves_some_out = data.val_fraction or data.subsets != Subsets()
    if not (data.is_benchmark and leaves_some_out and weights.config):
        return KnownImages()
    its_data = Config.from_stored(weights.config, weights.source).data
    if its_data.name != data.name or (weights.seen and len(weights.seen.train.keys)):
        return KnownImages()
    earlier = SeenImages(earlier=weights.seen.earlier) if weights.seen else None
    return KnownImages.of(its_data.model_copy(update={"root": data.root}).load(True, earlier).train)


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
    typed = typed.with_plugins(config.plugins).then(f"allow_changed_code={config.allow_changed_code}")
    try:
        typed = typed.then("task=evaluate", f"checkpoint={quoted(loss.teacher)}")
        job = compose(typed)
        weights = job.weights()
        if weights.config or weights.card or typed.has("data") or typed.value("model") not in LIBRARIES:
            return job
        # Nothing says which images it knows, and it has the student's classes.
        return compose(Request((f"data={config.data.name}",), typed.config_dirs).then(*typed.overrides))
    except UserError as error:
        raise UserError(f"loss.teacher: {error} A teacher's overrides go into loss.teacher_overrides.") from error


@dataclass(frozen=True)
class Teacher:
    """Gives its logits for the student's batch. It is no `nn.Module`, so it is never trained, wrapped or saved."""

    trained: TrainedModel
    scale: Tensor  # these two turn the student's normalization into the teacher's
    shift: Tensor
    outputs: Tensor  # its output for each of the student's classes

    @classmethod
    def of(cls, config: Config, classes: list[str] | None) -> "Teacher | None":
        """The teacher of a student with this config and these classes; None unless it is distilled."""
        if (job := _teacher_job(config)) is None:
            return None
        trained = TrainedModel.load(job)
        theirs, count = trained.weights.classes, trained.config.data.num_classes
        classes = classes or theirs or [str(label) for label in range(config.data.num_classes)]
        if count == len(classes):
            ordering = trained.config.data if trained.config.data.class_order else config.data
            theirs = ordering.output_classes(FileIndex(classes, None, None), theirs, count)
        matches = match_names(classes, theirs or ())
        if not (theirs and count == len(matches) == config.data.num_classes):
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
        outputs = torch.tensor([theirs.index(matches[name]) for name in classes])
        return cls(trained, std / its_std, (mean - its_mean) / its_std, outputs)

    def to(self, device: torch.device) -> "Teacher":
        place(self.trained.network, self.trained.config, device)
        return replace(self, scale=self.scale.to(device), shift=self.shift.to(device), outputs=self.outputs.to(device))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        config = self.trained.config
        images, size = images * self.scale + self.shift, config.data.evaluation_size
        if images.shape[-1] != size:
            mode = "bilinear" if config.data.interpolation == "bilinear" else "bicubic"
            images = F.interpolate(images, (size, size), mode=mode, antialias=True)
        logits = self.trained.network(images if config.network.supports("channels_last") else images.contiguous())
        return logits.index_select(1, self.outputs)
