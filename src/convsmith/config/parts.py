"""Registered parts as choices and keys of the config."""

import inspect
from dataclasses import replace
from typing import Any

from hydra.core.config_store import ConfigStore

from convsmith.config.hydra_bridge import as_literal
from convsmith.config.request import Request, key_of
from convsmith.config.root import Config
from convsmith.core.errors import UserError, suggest
from convsmith.core.plugins import load_plugins
from convsmith.core.registry import OUR_UNITS, REGISTRY, Part
from convsmith.models.pyramidnet import PyramidNetConfig

# What a YAML file of each group would hold besides the part's own keys.
_SETTINGS: dict[str, dict[str, Any]] = {
    "model": {"input_size": 224, "recipes": {}},
    "conv": {},
    "head": {},
    "optimizer": {},
    "data": {  # config/defaults.py fits the size, the classes and the recipe to the images
        "defaults": ["_base", "_self_"],
        "recipe": "cifar",
        "image_size": 32,
        "fit": "auto",
        "num_classes": 2,
        "mean": [123.675, 116.28, 103.53],
        "std": [58.395, 57.12, 57.375],
    },
}


def offer_parts(request: Request) -> Request:
    """Load the request's plugins, and tell Hydra of every part. Returns the request as Hydra needs it."""
    load_plugins(request.plugins())
    for group, settings in _SETTINGS.items():
        for name, part in REGISTRY.visible(group).items():
            node = {"name": name, "kind": "plugin", "part": name, **settings, **as_literal(part.defaults)}
            if group == "optimizer":
                node["default_lr"] = _default_lr(part)
            ConfigStore.instance().store(name, node, group)
    # A unit's keys join the model's, whose file does not have them.
    keys = {f"model.{key}" for part in REGISTRY.visible("unit").values() for key in part.defaults}
    overrides = (f"++{text}" if key_of(text) in keys and text[0] not in "+~" else text for text in request.overrides)
    return replace(request, overrides=tuple(overrides))


def _default_lr(part: Part) -> float | None:
    parameters = list(inspect.signature(part.factory).parameters.values())
    default = parameters[1].default if len(parameters) > 1 else None
    return float(default) if isinstance(default, int | float) else None


def add_unit_defaults(model: dict[str, Any]) -> None:
    if part := REGISTRY.visible("unit").get(str(model.get("unit"))):
        for key, default in part.defaults.items():
            model.setdefault(key, default)


def check_parts(config: Config, was_trained_with: list[str]) -> None:
    """The parts that the task needs are there, and their keys are right."""
    for group, name in config.plugin_parts.items():
        if group in ("data", "optimizer") and config.task["name"] != "train":
            continue  # they are looked for if the task comes to need them
        if name not in REGISTRY.visible(group):
            if group == "unit" and not was_trained_with:
                advice = suggest(name, [*OUR_UNITS, *REGISTRY.visible("unit")])
                raise UserError(f"There is no model.unit={name}. {advice} A unit of your own needs plugins=.")
            origin = f" It came from {', '.join(was_trained_with)}." if was_trained_with else ""
            raise UserError(
                f"This needs the {group} {name} of a plugin, and a stored file never imports code.{origin} "
                "Name the plugin with plugins=."
            )
        if isinstance(config.model, PyramidNetConfig) and group == "unit":
            config.model.unit_options()
        else:
            getattr(config, group).options()
