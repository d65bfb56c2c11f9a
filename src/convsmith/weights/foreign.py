"""Other projects' files: timm's config.json, where in a file the network lies, and their names for our layers."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt
from torch import Tensor

from convsmith.core.messages import UserError, first_line
from convsmith.core.schema import validate

CARD = "config.json"
_USUAL = ("state_dict", "model_state_dict", "model", "net", "network", "module")
# A network of a layout that we know begins wherever such names stand together.
_LANDMARKS = (
    ("conv1.weight", "layer1.0.conv1.weight"),
    ("features.init_block.conv.weight",),
    ("backbone.stem.conv.weight",),
    ("backbone.stages.0.0.bn.weight",),
)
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


class _Input(BaseModel):
    input_size: tuple[Literal[3], PositiveInt, PositiveInt] = (3, 224, 224)
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bicubic"
    crop_pct: PositiveFloat | None = None
    crop_mode: Literal["center", "squash"] = "center"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)


class ModelCard(BaseModel):
    architecture: str
    num_classes: int = 1000
    label_names: list[str] | dict[str, str] | None = None
    arguments: dict[str, Any] = Field(default_factory=dict, alias="model_args")
    pretrained_cfg: _Input

    @property
    def classes(self) -> list[str] | None:
        names = self.label_names
        if isinstance(names, dict):
            return [names.get(str(label), str(label)) for label in range(self.num_classes)]
        return names

    def preprocessing(self) -> dict[str, Any]:
        """As keys of the `data` group."""
        given = self.pretrained_cfg
        size = given.input_size[1]
        return {
            "image_size": size,
            "test_crop": size / math.floor(size / (given.crop_pct or 0.875)),  # timm rounds the short side down
            "interpolation": given.interpolation,
            **({"fit": "squash_and_crop"} if given.crop_mode == "squash" else {}),
            "mean": [round(255 * value, 9) for value in given.mean],
            "std": [round(255 * value, 9) for value in given.std],
        }


def read_card(weights: Path) -> ModelCard | None:
    """None unless `weights` has one of the hub's names, and timm's card beside it."""
    path = weights.with_name(CARD)
    if weights.name not in ("model.safetensors", "pytorch_model.bin") or not path.is_file():
        return None
    try:
        values = json.loads(path.read_bytes())
        if "architecture" not in values:  # another library's
            return None
        card = validate(ModelCard, {"pretrained_cfg": values} | values)  # older cards are flat
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} describes a network or input that we cannot take: {first_line(error)}") from error
    if len(set(card.pretrained_cfg.input_size[1:])) > 1:
        raise UserError(f"{path} describes a network for images that are not square, which convsmith cannot take.")
    return card


def find_network(stored: Any, key: str | None, path: Path) -> dict[str, Tensor]:
    """Its tensors, under the names that the network itself gives them."""
    tensors = {name.replace("_orig_mod.", ""): tensor for name, tensor in _flatten(stored, "")}
    if not tensors:
        raise UserError(f"{path} holds no state_dict.")
    prefixes = _prefixes(tensors)
    if key is not None:
        chosen = [prefix for prefix in prefixes if prefix.startswith(f"{key}.") or f".{key}." in prefix]
        if not chosen:
            raise UserError(f"{path} has no network under checkpoint_key={key}. It has {_listing(prefixes)}.")
        prefixes = chosen
    first, *others = (_under(prefix, tensors) for prefix in prefixes)
    if not all(_same(first, other) for other in others):
        raise UserError(
            f"{path} holds different weights under {_listing(prefixes)}. "
            f"Choose, as in checkpoint_key={prefixes[-1].rstrip('.')}."
        )
    return first


def _flatten(stored: Any, prefix: str, depth: int = 4) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, dict) and depth:
        for name, value in stored.items():
            if isinstance(value, Tensor):
                yield f"{prefix}{name}", value
            elif isinstance(name, str):  # an optimizer numbers its entries
                yield from _flatten(value, f"{prefix}{name}.", depth - 1)


def _prefixes(tensors: dict[str, Tensor]) -> list[str]:
    for landmarks in _LANDMARKS:
        if found := _prefixes_of(landmarks, tensors):
            return found
    # Another layout: its first filters mark it, and any copy of it, such as an average.
    name = next((name for name, tensor in tensors.items() if tensor.ndim > 1), next(iter(tensors)))
    while name.partition(".")[0] in _USUAL and "." in name:
        name = name.partition(".")[2]
    found = _prefixes_of((name,), tensors)
    return [prefix for prefix in found if "ema" in prefix.lower() or set(prefix.split(".")) <= {*_USUAL, ""}]


def _prefixes_of(landmarks: tuple[str, ...], tensors: dict[str, Tensor]) -> list[str]:
    found = [name.removesuffix(landmarks[0]) for name in tensors if f".{name}".endswith(f".{landmarks[0]}")]
    return [prefix for prefix in found if all(prefix + landmark in tensors for landmark in landmarks)]


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _same(one: dict[str, Tensor], other: dict[str, Tensor]) -> bool:
    return all(torch.equal(tensor, other[name]) for name, tensor in one.items() if name in other)


def _listing(prefixes: list[str]) -> str:
    return " and ".join(prefix.rstrip(".") or "no prefix" for prefix in prefixes)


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
