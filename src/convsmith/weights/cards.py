"""timm's config.json, which says which network a file holds and what input it was trained on."""

import json
import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from convsmith.core.errors import UserError, first_line
from convsmith.core.schema import validate

CARD = "config.json"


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
        raise UserError(
            f"{path} describes a network or an input that convsmith cannot take: {first_line(error)}"
        ) from error
    if len(set(card.pretrained_cfg.input_size[1:])) > 1:
        raise UserError(f"{path} describes a network for images that are not square, which convsmith cannot take.")
    return card
