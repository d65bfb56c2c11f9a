"""Registered parts as choices and keys of the config."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hydra.core.config_store import ConfigStore

from convsmith.config.hydra_bridge import as_literal
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.messages import UserError, suggest
from convsmith.core.plugins import load_plugins
from convsmith.core.registry import GROUPS, MISSING, OUR_UNITS, PLUGIN, REGISTRY, Part, config_class
from convsmith.core.schema import as_list

_KEYS_OF_ANY_MODEL = ("unit", "width_multiplier", "parameters", "flops")


def offer_parts(request: Request) -> Request:
    """Loads the request's plugins, and tells Hydra of every part. Returns the request as Hydra needs it."""
    load_plugins(request.plugins())
    store = ConfigStore.instance().store
    defaults = {name: group.default for name, group in GROUPS.items() if group.default}
    for group in ("schedule", "metric"):  # `fill_named_parts` fills these in
        store("_unnamed", {}, group)
        defaults[group] = "_unnamed"
    store("parts", {"defaults": [{group: name} for group, name in defaults.items()]})
    for group in (name for name, row in GROUPS.items() if not row.chosen_by):
        for name, part in REGISTRY.choices(group).items():
            node = config_class(group, part.kind).settings | as_literal(part.default_config())
            store(name, node | {"default_lr": _default_lr(part)} if group == "optimizer" else node, group)

    # No file need have these keys, so Hydra is told to add them. `check_parts` refuses those that are wrong.
    unit_keys = [key for part in REGISTRY.choices("unit").values() for key in part.defaults]
    added = request.only(*(f"model.{key}" for key in (*_KEYS_OF_ANY_MODEL, *unit_keys)), "schedule.", "metric.")
    forced = {text: f"++{text.lstrip('+')}" for text in added.overrides if not text.startswith("~")}
    return replace(request, overrides=tuple(forced.get(text, text) for text in request.overrides))


def _default_lr(part: Part) -> float | None:
    parameters = list(inspect.signature(part.factory).parameters.values())
    default = parameters[1].default if len(parameters) > 1 else None
    return float(default) if isinstance(default, int | float) else None


def fill_named_parts(values: dict[str, Any]) -> None:
    """Adds the defaults of the parts that `model.unit`, `recipe.schedule` and `metrics` name to composed values."""
    model, recipe = values["model"], values["recipe"]
    if unit := REGISTRY.choices("unit").get(str(model.get("unit"))):
        values["model"] = unit.defaults | model

    values["schedule"] = schedule = _section("schedule", str(recipe.get("schedule")), values["schedule"])
    if not schedule["kind"].startswith(PLUGIN):  # ours share these keys with the recipe, under either name
        for key in schedule.keys() & {"milestones", "decay"}:
            schedule[key] = recipe[key] = recipe[key] if schedule[key] == MISSING else schedule[key]

    names = [str(name) for name in as_list(values["metrics"]) or []]
    for name, keys in values["metric"].items():
        if not isinstance(keys, dict) or (name not in names and "kind" not in keys):
            raise UserError(f"metric.{name} is not a setting. Type metrics=[NAME], and its keys as metric.NAME.KEY.")
    values["metric"] = {name: _section("metric", name, values["metric"].get(name, {})) for name in names}


def _section(group: str, name: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given` holds typed keys, and perhaps a stored section, which counts only if it is of the same part."""
    part = REGISTRY.choices(group).get(name)
    defaults = part.default_config() if part else {"name": name, "kind": PLUGIN + name}
    return defaults | given if given.get("name", name) == name else defaults


def check_parts(config: Config, was_trained_with: Sequence[str]) -> None:
    """The parts that the task needs are there, and their keys are right. A stored config names its own plugins."""
    trains = config.task["name"] == "train"
    # Other tasks look for a plugin's data or loss only if they come to need it.
    needed = [one for one in config.parts if trains or not (one.needs_plugin and GROUPS[one.its_group].for_training)]
    for part in (part for part in needed if part.needs_plugin):
        choices = REGISTRY.choices(part.its_group)
        if part.kind in {choice.kind for choice in choices.values()}:
            continue
        if was_trained_with:
            raise UserError(
                f"This needs {part.label} from a plugin, and a stored file never imports code. "
                f"It came from {', '.join(was_trained_with)}. Name the plugin with plugins=."
            )
        names = [*choices, *(OUR_UNITS if part.its_group == "unit" else ())]
        advice = f"{suggest(part.name, names)} " if names else ""
        raise UserError(f"There is no {part.label}. {advice}One of your own needs plugins=.")
    for part in needed:
        part.options()
