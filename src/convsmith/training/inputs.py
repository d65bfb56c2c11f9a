"""What a run learns from: its images, the weights that it starts from, and any teacher."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from convsmith.config.compose import Job, compose
from convsmith.config.request import NETWORK_GROUPS, Request, quoted
from convsmith.config.root import Config
from convsmith.core.messages import UserError
from convsmith.data.decoding import choose_fit
from convsmith.data.identity import SeenImages, no_keys
from convsmith.data.splits import Splits
from convsmith.evaluation.loop import place
from convsmith.evaluation.trained import TrainedModel
from convsmith.methods.losses import DistillationConfig
from convsmith.weights.files import Weights


def load_training_splits(job: Job, last: Weights | None = None) -> Splits:
    """The splits, without test images that the starting weights or the teacher have learned from.

    Args:
        job: That of a training run.
        last: The checkpoint of a run that goes on. It has recorded those images itself.
    """
    if last:
        learned = [last.seen.earlier] if last.seen else []
    else:
        sources = [job] if job.config.checkpoint else []
        sources += [teacher] if (teacher := _teacher_job(job.config)) else []
        learned = [keys for source in sources if (seen := source.weights().seen) for keys in (seen.train, seen.earlier)]
    return job.config.data.load(training=True, seen=SeenImages(earlier=np.concatenate([no_keys(), *learned])))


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
        theirs, count = trained.classes, trained.config.data.num_classes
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
