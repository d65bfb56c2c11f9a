"""Putting weights into a network, strictly."""

from torch import Tensor

from convsmith.core.errors import UserError
from convsmith.models.classifier import Classifier, NetworkSpec, build_on_meta
from convsmith.models.libraries import LibraryConfig
from convsmith.weights.files import Weights
from convsmith.weights.layouts import our_names

_AUXILIARY = (
    "backbone.module.AuxLogits.",
    "backbone.module.aux1.",
    "backbone.module.aux2.",
)  # Inception's, in training


def _names(weights: Weights, spec: NetworkSpec) -> dict[str, str]:
    """For each tensor's name in our network, its name in the file."""
    is_ours = weights.config is not None or any(name.startswith("backbone.module.") for name in weights.tensors)
    if isinstance(spec.model, LibraryConfig) and not is_ours:
        return {f"backbone.module.{name}": name for name in weights.tensors}
    return {ours: name for name, ours in our_names(weights.tensors).items()}


def class_count(weights: Weights, spec: NetworkSpec) -> int | None:
    if weights.config:
        return int(weights.config["data"]["num_classes"])
    prefixes = build_on_meta(spec).classifier_prefixes() if spec.head.kind == "own" else ("head.classifier.",)
    name = _names(weights, spec).get(f"{prefixes[0]}weight") if prefixes else None
    return len(weights.tensors[name]) if name else None


def load_into(network: Classifier, weights: Weights, keep: tuple[str, ...] = (), surplus: bool = False) -> None:
    """Every tensor must fit, apart from those whose names start as in `keep`: there the network keeps its own.

    With `surplus`, the file may have more.
    """
    theirs = _names(weights, network.spec)
    state = network.state_dict()

    def refuse(difference: str) -> UserError:
        return UserError(
            f"{weights.source} does not fit {network.spec.describe()}: {difference}. "
            "Set model, conv, head and data to the ones that it was trained with."
        )

    for name, tensor in state.items():
        if name.startswith(keep) or (name.endswith(".num_batches_tracked") and name not in theirs):
            continue
        if name not in theirs:
            hint = " (task=compress makes standard filters steerable)" if name.endswith(".coefficients") else ""
            raise refuse(f"{name} is {_shape(tensor)} in the network and absent from the file{hint}")
        stored = weights.tensors[theirs[name]]
        if stored.shape != tensor.shape:
            alias = "" if theirs[name] == name else f" ({theirs[name]})"
            raise refuse(f"{name}{alias} is {_shape(stored)} in the file and {_shape(tensor)} in the network")
        state[name] = stored
    derived = {name for name, _ in network.named_buffers()}  # some that older files hold are no longer saved
    for name, stored_name in theirs.items():
        if not (surplus or name in state or name in derived or name.startswith((*keep, *_AUXILIARY))):
            shape = _shape(weights.tensors[stored_name])
            raise refuse(f"{stored_name} is {shape} in the file and absent from the network")
    network.load_state_dict(state)


def load_for_fine_tuning(network: Classifier, weights: Weights, classes: list[str]) -> str:
    """Load what carries over to a new task, and say what that was."""
    spec, origin = network.spec, weights.source
    from_library = isinstance(spec.model, LibraryConfig)
    head = weights.config["head"]["name"] if weights.config else "own" if from_library else "linear"
    count = class_count(weights, spec)
    if head != spec.head.name:
        load_into(network, weights, keep=("head.", *network.classifier_prefixes()), surplus=head == "own")
        origin += f", with a new {spec.head.name} head"
    elif count != len(classes) or weights.classes not in (None, classes):
        load_into(network, weights, keep=network.classifier_prefixes())
        old = "other classes" if count == len(classes) else f"{count or 'no'} classes"
        origin += f", with a new classifier for {len(classes)} classes (it had {old})"
    else:
        load_into(network, weights)
    if weights.config and weights.config["recipe"]["shakedrop"] != spec.shakedrop:
        network.undo_shakedrop_change(weights.config["recipe"]["shakedrop"])
    return origin


def _shape(tensor: Tensor) -> str:
    return str(list(tensor.shape))
