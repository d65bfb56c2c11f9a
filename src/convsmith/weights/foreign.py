"""Other projects' files: their tensors, what those say of the network, and their names for our layers."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from torch import Tensor

_TRAINING_STATE = re.compile(
    r"\w*(optim(izer)?s?|schedulers?|scaler|rng)(_states?|_state_dict)?"
    r"|callbacks|loops|current_model_state|averaging_state"  # Lightning's
)
_STEM = "backbone.stem.conv.weight"

# Each rule is a pattern for the start of a name, and its replacement. `S` and `U` count from 0.
_Rules = tuple[tuple[str, str], ...]
_STEM_AND_HEAD: _Rules = (
    ("conv1", "backbone.stem.conv"),
    ("bn1", "backbone.stem.bn"),
    ("fc", "head.classifier"),
    (r"fc\.(?P<n>\d+)", "head.classifier.{n}"),
)
_TORCHVISION: _Rules = (
    *_STEM_AND_HEAD,
    (r"layer(?P<stage>\d+)\.(?P<U>\d+)\.(?P<kind>conv|bn)(?P<n>\d)", "backbone.stages.{S}.{U}.paths.0.{N}.{kind}"),
    (r"layer(?P<stage>\d+)\.(?P<U>\d+)\.downsample\.0", "backbone.stages.{S}.{U}.shortcut.conv"),
    (r"layer(?P<stage>\d+)\.(?P<U>\d+)\.downsample\.1", "backbone.stages.{S}.{U}.shortcut.bn"),
)
_AUTHORS: _Rules = (
    *_STEM_AND_HEAD,
    ("bn_final", "backbone.tail.bn"),
    (r"layer(?P<stage>\d+)\.(?P<U>\d+)\.(?P<layer>conv\d|bn\d)", "backbone.stages.{S}.{U}.branch.{layer}"),
)
_PYTORCHCV_UNIT = r"features\.stage(?P<stage>\d+)\.unit(?P<unit>\d+)\."
_PYTORCHCV: _Rules = (
    (r"features\.init_block\.(?P<kind>conv|bn)", "backbone.stem.{kind}"),
    (_PYTORCHCV_UNIT + r"body\.conv(?P<n>\d)\.(?P<kind>conv|bn)", "backbone.stages.{S}.{U}.branch.{kind}{n}"),
    (_PYTORCHCV_UNIT + "bn", "backbone.stages.{S}.{U}.branch.bn{last}"),
    (r"features\.post_activ\.bn", "backbone.tail.bn"),
    ("output", "head.classifier"),
)


def flatten(stored: Any, prefix: str = "", depth: int = 4) -> Iterator[tuple[str, Tensor]]:
    """A file's tensors under dotted names, without the state of its training."""
    if isinstance(stored, dict) and depth:
        for name, value in stored.items():
            if isinstance(value, Tensor):
                yield f"{prefix}{name}".replace("_orig_mod.", ""), value
            elif isinstance(name, str) and not _TRAINING_STATE.fullmatch(name):  # an optimizer numbers its entries
                yield from flatten(value, f"{prefix}{name}.", depth - 1)


def subtrees(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Each prefix under which a network may lie, the largest first, with its tensors under the rest of their names."""
    sizes = Counter(name[: dot.end()] for name in tensors for dot in re.finditer(r"^|\.", name))
    for prefix, _ in sizes.most_common():
        yield prefix, {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def large_subtrees(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Those that could be the file's main network, or one of a few copies of it."""
    return list(takewhile(lambda found: 5 * len(found) >= len(tensors), (found for _, found in subtrees(tensors))))


def has_large_stem(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these weights begin with the 7×7 convolution of a network for large images."""
    stems = (tree[name] for tree in large_subtrees(tensors) for name, ours in our_names(tree).items() if ours == _STEM)
    return any(stem.shape[-1] == 7 for stem in stems)


def last_layers_outputs(tensors: Mapping[str, Tensor]) -> int:
    layers = [tensor for name, tensor in tensors.items() if tensor.ndim > 1 and name.endswith("weight")]
    return len(layers[-1]) if layers else 0


def is_pyramidnet(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these are named as ours, the authors' or pytorchcv's PyramidNets are."""
    needed = {"backbone.stages.0.0.branch.bn1.weight", "backbone.stem.bn.weight"}
    return any(needed <= set(our_names(tree).values()) for tree in large_subtrees(tensors))


def is_resnet50(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these are named like torchvision's and timm's ResNet-50."""
    needed = {"layer4.2.conv3.weight", "layer1.0.downsample.0.weight"}
    return any(needed <= set(tree) for tree in large_subtrees(tensors))


def cifar_normalization(tensors: Mapping[str, Tensor]) -> dict[str, list[float]]:
    """As keys of `data`. These projects train on both CIFARs with one mean and deviation of their own."""
    if any(name.endswith("features.init_block.conv.weight") for name in tensors):  # pytorchcv
        return {"mean": [125.307, 122.961, 113.8575], "std": [51.5865, 50.847, 51.255]}
    if any(name.endswith("bn_final.weight") for name in tensors):  # the PyramidNet's authors, and CutMix
        return {"mean": [125.3, 123.0, 113.9], "std": [63.0, 62.1, 66.7]}
    return {}


def our_names(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """What each tensor is called here. A name that no layout knows stays as it is."""
    names = set(tensors)
    rules = _TORCHVISION
    if "features.init_block.conv.weight" in names:
        rules = _PYTORCHCV
    elif "bn_final.weight" in names:
        rules = _AUTHORS
    last_bn = 4 if "features.stage1.unit1.body.conv3.conv.weight" in names else 3
    return {name: _translate(name, rules, last_bn) for name in tensors}


def _translate(name: str, rules: _Rules, last_bn: int) -> str:
    for pattern, replacement in rules:
        if match := re.fullmatch(pattern + r"(?P<tensor>\.\w+)", name):
            fields: dict[str, str | int] = {**match.groupdict(), "last": last_bn}
            from_one = {"S": "stage", "U": "unit", "N": "n"}
            fields |= {key: int(fields[group]) - 1 for key, group in from_one.items() if group in fields}
            return replacement.format(**fields) + match["tensor"]
    return name
