"""What a training step minimizes: the chosen augmentation, loss and schedule, with the checks of what they give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.core.messages import UserError
from convsmith.core.seeding import seeded
from convsmith.data.transforms import Mix, add_lighting, cut_out
from convsmith.layers.foreign import describe_output
from convsmith.layers.norm import frozen_running_stats
from convsmith.methods.schedules import Progress, learning_rate
from convsmith.models.classifier import Classifier

if TYPE_CHECKING:
    from convsmith.config.root import Config


@dataclass(frozen=True)
class Step:
    """What a loss is called with: one pass over some of a batch's images."""

    logits: Tensor  # in fp32
    targets: Tensor  # labels, or class probabilities after mixing
    images: Tensor  # normalized NCHW
    features: Tensor | None  # the last map; None for a loss that says that it needs none
    network: Classifier
    progress: float  # from 0 to 1 over the run
    label_smoothing: float  # the recipe's. Applying it is up to the loss.
    class_weights: Tensor | None  # with recipe.balance=loss. Each image's loss is weighted afterwards.
    teacher: Callable[[Tensor], Tensor] | None  # from `images` to a teacher's logits

    @property
    def probabilities(self) -> Tensor:
        """The targets as (images, classes), mixed or not."""
        return F.one_hot(self.targets, self.logits.shape[1]).float() if self.targets.ndim == 1 else self.targets


class Objective(nn.Module):
    """A part that is an `nn.Module` is a child of this one, and so is optimized, moved and saved."""

    def __init__(self, config: "Config", teacher: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.config, self.recipe, self.teacher = config, config.recipe, teacher
        recipe, classes = config.recipe, config.data.num_classes
        self.mix = Mix(recipe.mixup, recipe.cutmix, recipe.mix_probability, classes)
        self.class_weights = torch.ones(classes) if recipe.balance == "loss" else None  # until the labels are known
        self.log_shares: Tensor | None = None  # of the classes, with recipe.balance=logits
        with seeded(config.seed):
            self.augmentation = config.part("augment").bind()
            self.loss = config.part("loss").bind()
            self.schedule = config.schedule.bind()

    def balance_classes(self, labels: np.ndarray, device: torch.device) -> None:
        """Takes what `recipe.balance` needs from the training images' labels."""
        if self.recipe.balance == "loss":
            self.class_weights = class_weights(labels, self.config.data.num_classes).to(device)
        elif self.recipe.balance == "logits":
            self.log_shares = log_shares(labels, self.config.data.num_classes).to(device)

    @property
    def augmentation_draws(self) -> bool:
        """Whether `augment` may use random numbers."""
        is_plain = self.config.part("augment").is_default
        return bool(self.recipe.lighting or self.recipe.cutout or self.mix.methods or not is_plain)

    def augment(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The recipe's augmentations of a normalized batch, and then the `augment` group's."""
        if self.recipe.lighting:
            images = add_lighting(images, self.recipe.lighting, self.config.data.std)
        if self.recipe.cutout:
            images = cut_out(images, self.recipe.cutout)
        images, targets = self.mix(images, labels)
        part = self.config.part("augment")
        if part.is_default or not len(images):
            return images, targets
        shape, classes = images.shape, self.config.data.num_classes
        match self.augmentation(images.contiguous(), targets):
            case (Tensor() as images, Tensor() as targets) if images.shape == shape:
                are_labels = targets.shape == shape[:1] and targets.dtype == torch.int64
                if are_labels or (targets.shape == (shape[0], classes) and targets.is_floating_point()):
                    return images.float(), targets if are_labels else targets.float()
        raise UserError(
            f"{part.label} must give images {['N', *shape[1:]]} and targets: integer labels [N], or probabilities "
            f"[N, {classes}].".replace("'", "")
        )

    def summed_loss(
        self,
        network: Classifier,
        outputs: tuple[Tensor, Tensor | None],
        images: Tensor,
        targets: Tensor,
        progress: float,
    ) -> Tensor:
        """The sum of the images' losses.

        Args:
            network: The one that is trained.
            outputs: Its logits and its last map for `images`.
            images: Normalized and augmented.
            targets: Labels or class probabilities.
            progress: From 0 to 1 over the run.
        """
        part, (logits, features) = self.config.part("loss"), outputs
        if not len(images):  # a mean of nothing is NaN, and DDP still awaits this rank's gradients
            return logits.sum()
        if not part.supports("channels_last") and features is not None:
            images, features = images.contiguous(), features.contiguous()
        # Menon et al. (2021): the classes' shares explain the imbalance, so the network need not learn it.
        if self.log_shares is not None:
            logits = logits.float() + self.log_shares
        settings = self.recipe.label_smoothing, self.class_weights, self.teacher
        step = Step(logits.float(), targets, images, features, network, progress, *settings)
        losses = self.loss(step)
        if not isinstance(losses, Tensor) or losses.shape not in ((), (len(images),)):
            raise UserError(f"{part.label} gave {describe_output(losses)}, and must give a loss [N] or their mean.")
        if not losses.requires_grad:
            raise UserError(f"{part.label} gave a loss without a gradient. Compute it from step.logits.")
        if self.class_weights is None:
            return losses.float().sum() if losses.ndim else losses.float() * len(images)
        if not losses.ndim:
            raise UserError(f"recipe.balance=loss weighs each image's loss, and {part.label} gives only their mean.")
        return ((self.class_weights * step.probabilities).sum(1) * losses).sum()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """A part may size its buffers only once it has seen a batch, so the stored ones give the shapes."""
        for name, layer in self.named_modules(prefix=prefix.rstrip(".")):
            stored = {key: state[f"{name}.{key}"] for key in layer._buffers if f"{name}.{key}" in state}
            layer._buffers.update({key: torch.empty_like(tensor) for key, tensor in stored.items()})
        super()._load_from_state_dict(state, prefix, *arguments)

    def learning_rate(self, step: int, steps_per_epoch: int) -> float:
        return learning_rate(self.recipe, self._multiple, step, steps_per_epoch)

    def _multiple(self, progress: Progress) -> float:
        multiple = self.schedule(progress)
        if isinstance(multiple, Tensor) and multiple.numel() == 1:
            multiple = multiple.item()
        if not (isinstance(multiple, Real) and 0 <= float(multiple) < math.inf):
            found = multiple if isinstance(multiple, Real) else f"a {type(multiple).__name__}"
            label = self.config.schedule.label
            raise UserError(f"{label} gave {found} at progress {progress:.3g}, and must give a number from 0 up.")
        return float(multiple)

    def rehearse(self, network: Classifier) -> bool:
        """Tries every part on a batch of noise, which leaves no trace but that lazy layers get their sizes.

        Returns whether a step may leave a parameter without a gradient, as users' code can at any time.
        """
        size, device = network.spec.image_size, next(network.parameters()).device
        with seeded(self.config.seed), frozen_running_stats(network), frozen_running_stats(self):
            labels = torch.arange(4, device=device) % network.spec.num_classes
            images, targets = self.augment(torch.randn(4, 3, size, size).to(device), labels)
            loss = self.summed_loss(network, network.logits_and_features(images), images, targets, progress=0.0)
            for step in np.linspace(0, 100 * self.recipe.epochs - 1, 20, dtype=int).tolist():
                self.learning_rate(step, steps_per_epoch=100)
            trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
            gradients = torch.autograd.grad(loss, trained, allow_unused=True)
        return self.config.steps_need_plugins or any(gradient is None for gradient in gradients)


def class_weights(labels: np.ndarray, classes: int) -> Tensor:
    """Each class weighs the same in all, and the mean over the images is 1, so that the rate keeps its meaning."""
    counts = np.bincount(labels, minlength=classes)
    return torch.from_numpy(len(labels) / np.count_nonzero(counts) / counts.clip(min=1)).float()


def log_shares(labels: np.ndarray, classes: int) -> Tensor:
    """The logarithm of each class's images over the commonest's. A class without images has 0, and so gets no help."""
    counts = torch.from_numpy(np.bincount(labels, minlength=classes))
    return torch.where(counts > 0, counts / counts.max(), 1.0).log()
