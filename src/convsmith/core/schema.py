"""The base of every config section, and validation with short messages."""

import json
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from convsmith.core.messages import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(ge=0, lt=1)]
PathText = Annotated[str, Field(min_length=1), AfterValidator(lambda text: str(Path(text).expanduser().absolute()))]
Source = Annotated[  # of weights
    str,
    Field(min_length=1),
    AfterValidator(lambda text: text if text.startswith("hf:") else str(Path(text).expanduser().absolute())),
]
Name = Annotated[str, Field(min_length=1, strict=False, coerce_numbers_to_str=True)]  # which may look like a number


T = TypeVar("T")
INCIDENTAL = "incidental"
# Marks a key that does not decide a run's numbers, such as hardware, logging or where files lie. All others do.
Incidental = Annotated[T, INCIDENTAL]


class Schema(BaseModel):
    """Frozen, strictly typed and closed to unknown keys.

    Defaults live in conf/. A key has one here too if users' own YAML files may lack it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def decides_numbers(self, key: str) -> bool:
        """Whether a key below this section, such as `data.root`, is part of the method."""
        name, _, rest = key.partition(".")
        if name in _incidental_fields(type(self)):
            return False
        section = getattr(self, name, None) if rest else None
        return section.decides_numbers(rest) if isinstance(section, Schema) else True


@cache
def _incidental_fields(schema: type[Schema]) -> frozenset[str]:
    return frozenset(name for name, field in schema.model_fields.items() if INCIDENTAL in field.metadata)


def as_list(value: Any) -> Any:
    """Lets a user type one item where a list is expected."""
    return value if value is None or isinstance(value, list) else [value]


Listed = BeforeValidator(lambda value: as_list(value) or [])  # which also takes null for none
OneOrMore = Annotated[list[T], BeforeValidator(as_list), Field(min_length=1)]
S = TypeVar("S", bound=BaseModel)


def validate(schema: type[S], values: Any, prefix: str = "", as_json: bool = False) -> S:
    """`prefix` is what a user types before the keys of `values`. `as_json` lets lists be tuples, and text a Path."""
    try:
        return schema.model_validate_json(json.dumps(values)) if as_json else schema.model_validate(values)
    except ValidationError as error:
        first_per_key: dict[str, str] = {}
        for detail in error.errors():
            key = prefix + _typed_key(detail, values)
            first_per_key.setdefault(key, _explain(key, detail))
        raise UserError(" ".join(list(first_per_key.values())[:3])) from None


def _typed_key(detail: ErrorDetails, values: Any) -> str:
    """The error's location as a user types it, without the names that pydantic gives the members of a union."""
    parts = []
    for part in detail["loc"]:
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            parts.append(part)
            values = values[part]  # type: ignore[index]
    if detail["type"] == "missing":
        parts.append(detail["loc"][-1])
    return ".".join(map(str, parts))


def _explain(key: str, detail: ErrorDetails) -> str:
    match detail["type"]:
        case "value_error":
            return str(detail["ctx"]["error"])
        case "extra_forbidden":
            return f"{key} is not a setting: check its spelling."
        case "missing":
            return f"{key} is missing."
        case _:
            wanted = detail["msg"].replace("Input should", "it should")
            return f"{key or 'The value'}={detail['input']!r} is not valid: {wanted[0].lower()}{wanted[1:]}."
