"""Other projects' names for the same layers."""

import re
from collections.abc import Mapping

from torch import Tensor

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


def has_large_stem(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these weights begin with the 7×7 convolution of a network for large images."""
    stems = (tensors[name] for name, ours in our_names(tensors).items() if ours == "backbone.stem.conv.weight")
    return any(stem.shape[-1] == 7 for stem in stems)


def is_pyramidnet(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these are named as ours, the authors' or pytorchcv's PyramidNets are."""
    return {"backbone.stages.0.0.branch.bn1.weight", "backbone.stem.bn.weight"} <= set(our_names(tensors).values())


def is_resnet50(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these are named like torchvision's and timm's ResNet-50."""
    return {"layer4.2.conv3.weight", "layer1.0.downsample.0.weight"} <= set(tensors)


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
