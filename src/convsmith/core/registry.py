"""The one registry of parts, ours and users'. A new group is one row of `GROUPS`, and the code that calls its parts."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, PydanticUserError, create_model
from pydantic_core import PydanticSerializationError, to_jsonable_python

from convsmith.core.files import HOME
from convsmith.core.messages import UserError, first_line, suggest
from convsmith.core.schema import Schema, validate

_DATA_SETS = " ".join(f"data.datasets.{name}" for name in ("cifar", "digits", "folders", "table", "plugin"))
# What a part can do. meta: be built without memory. padding: run on padded widths, with shortcuts added in place.
# channels_last: take maps in that memory format. logits_alone: as a loss, do without `step.features`.
# network: as a metric, take the final network and a split, in place of each epoch's logits and labels.
Ability = Literal["meta", "padding", "channels_last", "logits_alone", "network"]
FAST_PATHS: tuple[Ability, ...] = ("meta", "padding", "channels_last")
OUR_UNITS = ("basic", "bottleneck")  # each residual network builds these in its own way
OUR_METRICS = ("top1_error", "top5_error", "loss", "mean_class_error")  # every evaluation has these
ERRORS_OF_CHANGED_IMAGES = ("corruption_error", "rotation_error")
PLUGIN = "plugin."  # begins the kind of a user's part, so that a stored config never confuses it with one of ours
MISSING = "???"  # Hydra's mark for a key that must be given
T = TypeVar("T", bound=Callable[..., Any])
# A group that has keys or steps of its own around a plain function or class registers its config under this kind.
AROUND_PARTS = "around_parts"


@dataclass(frozen=True)
class Group:
    arguments: str  # what its parts are called with, before their own keys
    modules: str  # those that register our parts. None of them imports PyTorch before it has to.
    default: str | None = None  # the part that changes nothing. Without one, conf/ chooses.
    chosen_by: str | None = None  # the key that names the part, where that is not the group's name
    builds: bool = False  # whether its parts make something, so that a class gets the arguments in __init__
    for_training: bool = False  # whether a trained network can be used without its part


GROUPS = {
    "model": Group("", "models.configs", builds=True),
    "unit": Group("in_channels out_channels stride", "", chosen_by="model.unit", builds=True),
    "conv": Group("conv", "models.spec", builds=True),
    "head": Group("channels num_classes", "models.spec", builds=True),
    "activation": Group("", "layers.parts", default="own", builds=True),
    "norm": Group("channels", "layers.parts", default="own", builds=True),
    "surgery": Group("network", "layers.parts", default="none"),
    "data": Group("", _DATA_SETS, builds=True, for_training=True),
    "optimizer": Group("params lr", "methods.optimizers", builds=True, for_training=True),
    "loss": Group("step", "methods.losses", default="cross_entropy", for_training=True),
    "augment": Group("images targets", "layers.parts", default="none", for_training=True),
    "schedule": Group("progress", "methods.schedules", chosen_by="recipe.schedule", for_training=True),
    "metric": Group("logits labels", "evaluation.our_metrics", chosen_by="metrics"),
}


@dataclass(frozen=True)
class Part:
    group: str
    name: str
    kind: str  # what a config calls it
    factory: Callable[..., Any]
    keys: type[BaseModel]
    defaults: dict[str, Any]  # of its keys
    supports: Collection[Ability]
    higher_is_better: bool
    plugin: str | None  # the entry of plugins= that brought it; None if it is there without being asked for

    @property
    def file(self) -> str | None:
        return getattr(inspect.getmodule(self.factory), "__file__", None)

    def default_config(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, **self.defaults}


@dataclass
class _Registry:
    parts: dict[tuple[str, str], Part] = field(default_factory=dict)  # by group and kind
    named: tuple[str, ...] = ()  # the plugins of the latest command. In one process, earlier ones stay loaded.
    packages: set[str] = field(default_factory=set)  # the installed ones that are plugins, and so the user's code
    loading: str | None = None  # the plugin that is being imported

    def of_group(self, group: str) -> dict[str, Part]:
        """Every loaded part of the group, by kind."""
        for module in GROUPS[group].modules.split():
            import_module(f"convsmith.{module}")
        return {kind: part for (its_group, kind), part in self.parts.items() if its_group == group}

    def choices(self, group: str) -> dict[str, Part]:
        """The parts that the latest command can name, by name. Config classes are named by YAML files instead."""
        parts = (part for part in self.of_group(group).values() if not is_config_class(part.factory))
        return {part.name: part for part in parts if part.plugin in (None, *self.named)}


REGISTRY = _Registry()


def register(
    group: str, name: str | None = None, *, higher_is_better: bool = False, supports: Collection[Ability] = ()
) -> Callable[[T], T]:
    """Makes a class or function a choice of a config group. Its annotated keyword arguments become its keys.

    Args:
        group: Such as "model" or "loss". docs/extending.md lists them.
        name: What the command line calls it. By default its own name, in snake case.
        higher_is_better: For a metric: whether it is a score, and not an error.
        supports: The fast paths that it is known to work with.
    """
    if not isinstance(group, str) or group not in GROUPS:
        raise UserError(f'register needs a group, as in @convsmith.register("model"). {suggest(str(group), GROUPS)}')

    def decorate(factory: T) -> T:
        chosen = name or _snake_case(factory.__name__)
        if not re.fullmatch(r"[A-Za-z][\w-]*", chosen) or chosen in ("null", "true", "false"):
            raise UserError(f"'{chosen}' cannot name a {group}. Give name= of letters, digits, _ and -.")
        keys, defaults = (Schema, {}) if is_config_class(factory) else _keys_of(factory, group, chosen)
        kind = chosen if str(factory.__module__).startswith("convsmith.") else PLUGIN + chosen
        plugin = REGISTRY.loading if kind != chosen else None
        part = Part(group, chosen, kind, factory, keys, defaults, supports, higher_is_better, plugin)
        if kind != chosen:
            _require_free_name(part)
        REGISTRY.parts[group, kind] = part
        return factory

    return decorate


def is_config_class(factory: object) -> bool:
    """Whether the part is a `PartConfig`, whose fields are its keys and whose defaults are in conf/."""
    return isinstance(factory, type) and issubclass(factory, Schema)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _require_free_name(part: Part) -> None:
    group, name = part.group, part.name
    reserved = {"unit": OUR_UNITS, "metric": (*OUR_METRICS, "top1", "top5", "mean_class", "samples")}.get(group, ())
    other = REGISTRY.choices(group).get(name)
    if name in reserved or (HOME / "conf" / group / f"{name}.yaml").exists() or (other and other.kind == name):
        owner = "convsmith"
    elif other and (other.file, other.factory.__qualname__) != (part.file, part.factory.__qualname__):
        owner = other.file or other.factory.__qualname__
    else:  # the name is new, or its file or notebook cell runs again
        return
    raise UserError(f'The {group} name {name} is taken by {owner}. Choose another: register("{group}", name=...).')


def _keys_of(factory: Callable[..., Any], group: str, name: str) -> tuple[type[BaseModel], dict[str, Any]]:
    """The schema and the defaults of the arguments that follow those of the group."""
    arguments = GROUPS[group].arguments.split()
    signature = inspect.signature(factory)
    try:
        if isinstance(factory, type) and not GROUPS[group].builds:  # its instance gets the group's arguments
            inspect.signature(getattr(factory, "forward", factory.__call__)).bind("self", *arguments)
            arguments = []
        signature.bind_partial(*arguments)
    except TypeError:
        raise UserError(f"The {group} {name} must take {', '.join(arguments)} as its first arguments.") from None

    fields: dict[str, Any] = {}
    defaults = {}
    for key, parameter in list(signature.parameters.items())[len(arguments) :]:
        about = f"The key {key} of the {group} {name}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.annotation is parameter.empty:
            raise UserError(f"{about} needs a type annotation, as in `{key}: int`.")
        if key in ("name", "kind", "defaults"):
            raise UserError(f"{about} is taken by convsmith. Rename it.")
        default = ... if parameter.default is parameter.empty else parameter.default
        try:
            defaults[key] = MISSING if default is ... else to_jsonable_python(default)
            # Under an alias, since pydantic keeps names such as `copy` and `json` for itself.
            fields[f"key_{key}"] = parameter.annotation, Field(default, alias=key)
            # With the part's module, pydantic can read annotations that are strings.
            create_model(name, __base__=Schema, __module__=factory.__module__, **fields).model_rebuild()
        except (PydanticUserError, PydanticSerializationError, NameError) as error:
            raise UserError(
                f"{about} cannot be typed on a command line ({first_line(error)[:80]}). "
                "Use numbers, text, booleans, Literal, Path, or lists of them."
            ) from None
    return create_model(name, __base__=Schema, __module__=factory.__module__, **fields), defaults


class PartConfig(Schema):
    """A chosen part. It is valid without its plugin, so that a run can be reported on without it."""

    model_config = ConfigDict(extra="allow")  # the keys of a plain function or class, which `options` checks

    name: str
    kind: str
    _group: str = PrivateAttr()

    implementation: ClassVar[str] = ""  # of a config class: what `build` calls, by name, since that imports PyTorch
    settings: ClassVar[dict[str, Any]] = {}  # what a YAML file would give a plain function or class besides its keys

    @property
    def its_group(self) -> str:
        return self._group

    @property
    def label(self) -> str:
        """How it is chosen on a command line."""
        return f"{GROUPS[self._group].chosen_by or self._group}={self.name}"

    @property
    def is_default(self) -> bool:
        return self.kind == GROUPS[self._group].default

    @property
    def needs_plugin(self) -> bool:
        return self.kind.startswith(PLUGIN)

    @property
    def is_loaded(self) -> bool:
        return (self._group, self.kind) in REGISTRY.parts

    @property
    def registered(self) -> Part:
        if not self.is_loaded:
            raise UserError(f"{self.label} comes from a plugin. Name its file or package with plugins=.")
        return REGISTRY.parts[self._group, self.kind]

    def supports(self, ability: Ability) -> bool:
        part = REGISTRY.parts.get((self._group, self.kind))
        return part is not None and ability in part.supports

    def options(self) -> dict[str, Any]:
        """The values of the part's own keys, checked and in their annotated types."""
        part = self.registered
        prefix = {"unit": "model.", "metric": f"metric.{self.name}."}.get(self._group, f"{self._group}.")
        values = {key: value for key, value in self if key in part.defaults or key not in type(self).model_fields}
        for key, value in values.items():
            if key not in part.defaults:
                known = {*part.defaults, *type(self).model_fields} - {"name", "kind"}
                advice = suggest(prefix + key, [prefix + name for name in known], 0.85) if known else "It has none."
                raise UserError(f"{prefix}{key} is not a setting of {self.label}. {advice}")
            if value == MISSING:
                raise UserError(f"{self.name} needs {prefix}{key}, which has no default.")
        checked = validate(part.keys, values, prefix, as_json=True)
        return {str(field.alias): getattr(checked, key) for key, field in part.keys.model_fields.items()}

    def build(self, *arguments: Any) -> Any:
        """Calls the config class's `implementation` with this config and `arguments`."""
        return resolve_name(f"convsmith.{self.implementation}")(self, *arguments)

    def create(self, *arguments: Any) -> Any:
        """Calls the registered function or class with `arguments` and then its keys."""
        return self.registered.factory(*arguments, **self.options())

    def bind(self) -> Callable[..., Any]:
        """What takes the group's arguments: a function with its keys filled in, or a class built from them."""
        if self.implementation:
            return self.build
        factory = self.registered.factory
        return self.create() if isinstance(factory, type) else partial(factory, **self.options())


def config_class(group: str, kind: str) -> type[PartConfig]:
    """The class that validates the config of a part of this kind."""
    parts = REGISTRY.of_group(group)
    if kind not in parts and not kind.startswith(PLUGIN):
        raise UserError(f"There is no {group}.kind={kind}. {suggest(kind, parts.keys() - {AROUND_PARTS})}")
    candidates = (parts[name].factory for name in (kind, AROUND_PARTS) if name in parts)
    return cast(type[PartConfig], next(filter(is_config_class, candidates), PartConfig))


def parse_part(group: str, values: Any) -> Any:
    """The `PartConfig` for a group's values. Anything but a mapping is left for pydantic to judge."""
    if not isinstance(values, Mapping):
        return values
    config = config_class(group, str(values.get("kind"))).model_validate(values)
    config._group = group
    return config


def part_of(group: str) -> BeforeValidator:
    return BeforeValidator(partial(parse_part, group))


def default_part(group: str) -> PartConfig:
    config: PartConfig = parse_part(group, REGISTRY.choices(group)[str(GROUPS[group].default)].default_config())
    return config
