"""The defaults that follow from other keys."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from convsmith.config.callbacks import monitors_validation
from convsmith.config.hydra_bridge import STORED, compose_values
from convsmith.config.parts import add_unit_defaults, check_parts
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.core.registry import ARGUMENTS, REGISTRY
from convsmith.core.schema import validate
from convsmith.data.datasets.plugin import PluginData
from convsmith.models.backbone import LARGEST_SMALL_IMAGE
from convsmith.models.convs import ConvConfig

# A renamed copy of a benchmark's config is known by its own recipe and edition.
_BENCHMARKS = {
    ("cifar", "cifar-10"): "cifar10",
    ("cifar", "cifar-100"): "cifar100",
    ("resnet_imagenet", None): "imagenet",
}
_DECIDING_THE_RECIPE = ("model", "model.unit", "model.recipes", "model.recipes.", "data", "data.name", "data.recipe")


def compose_config(typed: Request, request: Request, was_trained_with: Sequence[str] = ()) -> tuple[Config, Request]:
    """The config, and all that Hydra was given for it.

    `request` is `typed` with any stored groups added, and `was_trained_with` are the plugins that those came with.
    """
    if request.value("data") in REGISTRY.visible("data"):
        request = _fitted_to_the_images(request)
    if not request.has("recipe"):
        request = request.then(f"recipe={_default_recipe(request)}")
    values = compose_values(request)
    add_unit_defaults(values["model"])
    if request.value("recipe") != STORED:
        _fit_recipe_to_optimizer(typed, values["recipe"], values["optimizer"])
    if request.has("recipe.epochs") and request.value("recipe") != STORED:
        values["recipe"]["full_epochs"] = _compose_part(request.only("recipe"))["recipe"].get("epochs")
    if monitors_validation(values["callbacks"]) and not (values["data"].get("val_fraction") or typed.has("resume")):
        if typed.has("data.val_fraction"):
            raise UserError("A callback watches validation images, and data.val_fraction=0 leaves none.")
        values["data"]["val_fraction"] = "auto"
    config = validate(Config, values)
    check_parts(config, list(was_trained_with))
    config = config.changed(model={"form": "small" if config.network.small else "large"})

    def is_new(group: str, *keys: str) -> bool:  # what a run has stored must go on loading
        return request.value(group) != STORED or bool(typed.only(*keys).overrides)

    if is_new("data", "data.mean", "data.std"):
        config.data.check_scale()
    layer_orders = config.conv.layer_orders if isinstance(config.conv, ConvConfig) else {}
    if layer_orders and is_new("conv", "conv.layer_orders", "conv.layer_orders."):
        config.check_layer_orders(layer_orders)
    return config, request


def _fit_recipe_to_optimizer(typed: Request, recipe: dict[str, Any], optimizer: dict[str, Any]) -> None:
    if optimizer.get("kind") == "sgd":
        return
    for key in ("momentum", "nesterov"):
        if typed.has(f"recipe.{key}"):
            raise UserError(f"recipe.{key} is SGD's. `-p optimizer` shows the keys of optimizer={optimizer['name']}.")
    if not typed.has("recipe.lr") and optimizer.get("default_lr") is not None:
        recipe["lr"] = optimizer["default_lr"]
    if not typed.has("recipe.weight_decay"):
        recipe["weight_decay"] = optimizer.get("default_weight_decay")


def _fitted_to_the_images(request: Request) -> Request:
    """A registered data set has no YAML file to give its size and classes."""
    values = compose_values(request.only("data", "data."))["data"]
    side, classes = _survey(json.dumps(values), id(REGISTRY.find("data", values["part"])))
    own = REGISTRY.find("data", values["part"]).defaults
    size = values["image_size"] if request.has("data.image_size") or "image_size" in own else None
    size = size or (side if side <= LARGEST_SMALL_IMAGE else 224)
    fitted = {"image_size": size, "num_classes": classes}
    if isinstance(size, int) and size > LARGEST_SMALL_IMAGE:
        fitted |= {"recipe": "folder", "test_crop": 0.875}
    overrides = (f"data.{key}={value}" for key, value in fitted.items() if key not in own)
    return request.then(*overrides).then(*request.only("data.").overrides)


@cache
def _survey(values: str, _part: int) -> tuple[int, int]:
    index = validate(PluginData, json.loads(values), "data.").read(training=False)
    assert index.test is not None
    return min(index.test.open(0).size), len(index.classes)


def _default_recipe(request: Request) -> object:
    """The model's recipe for this data, or else the data's own."""
    values = _compose_part(request.only(*_DECIDING_THE_RECIPE))
    data, by_data = values["data"], values["model"].get("recipes")
    by_data = by_data if isinstance(by_data, dict) else {}
    for name in (data.get("name"), _BENCHMARKS.get((str(data.get("recipe")), data.get("edition")))):
        if name in by_data:
            return by_data[name]
    if data.get("recipe") == "folder" and request.value("checkpoint") not in (None, "null"):
        return "finetune"
    return by_data.get("other", data.get("recipe"))


def _compose_part(request: Request) -> dict[str, Any]:
    """A sweep asks the same for each of its jobs, and our own files do not change meanwhile."""
    has_parts = any(REGISTRY.visible(group) for group in ARGUMENTS)
    may_change = request.config_dirs or has_parts or any(override.endswith(STORED) for override in request.overrides)
    return compose_values(request) if may_change else _compose_our_files(request)


_compose_our_files = cache(compose_values)
