"""Reading a function's bytecode, which it has even without a source file, and which no comment changes."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from types import CodeType

_IDLE = ("NOP", "EXTENDED_ARG", "RESUME", "PUSH_NULL", "PRECALL")  # they depend on the layout of lines and imports
_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "closure", "FAST": "local"}
_CHANGING = ("append", "appendleft", "extend", "add", "insert", "update", "setdefault", "pop", "clear", "remove")


@dataclass(frozen=True)
class Use:
    """One use of a variable, with the attributes that follow it: `blocks.wide.apply` has the path of all three."""

    scope: str  # global, closure, local, or import for a module that the function imports
    path: tuple[str, ...]
    writes: bool = False  # whether the end of the path is assigned to, or changed as a list or dictionary is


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
        # An assignment begins in the source where the variable does whose item or attribute it sets.
        stores = {_start(step): step for step in steps if step.opname in ("STORE_ATTR", "STORE_SUBSCR")}
        for number, step in enumerate(steps):
            action, _, kind = step.opname.partition("_")
            if step.opname == "IMPORT_NAME":
                yield Use("import", ("." * steps[number - 2].argval + step.argval,))
            if action not in ("LOAD", "STORE") or not (scope := _SCOPES.get(kind.partition("_")[0])):
                continue
            following = takewhile(lambda later: later.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[number + 1 :])
            path = (step.argval, *(later.argval for later in following))
            if action == "STORE":
                if kind == "GLOBAL" or (kind == "DEREF" and step.argval in code.co_freevars):
                    yield Use(scope, path[:1], writes=True)
            elif store := stores.get(_start(step)):
                sets_attribute = store.opname == "STORE_ATTR" and path[-1] != store.argval
                yield Use(scope, (*path, store.argval) if sets_attribute else path, writes=True)
            elif len(path) > 1 and path[-1] in _CHANGING:
                yield Use(scope, path[:-1], writes=True)
            else:
                yield Use(scope, path)


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)
