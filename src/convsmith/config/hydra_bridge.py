"""Hydra, with absolute search paths and short errors."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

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

from convsmith.config.request import GROUPS, Request, escape_interpolations
from convsmith.core.files import HOME
from convsmith.core.messages import UserError, first_line, suggest
from convsmith.models.configs import LARGEST_SMALL_IMAGE

STORED = "_stored"


def _by_size(small: Any, large: Any, *, _root_: DictConfig) -> Any:
    if form := _root_.model.get("form"):
        return small if form == "small" else large
    size = _root_.data.image_size
    return large if isinstance(size, int) and size > LARGEST_SMALL_IMAGE else small


def _by_unit(basic: Any, bottleneck: Any, *, _root_: DictConfig) -> Any:
    return bottleneck if _root_.model.unit == "bottleneck" else basic


@contextmanager
def hydra_for(request: Request) -> Iterator[Hydra]:
    """A Hydra of our own. One that the calling program has is put back afterwards."""
    OmegaConf.register_new_resolver("by_size", _by_size, replace=True)
    OmegaConf.register_new_resolver("by_unit", _by_unit, replace=True)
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


def with_stored(request: Request, stored: Mapping[str, Any]) -> Request:
    """The request with `stored` groups in place of the files that would be chosen."""
    for group, values in stored.items():
        values = {key: value for key, value in values.items() if key != "defaults"}  # with it, Hydra would read files
        ConfigStore.instance().store(STORED, as_literal(values), group)
        request = request.then(f"{group}={STORED}")
    return request


def compose_values(request: Request) -> dict[str, Any]:
    """The resolved config as plain values."""
    for override in request.overrides:
        group, _, choice = override.partition("=")
        if group in GROUPS and re.fullmatch(r"[\w.-]+", choice) and choice not in (STORED, *request.choices(group)):
            raise UserError(f"There is no {group}={choice}. {suggest(choice, request.choices(group))}")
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
                raise _unknown_key(unknown[1], compose(request.only(*GROUPS).overrides)) from error
            raise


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
