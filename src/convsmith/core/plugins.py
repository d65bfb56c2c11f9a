"""Importing users' plugins. Only a command line, an experiment file that it names, or an entry point gets here."""

import hashlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from convsmith.core.files import read_bytes
from convsmith.core.messages import UserError
from convsmith.core.registry import REGISTRY

_SOURCES: dict[str, bytes] = {}  # of each file as it was run
_PARTS: dict[str, list[tuple[str, str]]] = {}  # and what it registered then


def is_file(plugin: str) -> bool:
    return plugin.endswith(".py") or "/" in plugin


def absolute(plugin: str) -> str:
    return str(Path(plugin).expanduser().absolute()) if is_file(plugin) else plugin


def load_plugins(plugins: Sequence[str]) -> None:
    """Each is a Python file or a module's name. Errors in them are not caught: their tracebacks are the message."""
    REGISTRY.named = tuple(map(absolute, plugins))
    _load_entry_points()
    try:
        for plugin in REGISTRY.named:
            REGISTRY.loading = plugin
            if is_file(plugin):
                _run_file(Path(plugin))
            else:
                _import(plugin)
    finally:
        REGISTRY.loading = None


@cache
def _load_entry_points() -> None:
    for entry_point in metadata.entry_points(group="convsmith.plugins"):
        entry_point.load()
        REGISTRY.packages.add(entry_point.module.partition(".")[0])


def _run_file(path: Path) -> None:
    source = read_bytes(path)
    parts = _parts_of(str(path))
    if _SOURCES.get(str(path)) == source and _PARTS.get(str(path)) == parts:
        return
    for key in parts:  # since this process ran the file, it has been edited or another has taken its names
        del REGISTRY.parts[key]
    module = ModuleType(_module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pickle and dataclasses look there
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules that lie beside it
    exec(compile(source, path, "exec"), vars(module))
    _SOURCES[str(path)] = source
    _PARTS[str(path)] = _parts_of(str(path))


def _module_name(path: Path) -> str:
    return f"convsmith_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


def in_loaded_plugin(target: str) -> str:
    """`mine.Class` in the module that plugins=mine.py has run. Importing the file again would double its variables."""
    stem, dot, name = target.partition(".")
    files = [Path(file) for file in REGISTRY.named if is_file(file) and Path(file).stem == stem]
    return f"{_module_name(files[-1])}.{name}" if files and dot else target


def _parts_of(plugin: str) -> list[tuple[str, str]]:
    return sorted(key for key, part in REGISTRY.parts.items() if part.plugin == plugin)


def _import(name: str) -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not all(word.isidentifier() for word in name.split(".")) or find_spec(name.partition(".")[0]) is None:
        raise UserError(f"There is no plugin {name}. Name a .py file or an installed package.")
    import_module(name)
    REGISTRY.packages.add(name.partition(".")[0])


def where_they_are(plugins: Sequence[str], run: Path) -> list[str]:
    """A run's plugins, for a message or a command. Its own copy stands for a file that is gone."""
    copies = {plugin: run / "plugins" / Path(plugin).name for plugin in plugins if is_file(plugin)}
    gone = {plugin: str(copy) for plugin, copy in copies.items() if not os.path.exists(plugin) and copy.is_file()}
    return [gone.get(plugin, plugin) for plugin in plugins]


def plugin_sources(plugins: Sequence[str]) -> dict[str, bytes]:
    """What a run keeps of its loaded plugins, by file name: each named file, and each file that defines a part."""
    sources: dict[str, bytes] = {}
    for plugin in plugins:
        if is_file(plugin):
            name = Path(plugin).name
            sources[f"{len(sources)}_{name}" if name in sources else name] = _SOURCES[plugin]
        modules = {part.factory.__module__ for part in REGISTRY.parts.values() if part.plugin == plugin}
        for module in sorted(modules if is_file(plugin) else {plugin, *modules}):
            file = getattr(sys.modules.get(module), "__file__", None)
            if file and file != plugin and file.endswith(".py"):
                sources[f"{module}.py"] = Path(file).read_bytes()
    return sources


def plugin_digests(plugins: Sequence[str]) -> dict[str, str]:
    return {name: hashlib.sha256(source).hexdigest() for name, source in plugin_sources(plugins).items()}
