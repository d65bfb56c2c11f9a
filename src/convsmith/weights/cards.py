"""What is known of other projects' weights besides their tensors: their network, and how images were prepared."""

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from convsmith.core.files import file_digest
from convsmith.core.messages import UserError, first_line
from convsmith.core.schema import validate

CARD = "config.json"
LIBRARIES = ("timm", "torchvision")
# torchvision's loader gives these networks `transform_input=True`, which changes their logits and none of their keys.
RESCALING_THEIR_INPUT = ("googlenet", "inception_v3")
_TIMMS_SHAPE = {"gp": "global_pool", "bn_eps": "bn_eps"}  # the options of its train.py that change a network's logits


class _Input(BaseModel):
    input_size: tuple[Literal[3], PositiveInt, PositiveInt] = (3, 224, 224)
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bicubic"
    crop_pct: PositiveFloat | None = None
    crop_mode: Literal["center", "squash"] = "center"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)


class ModelCard(BaseModel):
    library: Literal["timm", "torchvision"] = "timm"
    architecture: str
    num_classes: int = 1000
    label_names: list[str] | dict[str, str] | None = None
    arguments: dict[str, Any] = Field(default_factory=dict, alias="model_args")
    pretrained_cfg: _Input
    class_map: str | None = None  # the file that gave timm's train.py the order of the classes

    @property
    def is_square(self) -> bool:
        return len(set(self.pretrained_cfg.input_size[1:])) == 1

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


def _checked(values: dict[str, Any], source: object) -> ModelCard:
    try:
        return validate(ModelCard, values)
    except UserError as error:
        raise UserError(f"{source} describes a network or input that we cannot take: {first_line(error)}") from error


def _from_json(weights: Path) -> ModelCard | None:
    """None unless `weights` has one of the hub's names, and timm's card beside it."""
    path = weights.with_name(CARD)
    if weights.name not in ("model.safetensors", "pytorch_model.bin") or not path.is_file():
        return None
    try:
        values = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} describes a network or input that we cannot take: {first_line(error)}") from error
    if "architecture" in values:
        return _checked({"pretrained_cfg": values} | values, path)  # older cards are flat
    if "model_type" in values and ("transformers_version" in values or "architectures" in values):
        raise UserError(
            f"These weights are in the format of Hugging Face's transformers library (model_type "
            f"{values['model_type']}), which convsmith does not read. Take timm's, as in hf:timm/resnet50.a1_in1k."
        )
    return None


def find_card(path: Path, stored: Any, num_classes: int) -> ModelCard | None:
    """From timm's config.json, the arguments that a training script saved, or torchvision's list of its own files."""
    arguments = stored.get("args") if isinstance(stored, dict) else None
    arguments = vars(arguments) if isinstance(arguments, Namespace) else arguments
    saved = _from_arguments(arguments, num_classes, path) if isinstance(arguments, dict) else None
    return _from_json(path) or saved or _from_torchvision(path)


def _from_arguments(arguments: dict[str, Any], num_classes: int, path: Path) -> ModelCard | None:
    """Those of timm's train.py, or of torchvision's reference script."""
    arch = str(arguments.get("model"))
    if {"val_crop_size", "val_resize_size"} <= arguments.keys():
        sizes = arguments["val_crop_size"], arguments["val_resize_size"]
        given = _torchvision_input(*sizes, arguments.get("interpolation", "bilinear"))
        values = {"library": "torchvision", "pretrained_cfg": given}
        values["model_args"] = (
            {"transform_input": bool(arguments.get("weights"))} if arch in RESCALING_THEIR_INPUT else {}
        )
    elif "crop_pct" in arguments and (resolved := _timm_input(arch, arguments)):
        shape = {ours: arguments[key] for key, ours in _TIMMS_SHAPE.items() if arguments.get(key)}
        values = {"pretrained_cfg": resolved, "model_args": shape | (arguments.get("model_kwargs") or {})}
        values["class_map"] = str(arguments.get("class_map") or "")
    else:
        return None
    return _checked({"architecture": arch, "num_classes": num_classes, **values}, path)


def _timm_input(arch: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    import timm

    if not timm.is_model(arch):
        return None
    try:
        defaults = timm.get_pretrained_cfg(arch)
    except RuntimeError as error:
        raise UserError(f"timm has no model.arch={arch}: {first_line(error)}") from error
    if isinstance(side := arguments.get("input_size"), int):  # in the scripts that descend from DeiT's
        arguments = arguments | {"input_size": (3, side, side)}
    return dict(timm.data.resolve_data_config(arguments, defaults.to_dict())) if defaults else None


def usual_preprocessing(library: str, arch: str) -> dict[str, Any]:
    """The keys of `data` with which the library trains and tests this network, unless it is told otherwise."""
    from torchvision import models

    if library == "timm":
        given = _timm_input(arch, {})
    else:  # its first weights come from its plain recipe
        given = _input_of(next(iter(models.get_model_weights(arch)))) if arch in models.list_models(models) else None
    if given is None or given["input_size"][0] != 3:
        return {}
    return _checked({"architecture": arch, "pretrained_cfg": given}, f"{library}'s {arch}").preprocessing()


def _from_torchvision(path: Path) -> ModelCard | None:
    """Its files are known by their names, which end in the start of their SHA-256."""
    from torchvision import models

    digest = file_digest(path)
    for arch in models.list_models(models):
        for weights in models.get_model_weights(arch):
            name = Path(weights.url)
            if path.name == name.name or digest.startswith(name.stem.rpartition("-")[2]):
                values = {"library": "torchvision", "pretrained_cfg": _input_of(weights)}
                arguments = {"transform_input": True} if arch in RESCALING_THEIR_INPUT else {}
                return _checked({"architecture": arch, "model_args": arguments, **values}, path)
    return None


def _input_of(weights: Any) -> dict[str, Any]:
    """For one of torchvision's own."""
    made = weights.transforms()
    given = _torchvision_input(made.crop_size[0], made.resize_size[0], made.interpolation.value)
    return given | {"mean": made.mean, "std": made.std}


def _torchvision_input(size: int, short_side: int, interpolation: str) -> dict[str, Any]:
    # The half keeps the short side whole when it is rounded down again.
    return {"input_size": (3, size, size), "crop_pct": size / (short_side + 0.5), "interpolation": interpolation}
