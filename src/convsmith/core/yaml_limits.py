"""Refusing YAML that would exhaust the stack or the memory, before anything builds it."""

import yaml

from convsmith.core.errors import UserError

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
