"""Following a part or a callback into all that it reaches in the user's own modules, and describing each by a digest.

Libraries' functions and classes count by their names. What the code writes as it runs, such as a cache or a counter,
is state and does not count.
"""

import hashlib
import inspect
import os
import site
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from convsmith.core.bytecode import Use, codes_in, uses
from convsmith.core.registry import REGISTRY

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)
_DEEPEST = 5  # in objects of libraries, below which lie caches and connections rather than settings
_LOOKING_UP = ("globals", "eval", "exec")  # with these, a function may reach anything in its module
_NOT_SETTINGS = ("log", "log_dict", "training", "_abc_impl")  # Lightning gives every callback the first two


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


class Reach:
    """One walk from a root. `definitions` gets the digests of the global names that it passes.

    Args:
        describe_code: Turns a function of the user's into text.
        folder: That of the root's file. Paths count from there, so that the file may move.
        earlier: A walk from the same root, which has found out what is state.
    """

    def __init__(
        self, describe_code: Callable[[FunctionType], str], folder: str, earlier: "Reach | None" = None
    ) -> None:
        self.definitions: dict[str, set[str]] = defaultdict(set)
        self.functions: list[FunctionType] = []  # the user's
        self.library_functions: set[tuple[str, str]] = set()  # by package and name
        self._describe_code, self._folder = describe_code, folder
        self._state: set[object] = earlier._state if earlier else set()  # variables, and attributes by their names
        self._arrays: dict[int, tuple[object, str]] = earlier._arrays if earlier else {}
        self._digests: dict[int, tuple[object, str]] = {}  # each with its object, which keeps its id from being reused
        self._globals: set[tuple[int, str]] = set()
        self._keys: tuple[object, Collection[str]] = None, ()
        self._depth = 0

    def start(self, root: Any, keys: Collection[str] = ()) -> None:
        """`keys` are the root's arguments whose values the config holds, so that their defaults decide nothing."""
        self._keys = vars(root).get("__init__") if isinstance(root, type) else root, keys
        self.definitions[""].add(self.digest(root))

    def digest(self, value: Any) -> str:
        if isinstance(value, str | PurePath):
            return repr(str(value).replace(self._folder, ".") if len(self._folder) > 1 else str(value))
        if value is None or isinstance(value, int | float | complex | bytes | range | slice | Enum):
            return repr(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "itself"
            self._digests[id(value)] = value, _short_hash(repr(self._describe(value)).encode(errors="replace"))
        return self._digests[id(value)][1]

    def _describe(self, value: Any) -> object:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            if is_own_module(value):
                self._reach_all(vars(value))
            return value.__name__
        if isinstance(value, BuiltinFunctionType):
            self.library_functions.add((_package(value), value.__name__))
            return value.__qualname__
        if isinstance(value, list | tuple | deque):
            return list(map(self.digest, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, Mapping) and value is not os.environ and not is_own_class(type(value)):
            return [(self.digest(key), self.digest(item)) for key, item in list(value.items())]
        for kinds, names in (
            (partial, ("func", "args", "keywords")),
            (MethodType, ("__func__", "__self__")),
            (staticmethod | classmethod, ("__func__",)),
            (property, ("fget", "fset")),
        ):
            if isinstance(value, kinds):
                return [self.digest(getattr(value, name)) for name in names]
        if hasattr(type(value), "__array__") and hasattr(type(value), "dtype"):
            return self._array(value)
        return self._instance(value)

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_own_file(code.co_filename):
            self.functions.append(function)
            self._follow_uses(function, cells)
            what = self._describe_code(function)
        elif "__wrapped__" in vars(function):  # a library's decorator
            return code.co_name, self.digest(vars(function)["__wrapped__"])
        else:
            self.library_functions.add((_package(function), function.__name__))
            what = _library_name(function)
            if "<locals>" not in function.__qualname__:  # otherwise it may hold arguments, such as an average's decay
                return what
        positional = code.co_varnames[: code.co_argcount]
        values = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        values |= function.__kwdefaults__ or {}
        root, keys = self._keys
        values = {name: value for name, value in values.items() if function is not root or name not in keys}
        for name, cell in cells.items():
            with suppress(ValueError):  # a cell that is still empty
                if id(cell) not in self._state:
                    values[name] = cell.cell_contents
        values |= {name: value for name, value in vars(function).items() if self._is_setting(name)}
        return what, {name: self.digest(value) for name, value in sorted(values.items())}

    def _follow_uses(self, function: FunctionType, cells: Mapping[str, object]) -> None:
        namespace = function.__globals__
        for use in uses(function.__code__):
            name = use.path[0]
            if use.scope == "global":
                self._reach_path(namespace, use)
                if name in _LOOKING_UP and name not in namespace:
                    self._reach_all(namespace)
            elif use.scope == "import":
                self._reach_import(name, function)
            elif use.writes and len(use.path) == 1 and name in cells:
                self._state.add(id(cells[name]))
            elif use.writes and len(use.path) > 1 and (name in cells or name == "cls"):
                self._state.add(use.path[-1])

    def _reach_path(self, namespace: dict[str, Any], use: Use) -> None:
        """Through the user's modules, to the first thing that is no module. Their other contents stay out."""
        name, *rest = use.path
        value = namespace.get(name)
        if rest and isinstance(value, ModuleType) and is_own_module(value):
            self._reach_path(vars(value), Use(use.scope, tuple(rest), use.writes))
            return
        if use.writes and not isinstance(value, ModuleType):  # `torch.add` changes no `torch`
            self._state.add(rest[-1] if rest else (id(namespace), name))
        self._reach_global(namespace, name)

    def _reach_global(self, namespace: dict[str, Any], name: str) -> None:
        place = id(namespace), name
        if name in namespace and not name.startswith("__") and place not in self._state and place not in self._globals:
            self._globals.add(place)
            self.definitions[name].add(self.digest(namespace[name]))

    def _reach_all(self, namespace: dict[str, Any]) -> None:
        for name in list(namespace):
            self._reach_global(namespace, name)

    def _reach_import(self, name: str, function: FunctionType) -> None:
        """For an import inside a function: whatever the module has under a name that the function mentions."""
        with suppress(ImportError, ValueError):  # it may be optional
            name = resolve_name(name, function.__globals__.get("__package__"))
            package = find_spec(name.partition(".")[0])
            if package and (package.origin or "/").startswith("/") and is_own_file(package.origin or ""):
                mentioned = {word for code in codes_in(function.__code__) for word in code.co_names}
                self._reach_mentioned(import_module(name), mentioned)

    def _reach_mentioned(self, module: ModuleType, mentioned: set[str]) -> None:
        for name in sorted(mentioned):
            with suppress(ImportError):  # as `from package import module` would
                if hasattr(module, "__path__") and name not in vars(module) and find_spec(f"{module.__name__}.{name}"):
                    import_module(f"{module.__name__}.{name}")
            value = vars(module).get(name)
            if isinstance(value, ModuleType) and value.__name__.startswith(f"{module.__name__}."):
                self._reach_mentioned(value, mentioned)
            else:
                self._reach_global(vars(module), name)
        if "getattr" in mentioned:
            self._reach_all(vars(module))

    def _class(self, cls: type) -> object:
        if not is_own_class(cls):
            return _library_name(cls)
        members = {
            name: self.digest(member)
            for name, member in sorted(vars(cls).items())
            if isinstance(member, FunctionType) or (self._is_setting(name) and not inspect.ismemberdescriptor(member))
        }
        return list(map(self.digest, cls.__bases__)), members

    def _instance(self, value: Any) -> object:
        cls: Any = type(value)
        attributes = dict(getattr(value, "__dict__", {}))
        if "__wrapped__" in attributes:  # as with functools.cache
            return self.digest(attributes["__wrapped__"])
        if cls.__name__ == "ScriptFunction":  # torch.jit.script keeps no function
            return value.code
        slots = (
            name for base in cls.__mro__ for name, member in vars(base).items() if inspect.ismemberdescriptor(member)
        )
        attributes |= {name: getattr(value, name, None) for name in slots if is_own_class(cls)}
        if not attributes:  # such as a dtype or a regular expression
            return self.digest(cls), "" if " at 0x" in repr(value) else repr(value)
        if "_modules" in attributes:  # an nn.Module: its layers and settings, and not its weights
            attributes = {name: item for name, item in attributes.items() if name[0] != "_" or name == "_modules"}
        changing = _written_after_init(cls) - {"_modules"}
        attributes = {
            name: item for name, item in attributes.items() if self._is_setting(name) and name not in changing
        }
        deeper = not is_own_class(cls)
        self._depth += deeper
        items = {name: self.digest(item) for name, item in sorted(attributes.items())} if self._depth < _DEEPEST else {}
        self._depth -= deeper
        return self.digest(cls), items

    def _array(self, array: Any) -> str:
        """Hashed once for all walks, since it may be a whole data set."""
        if id(array) not in self._arrays:
            self._arrays[id(array)] = array, _describe_array(array)
        return self._arrays[id(array)][1]

    def _is_setting(self, name: str) -> bool:
        return not (name.startswith("__") or name in _NOT_SETTINGS or name in self._state)


@cache
def _written_after_init(cls: type) -> frozenset[str]:
    """The attributes that its methods change as they run. Its arguments count even so."""
    written, arguments = set(), set()
    for base in cls.__mro__:
        for name, member in vars(base).items():
            code = getattr(inspect.unwrap(member), "__code__", None) if isinstance(member, FunctionType) else None
            if isinstance(code, CodeType) and name == "__init__":
                arguments |= set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
            elif isinstance(code, CodeType) and not name.startswith("__"):
                written |= {use.path[1] for use in uses(code) if use.writes and use.path[0] == "self" and use.path[1:]}
    return frozenset(written - arguments)


def _describe_array(array: Any) -> str:
    if getattr(array, "requires_grad", False):  # it is trained
        return str(array.shape)
    if hasattr(array, "cpu"):  # a tensor. NumPy has no bf16.
        array = array.cpu().float() if array.is_floating_point() else array.cpu()
    values = np.asarray(array)
    content = repr(values.tolist()).encode() if values.dtype == object else values.tobytes()
    return f"{values.shape} {_short_hash(content)}"


def _library_name(definition: Any) -> str:
    """Without the modules between its package and it, which a new release may rearrange."""
    return f"{_package(definition)}.{definition.__qualname__}"


def _package(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
