"""Hydra, with absolute search paths and short errors, and with the registered parts among its choices and keys."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import yaml
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convsmith.config.remembered import composed_once
from convsmith.config.request import GROUPS, Request, escape_interpolations
from convsmith.config.root import Config
from convsmith.core import registry
from convsmith.core.files import HOME
from convsmith.core.messages import UserError, first_line, suggest
from convsmith.core.plugins import load_plugins
from convsmith.core.registry import MISSING, OUR_UNITS, PLUGIN, REGISTRY, Part, config_class
from convsmith.core.schema import as_list
from convsmith.models.configs import LARGEST_SMALL_IMAGE

STORED = "_stored"
_IN_THE_STORE: dict[str, str] = {}  # what we gave Hydra's ConfigStore, by the override that chooses it
KEYS_OF_ANY_MODEL = ("unit", "width_multiplier", "parameters", "flops")


def _by_size(small: Any, large: Any, *, _root_: DictConfig) -> Any:
    if form := _root_.model.get("form"):
        return small if form == "small" else large
    size = _root_.data.image_size
    return large if isinstance(size, int) and size > LARGEST_SMALL_IMAGE else small


def _by_unit(basic: Any, bottleneck: Any, *, _root_: DictConfig) -> Any:
    return bottleneck if _root_.model.unit == "bottleneck" else basic


def _is_benchmark(root: DictConfig) -> bool:
    """CIFAR or ImageNet, whose images we know."""
    return root.data.kind == "cifar" or root.data.get("official_counts") is not None


def _by_data(benchmark: Any, other: Any, *, _root_: DictConfig) -> Any:
    return benchmark if _is_benchmark(_root_) else other


def _safe_flip(*, _root_: DictConfig) -> bool:
    """Whether mirror images are known to keep their class. On users' own data they are not."""
    return _is_benchmark(_root_)


def _safe_shift(pixels: int, *, _root_: DictConfig) -> int:
    """On users' own data a sixteenth of the side at most, since a class may be told by its place."""
    size = _root_.data.image_size
    return pixels if _is_benchmark(_root_) or not isinstance(size, int) else min(pixels, size // 16)


@contextmanager
def hydra_for(request: Request) -> Iterator[Hydra]:
    """A Hydra of our own. One that the calling program has is put back afterwards."""
    for resolver in (_by_size, _by_unit, _by_data, _safe_flip, _safe_shift):
        OmegaConf.register_new_resolver(resolver.__name__.lstrip("_"), resolver, replace=True)
    path = create_config_search_path(str(HOME / "conf"))
    for folder in request.config_dirs:
        path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="main"))
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield Hydra.create_main_hydra2("convsmith", path)
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read '{error.override}'. Quote a value with special characters, as in \"key='a (b)'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(" ".join(str(error).split("\n\n")[0].split()[:60])) from error
    finally:
        GlobalHydra.instance().hydra = theirs


def _store(name: str, node: dict[str, Any], group: str | None = None) -> None:
    ConfigStore.instance().store(name, node, group)
    _IN_THE_STORE[f"{group}={name}"] = repr(node)


def with_stored(request: Request, stored: Mapping[str, Any]) -> Request:
    """The request with `stored` groups in place of the files that would be chosen."""
    for group, values in stored.items():
        values = {key: value for key, value in values.items() if key != "defaults"}  # with it, Hydra would read files
        _store(STORED, as_literal(values), group)
        request = request.then(f"{group}={STORED}")
    return request


def compose_values(request: Request) -> dict[str, Any]:
    """The resolved config as plain values."""
    for override in request.overrides:
        group, _, choice = override.partition("=")
        if group in GROUPS and re.fullmatch(r"[\w.-]+", choice) and choice not in (STORED, *request.choices(group)):
            raise UserError(f"There is no {group}={choice}. {suggest(choice, request.choices(group))}")
    offered = (name for name in sorted(_IN_THE_STORE) if not name.endswith(STORED) or name in request.overrides)
    return composed_once(request, {name: _IN_THE_STORE[name] for name in offered}, _compose_values)


def _compose_values(request: Request) -> dict[str, Any]:
    with hydra_for(request) as hydra:

        def compose(overrides: tuple[str, ...]) -> dict[str, Any]:
            config = hydra.compose_config("config", list(overrides), RunMode.RUN, from_shell=False)
            return {key: _plain(config, key) for key in map(str, config) if key != "hydra"}

        try:
            return compose(request.overrides)
        except HydraException as error:
            if "Ambiguous value" in str(error):
                raise UserError(f"{first_line(error)}. Add -m to sweep over it, or write a list as [a,b].") from error
            if unknown := re.match(r"Could not override '([^']+)'", str(error)):
                has_own_keys = any(text.startswith("+") for text in request.overrides)  # which may be mistyped too
                known = None if has_own_keys else _values_at_failure(error)
                raise _unknown_key(unknown[1], known or compose(request.only(*GROUPS).overrides)) from error
            raise


def _values_at_failure(error: HydraException) -> dict[str, Any] | None:
    """The config in which a key was not found, which saves composing it again. None if a group was not found."""
    section = getattr(error.__cause__, "parent_node", None)
    if section is None:
        return None
    values = cast(dict[str, Any], OmegaConf.to_container(section._get_root()))
    return {key: value for key, value in values.items() if key != "hydra"}


def _plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def as_literal(value: Any) -> Any:
    """Stored text stays text: an interpolation in a checkpoint could read the environment."""
    if isinstance(value, dict):
        return {key: as_literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_literal, value))
    return escape_interpolations(value) if isinstance(value, str) else value


def _unknown_key(key: str, values: dict[str, Any]) -> UserError:
    """The error for a key that is not among the composed `values`, with the nearest that is."""
    group, _, name = key.rpartition(".")
    values = values | {g: values.get(g) or {} for g in GROUPS}  # ~GROUP removes one
    owners = [g for g in GROUPS if name in values[g]]
    if owners:
        return UserError(f"{key} is not a setting. Did you mean {owners[0]}.{name}?")
    if group in GROUPS:
        choice = f" of {group}={values[group]['name']}" if "name" in values[group] else ""
        added = ("width_multiplier", "parameters", "flops") if group == "model" else ()
        keys = sorted(known for known in {*values[group], *added} if known not in ("name", "kind"))
        listing = f"Choose from: {', '.join(keys)}." if keys else "It has none."
        advice = suggest(key, [f"{group}.{known}" for known in keys], 0.85, listing)
        return UserError(f"{key} is not a setting{choice}. {advice}")
    if group.startswith("callbacks."):
        return UserError(f"{key} is not a setting. Choose its callback with callbacks=, or add it as +{key}=VALUE.")
    everything = [f"{g}.{known}" for g in GROUPS for known in values[g]] if group else values
    return UserError(f"{key} is not a setting. {suggest(key, everything, otherwise='--help lists the groups.')}")


def offer_parts(request: Request) -> Request:
    """Loads the request's plugins, and tells Hydra of every part. Returns the request as Hydra needs it."""
    load_plugins(request.plugins())
    defaults = {name: group.default for name, group in registry.GROUPS.items() if group.default}
    for group in ("schedule", "metric"):  # `fill_named_parts` fills these in
        _store("_unnamed", {}, group)
        defaults[group] = "_unnamed"
    _store("parts", {"defaults": [{group: name} for group, name in defaults.items()]})
    for group in (name for name, row in registry.GROUPS.items() if not row.chosen_by):
        for name, part in REGISTRY.choices(group).items():
            node = config_class(group, part.kind).settings | as_literal(part.default_config())
            _store(name, node | {"default_lr": _default_lr(part)} if group == "optimizer" else node, group)

    # No file need have these keys, so Hydra is told to add them. `check_parts` refuses those that are wrong.
    unit_keys = [key for part in REGISTRY.choices("unit").values() for key in part.defaults]
    added = request.only(*(f"model.{key}" for key in (*KEYS_OF_ANY_MODEL, *unit_keys)), "schedule.", "metric.")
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
    needed = [
        one for one in config.parts if trains or not (one.needs_plugin and registry.GROUPS[one.its_group].for_training)
    ]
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
