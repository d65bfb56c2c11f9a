"""The pooled features that a network's classifier reads."""

from torch import Tensor

from convsmith.models.classifier import Classifier


def pooled_features(network: Classifier, images: Tensor) -> Tensor:
    """(images, features). A registered head has no layer known to be its classifier, so there the map is averaged."""
    classifier = network.get_submodule(network.classifier_prefixes()[0].rstrip("."))
    inputs: list[Tensor] = []
    with classifier.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        network(images)
    return inputs[-1].mean((2, 3)) if inputs[-1].ndim == 4 else inputs[-1]
