"""The section of a config that names a part and holds the values of its keys."""

from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar, cast

from pydantic import BeforeValidator, ConfigDict, PrivateAttr

from convsmith.core.messages import UserError, suggest
from convsmith.core.registry import GROUPS, MISSING, PLUGIN, REGISTRY, Ability, Part, is_config_class
from convsmith.core.schema import Schema, validate

# A group that has keys or steps of its own around a plain function or class registers its config under this kind.
AROUND_PARTS = "around_parts"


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
    def registered(self) -> Part:
        if (self._group, self.kind) not in REGISTRY.parts:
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
