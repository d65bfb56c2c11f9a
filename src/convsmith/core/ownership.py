"""Which code is the user's own, and which a library's."""

import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType

from convsmith.core.registry import REGISTRY

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


def is_own_file(file: str) -> bool:
    """Whether the file, or the notebook cell, is the user's. An installed package is if it registers parts."""
    if file.startswith("<frozen"):
        return False
    in_a_library = file.startswith(tuple(f"{folder}/" for folder in _LIBRARY_FOLDERS)) or "-packages/" in file
    if not in_a_library:
        return True
    packages = (getattr(sys.modules.get(name), "__file__", None) or "" for name in REGISTRY.packages)
    return file.startswith(tuple(path.removesuffix("__init__.py") for path in packages if path))


def is_own_module(module: ModuleType) -> bool:
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    if place is None:  # a notebook's, or one that is built in or made by a library
        package = module.__name__.partition(".")[0]
        return package not in sys.stdlib_module_names and not hasattr(sys.modules.get(package), "__path__")
    return is_own_file(str(place))


def is_own_class(cls: type) -> bool:
    if cls.__module__ == "builtins":  # as are the classes that a bare `exec` makes
        return any(isinstance(member, FunctionType) for member in vars(cls).values())
    module = sys.modules.get(cls.__module__)
    return module is None or is_own_module(module)
