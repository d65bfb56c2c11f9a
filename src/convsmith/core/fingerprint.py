"""The fingerprint of the user's code that decides a run, and what differs between two."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from convsmith.core.bytecode import operations
from convsmith.core.messages import UserError
from convsmith.core.reach import Reach
from convsmith.core.registry import PartConfig

# By each part's label, such as model=mine: the digest of each definition that it reaches, by name. A digest has three
# fields: Python's version, that version's bytecode, and the source. The source is for comparing across versions.
Code = dict[str, dict[str, str]]

METRIC = "metrics="  # begins the labels of parts that decide their own number alone
EARLIER = "the code before it was resumed"  # a label of runs that went on with changed code
KEY = "allow_changed_code=true"


def code_of_parts(parts: Iterable[PartConfig]) -> Code:
    return {label: digests for label, (digests, _) in fingerprints_of_parts(parts).items()}


def fingerprints_of_parts(parts: Iterable[PartConfig]) -> dict[str, tuple[dict[str, str], Reach]]:
    """For those that are the user's, and loaded."""
    loaded = (part for part in parts if part.needs_plugin and part.is_loaded)
    return {part.label: fingerprint(part.registered.factory, part.registered.defaults) for part in loaded}


def fingerprint(root: Any, keys: Collection[str] = ()) -> tuple[dict[str, str], Reach]:
    """The digests of a function, class or object and of all that it reaches, and the walk that found them."""
    file = getattr(inspect.getmodule(root), "__file__", None)
    folder = str(Path(file).parent) if file else ""
    finding_state = Reach(_bytecode, folder)
    compiled, written = (Reach(describe, folder, finding_state) for describe in (_bytecode, _source))
    for walk in (finding_state, compiled, written):
        walk.start(root, keys)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    digests = {
        name: f"{version} {_joined(found)} {_joined(written.definitions[name])}"
        for name, found in sorted(compiled.definitions.items())
    }
    return digests, compiled


def _joined(digests: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(digests)).encode()).hexdigest()[:12]


def _bytecode(function: FunctionType) -> str:
    return operations(function.__code__)


def _source(function: FunctionType) -> str:
    """Its arguments and statements, without comments, docstrings or layout. Without a source, its bytecode."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
    except (OSError, SyntaxError, ValueError):
        return _bytecode(function)
    return ast.unparse(without_docstrings(tree))


def without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _agree(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return False
    (version, bytecode, source), (its_version, its_bytecode, its_source) = one.split(), other.split()
    return bytecode == its_bytecode if version == its_version else source == its_source


def differences(one: Code, other: Code) -> dict[str, list[str]]:
    """For each label whose code differs, the names that do. They are none if it is the part itself, or one lacks it."""
    found: dict[str, list[str]] = {}
    for label in one | other:
        mine, theirs = one.get(label, {}), other.get(label, {})
        names = [name for name in mine | theirs if not _agree(mine.get(name), theirs.get(name))]
        if names:
            found[label] = [name for name in names if name and name in mine and name in theirs]
    return found


def describe(changes: Mapping[str, list[str]]) -> str:
    return ", ".join(f"{label} (in {', '.join(names[:4])})" if names else label for label, names in changes.items())


def changes_in(parts: Iterable[PartConfig], stored: Code) -> str:
    """What has changed in those of these parts that were `stored`, with their files. Empty if nothing has."""
    parts = [part for part in parts if part.label in stored]
    now = code_of_parts(parts)
    changes = differences({label: stored[label] for label in now}, now)
    files = {Path(file).name for part in parts if part.label in changes and (file := part.registered.file)}
    return describe(changes) + (f" from {', '.join(sorted(files))}" if files else "")


def changed_code(
    changes: str, source: object, remedy: str = f"or add {KEY} if you know that this is right"
) -> UserError:
    return UserError(
        f"The code of {changes} has changed since {source} was trained. Restore it (a run keeps a copy of each named "
        f"file in plugins/), {remedy}."
    )
