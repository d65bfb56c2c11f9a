"""Putting weights into a network, strictly."""

from convsmith.core.messages import UserError
from convsmith.core.registry import GROUPS
from convsmith.core.seeding import seeded
from convsmith.models.classifier import Classifier, build_on_meta, create_network
from convsmith.models.configs import LibraryConfig
from convsmith.models.edits import edit_network
from convsmith.models.spec import EDIT_GROUPS, NetworkSpec
from convsmith.weights.files import Weights
from convsmith.weights.foreign import our_names

_AUXILIARY = tuple(f"backbone.module.{name}." for name in ("AuxLogits", "aux1", "aux2"))  # Inception's, in training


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
            raise refuse(f"{name} is {list(tensor.shape)} in the network and absent from the file{hint}")
        stored = weights.tensors[theirs[name]]
        if stored.shape != tensor.shape:
            alias = "" if theirs[name] == name else f" ({theirs[name]})"
            raise refuse(f"{name}{alias} is {list(stored.shape)} in the file and {list(tensor.shape)} in the network")
        state[name] = stored
    derived = {name for name, _ in network.named_buffers()}  # some that older files hold are no longer saved
    for name, stored_name in theirs.items():
        if not (surplus or name in state or name in derived or name.startswith((*keep, *_AUXILIARY))):
            shape = list(weights.tensors[stored_name].shape)
            raise refuse(f"{stored_name} is {shape} in the file and absent from the network")
    network.load_state_dict(state)


def network_for_fine_tuning(
    spec: NetworkSpec, seed: int, weights: Weights, classes: list[str]
) -> tuple[Classifier, str]:
    """A network with what carries over from `weights` to a new task, and a sentence that says what that was.

    Args:
        spec: The network to train.
        seed: Decides the weights that do not carry over.
        weights: Ours or another project's.
        classes: Those of the new task.
    """
    stored = weights.config or {}
    was_edited = any(stored[group]["kind"] != GROUPS[group].default for group in EDIT_GROUPS if group in stored)
    # Weights fit the network that they were trained in, so a new activation, norm or surgery comes after them.
    network, origin = create_network(spec if was_edited else spec.without_edits(), seed), weights.source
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
    if spec.edits and not was_edited:
        network.spec = spec
        with seeded(seed):
            edit_network(network, spec)
        origin += f", and then {' and '.join(edit.label for edit in spec.edits)}"
    return network, origin
