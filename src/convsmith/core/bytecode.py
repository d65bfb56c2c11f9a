"""Reading a function's bytecode, which it has even without a source file, and which no comment changes."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

_IDLE = ("NOP", "EXTENDED_ARG", "RESUME", "PUSH_NULL", "PRECALL")  # they depend on the layout of lines and imports
LOADING_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "closure", "FAST": "local"}
_CHANGING = ("append", "appendleft", "extend", "add", "insert", "update", "setdefault", "pop", "clear", "remove")


@dataclass(frozen=True)
class Item:
    """A step of a path by a constant key."""

    key: object


@dataclass(frozen=True)
class Use:
    """One use of a variable, with the attributes and constant keys that follow it, as in `blocks.TABLE["wide"]`."""

    scope: str  # global, closure, local, or import for a module that the function imports
    name: str
    path: tuple[str | Item, ...] = ()
    assigns: bool = False  # whether the end of the path is assigned to
    method: str | None = None  # one that is called on the end, or on something in it, and would change a container

    @property
    def writes(self) -> bool:
        return self.assigns or self.method is not None


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The function's code, and that of each function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _IDLE]


@lru_cache(maxsize=4096)
def operations(code: CodeType) -> str:
    """What the code does, without its lines, its file or its docstring."""
    steps = instructions(code)
    found: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        argument = step.argval
        if step.opcode in dis.hasjrel:  # to the first step from there on that is not idle
            argument = sum(other.offset < argument for other in steps)
        elif isinstance(argument, CodeType):
            argument = operations(argument)
        elif isinstance(argument, frozenset):  # whose order differs from process to process
            argument = sorted(map(repr, argument))
        elif step.opname == "KW_NAMES":
            argument = code.co_consts[step.arg or 0]
        if not any(one and (one.opname, one.argval) == ("STORE_NAME", "__doc__") for one in (step, following)):
            found.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument))
    return repr(found)


def uses(code: CodeType) -> Iterator[Use]:
    for inner in codes_in(code):
        steps = [step for step in instructions(inner) if step.opname != "COPY"]  # which `a.b += 1` has after `a`
        # A write begins in the source where the variable does whose item or attribute it changes.
        writes = {_start(step): step for step in steps if _may_write(step)}
        for number, step in enumerate(steps):
            action, _, kind = step.opname.partition("_")
            scope = _SCOPES.get(kind.partition("_")[0])
            if step.opname == "IMPORT_NAME":
                yield Use("import", "." * steps[number - 2].argval + step.argval)
            elif action == "LOAD" and scope:
                yield _use(scope, step.argval, steps[number + 1 :], writes.get(_start(step)))
            elif action == "STORE" and (kind == "GLOBAL" or (kind == "DEREF" and step.argval in code.co_freevars)):
                yield Use(_SCOPES[kind], step.argval, assigns=True)


def _may_write(step: dis.Instruction) -> bool:
    if step.opname in LOADING_ATTRIBUTES:
        return step.argval in _CHANGING or (step.argval.endswith("_") and step.opname == "LOAD_METHOD")
    return step.opname in ("STORE_ATTR", "STORE_SUBSCR")


def _use(scope: str, name: str, following: list[dis.Instruction], write: dis.Instruction | None) -> Use:
    path: list[str | Item] = []
    steps = iter(following)
    for step in steps:
        if step is write:
            break
        if step.opname in LOADING_ATTRIBUTES:
            path.append(step.argval)
        elif step.opname == "LOAD_CONST" and (after := next(steps)).opname in ("BINARY_SUBSCR", "STORE_SUBSCR"):
            path.append(Item(step.argval))
            if after is write:
                return Use(scope, name, tuple(path), assigns=True)
        else:
            break
    if write is None:
        return Use(scope, name, tuple(path))
    if write.opname == "STORE_ATTR":  # `a.b += 1` has loaded `b` already
        return Use(scope, name, tuple(path if path[-1:] == [write.argval] else [*path, write.argval]), assigns=True)
    if write.opname == "STORE_SUBSCR":
        is_whole = bool(path) and isinstance(path[-1], Item)  # as in `a["b"] += 1`
        return Use(scope, name, tuple(path), assigns=is_whole, method=None if is_whole else "__setitem__")
    return Use(scope, name, tuple(path), method=write.argval)


def sources_of_attributes(code: CodeType) -> dict[str, set[str]]:
    """For each attribute that the function assigns, the variables and attributes that the statement loads."""
    found: dict[str, set[str]] = {}
    loaded: set[str] = set()
    has_ended = False
    for step in instructions(code):
        if has_ended and step.starts_line:
            loaded = set()
        has_ended = step.opname.startswith(("STORE", "POP"))
        if step.opname == "STORE_ATTR":
            found.setdefault(step.argval, set()).update(loaded)
        elif step.opname.startswith("LOAD") and step.opname != "LOAD_CONST":
            loaded.add(str(step.argval))
    return found


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)
