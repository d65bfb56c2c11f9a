"""Weights into a network, strictly, and out of it as safetensors or ONNX."""

import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import torch
from safetensors.torch import save

from convsmith.core.messages import UserError, needs_extra, warn
from convsmith.core.registry import GROUPS
from convsmith.core.seeding import seeded
from convsmith.layers.steerable import to_standard
from convsmith.models.classifier import Classifier, build_on_meta, create_network
from convsmith.models.configs import LibraryConfig
from convsmith.models.edits import edit_network
from convsmith.models.spec import EDIT_GROUPS, NetworkSpec
from convsmith.weights.files import DATA, FORMAT, Weights
from convsmith.weights.matching import is_chosen, listing, match

_AUXILIARY = re.compile(r"(^|\.)(AuxLogits|aux1|aux2)\.")  # Inception's heads, for training alone
_BOOKKEEPING = re.compile(r"(^|\.)(criterion|loss_fn)\.|total_(ops|params)$")  # a loss's weights, and thop's counts
_SCALING = re.compile(r"(^|[._])(mean|std|temperature)$")  # of the input, the features or the logits
_MOST_METADATA = 90_000_000  # safetensors allows a header of 100 MB
_TOLERANCE = 1e-3  # of the largest logit, or of 1


def class_count(weights: Weights, spec: NetworkSpec) -> int | None:
    if weights.config:
        return int(weights.config["data"]["num_classes"])
    network = build_on_meta(spec)
    prefixes = network.classifier_prefixes() if spec.head.kind == "own" else ("head.classifier.",)
    name = match(weights, network.state_dict()).names.get(f"{prefixes[0]}weight") if prefixes else None
    return len(weights.tensors[name]) if name else None


def load_into(network: Classifier, weights: Weights, keep: tuple[str, ...] = (), surplus: bool = False) -> list[str]:
    """Every tensor must fit, apart from those whose names start as in `keep`: there the network keeps its own.

    With `surplus`, the file's network may have more. Returns the file's tensors that have no place in the network.
    """
    state = network.state_dict()
    found = match(weights, state)
    theirs = found.names
    derived = {name for name, _ in network.named_buffers()}  # some that older files hold are no longer saved
    extra = {name: stored_name for name, stored_name in theirs.items() if name not in state and name not in derived}
    unused = [*extra.values(), *found.beside]

    def refuse(difference: str) -> UserError:
        return UserError(
            f"{weights.source} does not fit {network.spec.describe()}: {difference}. "
            "Set model, conv, head and data to the ones that it was trained with."
        )

    for name, tensor in state.items():
        if name.startswith(keep) or (name.endswith(".num_batches_tracked") and name not in theirs):
            continue
        if name not in theirs:
            hint = f", which has {listing(unused)}" if unused else ""
            hint = " (task=compress makes standard filters steerable)" if name.endswith(".coefficients") else hint
            raise refuse(f"{name} is {list(tensor.shape)} in the network and absent from the file{hint}")
        stored = weights.tensors[theirs[name]]
        if stored.shape != tensor.shape:
            alias = "" if theirs[name] == name else f" ({theirs[name]})"
            raise refuse(f"{name}{alias} is {list(stored.shape)} in the file and {list(tensor.shape)} in the network")
        state[name] = stored
    for name, stored_name in extra.items():
        if not (surplus or name.startswith(keep) or _AUXILIARY.search(name) or _BOOKKEEPING.search(stored_name)):
            shape = list(weights.tensors[stored_name].shape)
            raise refuse(f"{stored_name} is {shape} in the file and absent from the network")
    network.load_state_dict(state)
    return unused


def load_whole(network: Classifier, weights: Weights, needs_logits: bool) -> None:
    """Loads every tensor, and names those that are left. If it `needs_logits`, none may be left that shapes them."""
    is_headless = not needs_logits and class_count(weights, network.spec) is None
    if not (unused := load_into(network, weights, keep=network.classifier_prefixes() if is_headless else ())):
        return

    def may_shape_logits(name: str) -> bool:
        is_layer = weights.tensors[name].ndim > 1 and name.endswith("weight")
        return (is_layer or bool(_SCALING.search(name))) and not _AUXILIARY.search(name)

    if needs_logits and (
        layers := [name for name in unused if is_chosen(name, weights.key) and may_shape_logits(name)]
    ):
        prefix = match(weights, network.state_dict()).prefix.rstrip(".")
        raise UserError(
            f"Beside the network in {prefix}, {weights.source} has {listing(layers)}, so its logits may be others than "
            f"the network's. Register the whole as a model, or add checkpoint_key={prefix} to use that network alone."
        )
    warn(f"Not used from {weights.source}: {listing(unused)}.")


def start_fine_tuning(spec: NetworkSpec, seed: int, weights: Weights, classes: list[str]) -> tuple[Classifier, str]:
    """A network with what carries over from `weights` to these `classes`, and a sentence that says what that was."""
    stored = weights.config or {}
    # Weights fit the network that they were trained in, so a new activation, norm or surgery comes after them.
    kept = [name for name in EDIT_GROUPS if name in stored and stored[name]["kind"] != GROUPS[name].default]
    network, origin = create_network(spec.with_edits(kept), seed), weights.source
    from_library = isinstance(spec.model, LibraryConfig)
    head = weights.config["head"]["name"] if weights.config else "own" if from_library else "linear"
    count = class_count(weights, spec)
    if head != spec.head.name:
        unused = load_into(network, weights, keep=("head.", *network.classifier_prefixes()), surplus=head == "own")
        origin += f", with a new {spec.head.name} head"
    elif count != len(classes) or weights.classes not in (None, classes):
        unused = load_into(network, weights, keep=network.classifier_prefixes())
        old = "other classes" if count == len(classes) else f"{count or 'no'} classes"
        origin += f", with a new classifier for {len(classes)} classes (it had {old})"
    else:
        unused = load_into(network, weights)
    if unused and weights.config is None:
        origin += f", without its {listing(unused)}"
    if weights.config and weights.config["recipe"]["shakedrop"] != spec.shakedrop:
        network.undo_shakedrop_change(weights.config["recipe"]["shakedrop"])
    network.spec, new = spec, spec.with_edits(set(EDIT_GROUPS) - set(kept))
    with seeded(seed):
        edit_network(network, new)
    origin += "".join(f", then {edit.label}" for edit in new.edits)
    return network, origin


def to_safetensors(network: Classifier, about: dict[str, Any]) -> bytes:
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    text = json.dumps(about, default=torch.Tensor.tolist)
    if len(text) > _MOST_METADATA:  # the keys of more than four million training images
        text = json.dumps({key: value for key, value in about.items() if key != DATA})
    return save(tensors, {"format": "pt", FORMAT: text})


def to_onnx(network: Classifier, image_size: int, about: dict[str, Any]) -> tuple[bytes, float]:
    """The network with a dynamic batch and its steerable layers folded, and how far onnxruntime is from PyTorch."""
    with needs_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401

    images = torch.randn(3, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        program = torch.onnx.export(
            to_standard(network).eval(),
            (images[:2],),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    model.metadata_props.add(key=FORMAT, value=json.dumps(about))
    data = model.SerializeToString()

    onnxruntime.disable_telemetry_events()
    runtime = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    difference = 0.0
    for batch in (images, images[:1]):
        with torch.no_grad():
            expected = network(batch)
        found = torch.from_numpy(runtime.run(None, {"images": batch.numpy()})[0])
        gap = float((found - expected).abs().max())
        if not gap <= _TOLERANCE * max(1, float(expected.abs().max())):
            raise UserError(f"onnxruntime's logits differ from PyTorch's by {gap:.3g}, so no ONNX file was written.")
        difference = max(difference, gap)
    return data, difference
