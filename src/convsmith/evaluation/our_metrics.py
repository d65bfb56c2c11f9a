"""Our choices of `metrics=`, and their keys. PyTorch is imported only when one is measured."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from convsmith.core.registry import register
from convsmith.core.schema import Listed

if TYPE_CHECKING:
    from torch import Tensor

    from convsmith.evaluation.measuring import Split
    from convsmith.evaluation.metrics import Measurement
    from convsmith.models.classifier import Classifier

Angles = Annotated[list[Annotated[float, Field(ge=-360, le=360)]], Listed, Field(min_length=1, max_length=360)]
_FULL_CIRCLE: list[float] = list(range(0, 360, 30))


@register("metric")
def ece(logits: "Tensor", labels: "Tensor", bins: Annotated[int, Field(ge=1, le=1000)] = 15) -> "Measurement":
    """The expected calibration error in percent, over bins of equal width."""
    from convsmith.evaluation.calibration import calibration_error

    return calibration_error(logits, labels, bins)


@register("metric", supports=["network"])
def corruption_error(network: "Classifier", split: "Split", root: str | None = None) -> "Measurement":
    """The mean error under four kinds of corruption at five severities, or on CIFAR-10-C's files in `root`."""
    from convsmith.evaluation import robustness

    if root and split.is_test:  # those files are made of test images, which must choose nothing
        return robustness.published_corruption_error(network, split, root)
    return robustness.corruption_error(network, split)


@register("metric", supports=["network"])
def rotation_error(network: "Classifier", split: "Split", angles: Angles = _FULL_CIRCLE) -> "Measurement":
    """The mean error over rotations by these degrees, anticlockwise."""
    from convsmith.evaluation import robustness

    return robustness.rotation_error(network, split, angles)


@register("metric", supports=["network"])
def latency_ms(
    network: "Classifier", split: "Split", threads: Annotated[int, Field(ge=1, le=256)] = 1
) -> "Measurement":
    """The median time for one image, on this many of a CPU's threads."""
    from convsmith.evaluation.latency import latency

    return split.ranks.on_main(lambda: latency(network, split.config, split.ranks.device, threads))
