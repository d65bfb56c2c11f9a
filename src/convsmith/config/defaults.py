"""The defaults that follow from other keys."""

from functools import cache
from typing import Any

from convsmith.config.callbacks import monitors_validation
from convsmith.config.hydra_bridge import STORED, compose_values
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.core.schema import validate

# A renamed copy of a benchmark's config is known by its own recipe and edition.
_BENCHMARKS = {
    ("cifar", "cifar-10"): "cifar10",
    ("cifar", "cifar-100"): "cifar100",
    ("resnet_imagenet", None): "imagenet",
}


def compose_config(typed: Request, request: Request) -> tuple[Config, Request]:
    """The config, and all that Hydra was given for it. `request` is `typed` with any stored groups added."""
    if not request.has("recipe"):
        request = request.then(f"recipe={_default_recipe(request)}")
    values = compose_values(request)
    if request.has("recipe.epochs") and request.value("recipe") != STORED:
        values["recipe"]["full_epochs"] = _compose_part(request.only("recipe"))["recipe"].get("epochs")
    if monitors_validation(values["callbacks"]) and not (values["data"].get("val_fraction") or typed.has("resume")):
        if typed.has("data.val_fraction"):
            raise UserError("A callback watches validation images, and data.val_fraction=0 leaves none.")
        values["data"]["val_fraction"] = "auto"
    config = validate(Config, values)
    config = config.changed(model={"form": "small" if config.network.small else "large"})

    def is_new(group: str, *keys: str) -> bool:  # what a run has stored must go on loading
        return request.value(group) != STORED or bool(typed.only(*keys).overrides)

    if is_new("data", "data.mean", "data.std"):
        config.data.check_scale()
    if config.conv.layer_orders and is_new("conv", "conv.layer_orders", "conv.layer_orders."):
        config.check_layer_orders()
    return config, request


def _default_recipe(request: Request) -> object:
    """The model's recipe for this data, or else the data's own."""
    values = _compose_part(request.only("model", "model.recipes", "model.recipes.", "data", "data.name", "data.recipe"))
    data, by_data = values["data"], values["model"].get("recipes")
    for name in (data.get("name"), _BENCHMARKS.get((str(data.get("recipe")), data.get("edition")))):
        if isinstance(by_data, dict) and name in by_data:
            return by_data[name]
    return data.get("recipe")


def _compose_part(request: Request) -> dict[str, Any]:
    """A sweep asks the same for each of its jobs, and our own files do not change meanwhile."""
    may_change = request.config_dirs or any(override.endswith(STORED) for override in request.overrides)
    return compose_values(request) if may_change else _compose_our_files(request)


_compose_our_files = cache(compose_values)
