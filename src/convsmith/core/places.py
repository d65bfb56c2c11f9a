"""The places that code reads and writes: a module's variables, a dictionary's items and an object's attributes."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from convsmith.core.bytecode import Item, Use, sources_of_attributes, uses
from convsmith.core.ownership import is_own_class, is_own_module

ABSENT: Any = object()
_CLOCKS = {"time", "perf_counter", "monotonic", "now"}


@dataclass(frozen=True, eq=False)
class Place:
    """`holder[step.key]` if `step` is an item, and otherwise an attribute. A module's variables are items."""

    holder: Any
    step: str | Item

    @classmethod
    def inside(cls, value: Any, step: str | Item) -> "Place":
        if isinstance(value, ModuleType) and is_own_module(value):
            return cls(vars(value), Item(step))
        return cls(value, step)

    @property
    def key(self) -> tuple[int, str | Item]:
        return id(self.holder), self.step

    def get(self) -> Any:
        """What is plainly stored there. Methods, properties and whatever takes code to find are ABSENT."""
        if isinstance(self.step, Item):
            return dict.get(self.holder, self.step.key, ABSENT) if isinstance(self.holder, dict) else ABSENT
        is_class = isinstance(self.holder, type)
        if isinstance(self.holder, ModuleType | FunctionType) or (is_class and not is_own_class(self.holder)):
            return ABSENT
        value = getattr(self.holder, "__dict__", {}).get(self.step, ABSENT)
        return ABSENT if is_class and hasattr(type(value), "__get__") else value

    def put(self, value: Any) -> None:
        if isinstance(self.step, Item):
            self.holder[self.step.key] = value
        else:
            setattr(self.holder, self.step, value)


def places_along(namespace: dict[str, Any], use: Use) -> list[Place]:
    """The variable's place, and one for each step of its path. They end with the first that holds nothing plain."""
    places = [Place(namespace, Item(use.name))]
    for step in use.path:
        if (value := places[-1].get()) is ABSENT:
            break
        places.append(Place.inside(value, step))
    return places


def is_changed_by(value: Any, method: str) -> bool:
    """A tensor's `add` changes nothing, and nor need the `update` of someone's own class."""
    is_array = hasattr(type(value), "__array__")
    return isinstance(value, list | dict | set | deque) or (is_array and method.endswith("_"))


@cache
def changing_attributes(cls: type) -> frozenset[str]:
    """Those that its methods change as they run, and clocks. What it keeps of its arguments is never among them."""
    written: set[str] = set()
    arguments: set[str] = set()
    for base in cls.__mro__:
        for name, member in vars(base).items():
            code = getattr(inspect.unwrap(member), "__code__", None) if isinstance(member, FunctionType) else None
            if isinstance(code, CodeType) and name == "__init__":
                given = set(inspect.signature(member).parameters) - {"self"}
                sources = sources_of_attributes(code)
                arguments |= given | {attribute for attribute, loaded in sources.items() if loaded & given}
                written |= {attribute for attribute, loaded in sources.items() if loaded & _CLOCKS}
            elif isinstance(code, CodeType) and not name.startswith("__"):
                written |= {str(use.path[0]) for use in uses(code) if use.writes and use.name == "self" and use.path}
    return frozenset(written - arguments)


class StartingValues:
    """What some places hold now, which is what they would hold in a new process."""

    def __init__(self, places: Iterable[Place] = ()) -> None:
        self._values = [(place, value) for place in places if (value := place.get()) is not ABSENT]

    @contextmanager
    def restored(self) -> Iterator[None]:
        present = [(place, place.get()) for place, _ in self._values]
        for place, value in self._values:
            place.put(value)
        try:
            yield
        finally:
            for place, value in present:
                place.put(value)
