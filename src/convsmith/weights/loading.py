"""Putting weights into a network, strictly."""

from torch import Tensor

from convsmith.core.errors import UserError
from convsmith.models.classifier import Classifier
from convsmith.weights.files import Weights
from convsmith.weights.layouts import our_names

_CLASSIFIER = "head.classifier."


def class_count(weights: Weights) -> int | None:
    names = our_names(weights.tensors)
    return next((len(weights.tensors[key]) for key, name in names.items() if name == _CLASSIFIER + "weight"), None)


def load_into(network: Classifier, weights: Weights, keep: str | None = None) -> None:
    """Every tensor must fit, apart from those whose names start with `keep`: there the network keeps its own."""
    theirs = {ours: name for name, ours in our_names(weights.tensors).items()}
    state = network.state_dict()

    def refuse(difference: str) -> UserError:
        return UserError(
            f"{weights.source} does not fit {network.spec.describe()}: {difference}. "
            "Set model, conv, head and data to the ones that it was trained with."
        )

    def kept(name: str) -> bool:
        return keep is not None and name.startswith(keep)

    for name, tensor in state.items():
        if kept(name) or (name.endswith(".num_batches_tracked") and name not in theirs):
            continue
        if name not in theirs:
            hint = " (task=compress makes standard filters steerable)" if name.endswith(".coefficients") else ""
            raise refuse(f"{name} is {_shape(tensor)} in the network and absent from the file{hint}")
        stored = weights.tensors[theirs[name]]
        if stored.shape != tensor.shape:
            alias = "" if theirs[name] == name else f" ({theirs[name]})"
            raise refuse(f"{name}{alias} is {_shape(stored)} in the file and {_shape(tensor)} in the network")
        state[name] = stored
    for name in theirs:
        if name not in state and not kept(name):
            raise refuse(
                f"{theirs[name]} is {_shape(weights.tensors[theirs[name]])} in the file and absent from the network"
            )
    network.load_state_dict(state)


def load_for_fine_tuning(network: Classifier, weights: Weights, classes: list[str]) -> str:
    """Load what carries over to a new task, and say what that was."""
    head = weights.config["head"]["name"] if weights.config else "linear"
    count = class_count(weights)
    origin = weights.source
    if head != network.spec.head.name:
        load_into(network, weights, keep="head.")
        origin += f", with a new {network.spec.head.name} head"
    elif count != len(classes) or weights.classes not in (None, classes):
        load_into(network, weights, keep=_CLASSIFIER)
        old = "other classes" if count == len(classes) else f"{count or 'no'} classes"
        origin += f", with a new classifier for {len(classes)} classes (it had {old})"
    else:
        load_into(network, weights)
    if weights.config and weights.config["recipe"]["shakedrop"] != network.spec.shakedrop:
        network.undo_shakedrop_change(weights.config["recipe"]["shakedrop"])
    return origin


def _shape(tensor: Tensor) -> str:
    return str(list(tensor.shape))
