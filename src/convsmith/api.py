"""Networks for other programs."""

from os import PathLike, fspath

from convsmith.build import new_network, trained_network
from convsmith.config.compose import compose
from convsmith.config.request import Request, quoted
from convsmith.models.classifier import Classifier


def create_model(model: str, *overrides: str) -> Classifier:
    """A new network, as in `create_model("resnet50_d", "data=imagenet")`. It reads no data.

    The weights come from PyTorch's global generator, as any module's do, unless `seed=` is among the overrides.
    """
    request = Request.typed([f"model={model}", *overrides])
    config = compose(request).with_num_classes()
    return new_network(config) if request.has("seed") else Classifier(config.network)


def load_model(checkpoint: str | PathLike[str], *overrides: str) -> Classifier:
    """The network of a run folder, a weights file or `hf:OWNER/NAME`, in evaluation mode on the CPU.

    It takes normalised NCHW images. Other projects' weights need overrides that say which network they are.
    """
    request = Request.typed(overrides).then("task=evaluate", f"checkpoint={quoted(fspath(checkpoint))}")
    return trained_network(compose(request)).network
