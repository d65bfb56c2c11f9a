"""Refusing YAML that would exhaust the stack or the memory, before anything builds it."""

from pathlib import Path
from typing import Any

import yaml

from convsmith.core.errors import UserError, first_line
from convsmith.core.files import read_bytes

MOST_DEPTH = 32
_MOST_VALUES = 100_000


def check_yaml(text: bytes, source: object) -> None:
    """Raises yaml's own errors for text that is not YAML."""
    values = 0  # with every alias expanded
    open_nodes: list[tuple[str | None, int]] = []  # each with its anchor, and the values before it
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_nodes) > MOST_DEPTH:
            raise UserError(f"{source} is nested more than {MOST_DEPTH} deep, which is the limit.")
        if values > _MOST_VALUES:
            raise UserError(f"{source} holds more than {_MOST_VALUES:,} values with its aliases expanded.")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if twice := [key for key in keys if keys.count(key) > 1]:  # YAML would keep the last in silence
            raise yaml.MarkedYAMLError(problem=f"{twice[0]} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    text = read_bytes(path)
    try:
        check_yaml(text, path)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is damaged, or not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is damaged, or not UTF-8 text ({first_line(error)}).") from error
