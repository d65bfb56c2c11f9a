"""Our parts of the `loss` group. Each gives a loss for each image, and imports PyTorch when it is called."""

from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat

from convsmith.core.registry import Ability, PartConfig, register
from convsmith.core.schema import Fraction, Incidental, Source

if TYPE_CHECKING:
    from torch import Tensor

    from convsmith.methods.objective import Step

_ABILITIES: list[Ability] = ["channels_last", "logits_alone"]


@register("loss", supports=_ABILITIES)
def cross_entropy(step: "Step") -> "Tensor":
    import torch.nn.functional as F

    targets = step.targets
    if step.class_weights is not None:
        # In a mixed image, the rarer class gets more of the say. PyTorch's own `weight` would also weigh the
        # smoothing, and so draw every image towards the rare classes.
        weighted = step.class_weights * step.probabilities
        targets = weighted / weighted.sum(1)[:, None]
    return F.cross_entropy(step.logits, targets, reduction="none", label_smoothing=step.label_smoothing)


@register("loss", supports=_ABILITIES)
def bce(step: "Step") -> "Tensor":
    """Binary cross-entropy (Wightman et al., 2021). It is summed over the classes, so that the usual rates suit it."""
    import torch.nn.functional as F

    smoothed = (1 - step.label_smoothing) * step.probabilities + step.label_smoothing / step.logits.shape[1]
    return F.binary_cross_entropy_with_logits(step.logits, smoothed, reduction="none").sum(1)


@register("loss", "distillation", supports=_ABILITIES)
class DistillationConfig(PartConfig):
    implementation = "methods.losses:distillation"

    teacher: Incidental[Source | None]  # it may move, since its content is what counts
    teacher_overrides: list[str] = Field(default_factory=list)
    teacher_digest: str | None = None
    weight: Fraction
    temperature: PositiveFloat


def distillation(config: DistillationConfig, step: "Step") -> "Tensor":
    """Hinton et al. (2015). The factor T² keeps the size of the gradient alike at any temperature."""
    import torch.nn.functional as F

    assert step.teacher is not None
    student = (step.logits / config.temperature).log_softmax(1)
    teacher = (step.teacher(step.images).float() / config.temperature).log_softmax(1)
    divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)
    return (1 - config.weight) * cross_entropy(step) + config.weight * config.temperature**2 * divergence
