"""The parts that a config can name: our kinds of config, and the classes and functions that users register."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, TypeVar, get_args, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import PydanticSerializationError, to_jsonable_python

from convsmith.core.errors import UserError, first_line, suggest
from convsmith.core.paths import HOME
from convsmith.core.schema import Schema, validate

# What a part of each group is called with, before its own keys.
ARGUMENTS = {
    "model": (),
    "unit": ("in_channels", "out_channels", "stride"),
    "conv": ("conv",),
    "head": ("channels", "num_classes"),
    "data": (),
    "optimizer": ("params", "lr"),
}
OUR_UNITS = ("basic", "bottleneck")
MISSING = "???"  # Hydra's mark for a key that must be given

T = TypeVar("T", bound=Callable[..., Any])
S = TypeVar("S", bound=type[Schema])


@dataclass(frozen=True)
class Part:
    group: str
    name: str
    factory: Callable[..., Any]
    schema: type[BaseModel]  # of its own keys
    defaults: dict[str, Any]
    file: str | None
    plugin: str | None  # the entry of plugins= that brought it; None if it is there without being asked for

    def options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values of its keys, checked and in their annotated types."""
        prefix = "model." if self.group == "unit" else f"{self.group}."
        for key, value in values.items():
            if value == MISSING:
                raise UserError(f"{self.name} needs {prefix}{key}, which has no default.")
        checked = validate(self.schema, dict(values), prefix, as_json=True)
        return {str(about.alias): getattr(checked, key) for key, about in self.schema.model_fields.items()}


@dataclass
class _Registry:
    kinds: dict[tuple[str, str], type[Schema]] = field(default_factory=dict)
    parts: dict[tuple[str, str], Part] = field(default_factory=dict)
    named: tuple[str, ...] = ()  # the plugins of the latest command. In one process, earlier ones stay loaded.
    loading: str | None = None

    def visible(self, group: str) -> dict[str, Part]:
        found = (part for part in self.parts.values() if part.group == group)
        return {part.name: part for part in found if part.plugin in (None, *self.named)}

    def find(self, group: str, name: str) -> Part:
        if (group, name) not in self.parts:
            raise UserError(f"The {group} {name} comes from a plugin. Name its file or package with plugins=.")
        return self.parts[group, name]


REGISTRY = _Registry()


def register(group: str, name: str | None = None) -> Callable[[T], T]:
    """Make a class or function a choice of a config group. Its annotated keyword arguments become the group's keys."""
    if not isinstance(group, str) or group not in ARGUMENTS:
        raise UserError(f'register needs a group, as in @convsmith.register("model"). {suggest(str(group), ARGUMENTS)}')

    def decorate(factory: T) -> T:
        chosen = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", factory.__name__).lower()
        if not re.fullmatch(r"[A-Za-z][\w-]*", chosen) or chosen in ("null", "true", "false"):
            raise UserError(f"'{chosen}' cannot name a {group}. Give name= of letters, digits, _ and -.")
        schema, defaults = _keys_of(factory, group, chosen)
        file = getattr(inspect.getmodule(factory), "__file__", None)
        part = Part(group, chosen, factory, schema, defaults, file, REGISTRY.loading)
        _require_free(part)
        REGISTRY.parts[group, chosen] = part
        return factory

    return decorate


def _require_free(part: Part) -> None:
    group, name = part.group, part.name
    ours = name in OUR_UNITS if group == "unit" else (HOME / "conf" / group / f"{name}.yaml").exists()
    other = REGISTRY.visible(group).get(name)
    if other and (other.file, other.factory.__qualname__) == (part.file, part.factory.__qualname__):
        other = None  # its file or notebook cell runs again
    if ours or other:
        owner = (other.file or other.factory.__qualname__) if other else "convsmith"
        raise UserError(f'The {group} name {name} is taken by {owner}. Choose another: register("{group}", name=...).')


def _keys_of(factory: Callable[..., Any], group: str, name: str) -> tuple[type[BaseModel], dict[str, Any]]:
    given = ARGUMENTS[group]
    try:
        signature = inspect.signature(factory, eval_str=True)
        signature.bind_partial(*given)
    except NameError as error:
        raise UserError(f"The {group} {name} has an annotation that cannot be read: {error}.") from None
    except TypeError:
        raise UserError(f"The {group} {name} must take {', '.join(given)} as its first arguments.") from None

    fields: dict[str, Any] = {}
    defaults = {}
    for key, parameter in list(signature.parameters.items())[len(given) :]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.annotation is parameter.empty:
            raise UserError(f"The key {key} of the {group} {name} needs a type annotation, as in `{key}: int`.")
        if key in ("name", "kind", "part", "defaults"):
            raise UserError(f"The key {key} of the {group} {name} is taken by convsmith. Rename it.")
        default = ... if parameter.default is parameter.empty else parameter.default
        try:
            defaults[key] = MISSING if default is ... else to_jsonable_python(default)
            # Under an alias, since pydantic keeps names such as `copy` and `json` for itself.
            fields[f"key_{key}"] = parameter.annotation, Field(default, alias=key)
            create_model(name, __base__=Schema, **fields)
        except (PydanticUserError, PydanticSerializationError) as error:
            raise UserError(
                f"The key {key} of the {group} {name} cannot be typed on a command line ({first_line(error)[:80]}). "
                "Use numbers, text, booleans, Literal, Path, or lists of them."
            ) from None
    return create_model(name, __base__=Schema, **fields), defaults


class PluginConfig(Schema):
    """The config of a registered part. It is valid without its plugin, so a run can be reported on without it."""

    model_config = ConfigDict(extra="allow")  # pydantic takes the last base's setting, so list this class last
    group: ClassVar[str]

    part: str

    def options(self) -> dict[str, Any]:
        part = REGISTRY.find(self.group, self.part)
        shared = {key: value for key, value in vars(self).items() if key in part.defaults}  # such as data.root
        return part.options(shared | (self.model_extra or {}))

    def create(self, *arguments: Any) -> Any:
        return REGISTRY.find(self.group, self.part).factory(*arguments, **self.options())


def register_kind(group: str) -> Callable[[S], S]:
    """For our own configs, which YAML files choose by their `kind`."""

    def decorate(schema: S) -> S:
        for kind in get_args(get_type_hints(schema)["kind"]):
            REGISTRY.kinds[group, kind] = schema
        return schema

    return decorate


def by_kind(group: str, package: str) -> BeforeValidator:
    """Validates a group's values as the kind that they name. Any module of `package` may register one."""

    def choose(values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        key = group, str(values.get("kind"))
        if key not in REGISTRY.kinds:
            for module in pkgutil.iter_modules(import_module(package).__path__):
                import_module(f"{package}.{module.name}")
        if key not in REGISTRY.kinds:
            kinds = [kind for owner, kind in REGISTRY.kinds if owner == group]
            raise UserError(f"There is no {group}.kind={key[1]}. {suggest(key[1], kinds)}")
        return REGISTRY.kinds[key].model_validate(values)

    return BeforeValidator(choose)
