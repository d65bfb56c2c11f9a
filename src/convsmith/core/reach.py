"""Following a part or a callback into all that it reaches in the user's own modules, and describing each by a digest.

Libraries' functions and classes count by their names. What the code writes as it runs, such as a cache or a counter,
is state and does not count.
"""

import hashlib
import inspect
import logging
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from PIL.Image import Image

from convsmith.core.bytecode import Item, Use, codes_in, uses
from convsmith.core.ownership import is_own_class, is_own_file, is_own_module
from convsmith.core.places import ABSENT, Place, changing_attributes, is_changed_by, places_along

_DEEPEST = 5  # in objects of libraries, below which lie caches and connections rather than settings
_LOOKING_UP = ("globals", "eval", "exec")  # with these, a function may reach anything in its module
_DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")  # scripts choose one by the machine that they run on
_MODULES_STATE = re.compile(r"_(parameters|buffers|is_foreign|non_persistent_buffers_set)|.*hook.*")
_NOT_SETTINGS = ("log", "log_dict", "training", "_abc_impl")  # Lightning gives every callback the first two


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
        self.assigned: list[Place] = []  # by the code, as it runs
        self.passed: set[object] = set()  # the keys of the places that the code uses, and the ids of their holders
        # The keys of places that the code writes, the ids of containers and cells that it changes, and the names of
        # attributes that it sets on objects which cannot be told from the bytecode.
        self._state: set[object] = earlier._state if earlier else set()
        self._arrays: dict[int, tuple[object, str]] = earlier._arrays if earlier else {}
        self._digests: dict[int, tuple[object, str]] = {}  # each with its object, which keeps its id from being reused
        self._defined: set[object] = set()
        self._keys: tuple[object, Collection[str]] = None, ()
        self._depth = 0

    def start(self, root: Any, keys: Collection[str] = ()) -> None:
        """`keys` are the root's arguments whose values the config holds, so that their defaults decide nothing."""
        self._keys = vars(root).get("__init__") if isinstance(root, type) else root, keys
        self.definitions[""].add(self.digest(root))

    def writes_what_is_read_by(self, other: "Reach") -> bool:
        holders = {id(place.holder) for place in self.assigned}
        written = {entry for entry in self._state if not isinstance(entry, str)}
        return bool(written & other.passed or (written | holders) & other._digests.keys())

    def digest(self, value: Any) -> str:
        if (isinstance(value, str) or type(value).__name__ == "device") and _DEVICE.fullmatch(str(value)):
            return "a device"
        if isinstance(value, str | PurePath):
            return repr(str(value).replace(self._folder, ".") if len(self._folder) > 1 else str(value))
        if value is None or isinstance(value, int | float | complex | bytes | range | slice):
            return repr(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "itself"
            try:
                description = "state" if id(value) in self._state else self._describe(value)
            except Exception:  # an object may refuse to be read, as a sparse tensor and an unfinished config do
                description = self.digest(type(value)), _lasting_repr(value)
            self._digests[id(value)] = value, _short_hash(repr(description).encode(errors="replace"))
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
        if isinstance(value, Enum):
            return self.digest(type(value)), value.name, self.digest(value.value)
        if isinstance(value, list | tuple | deque):
            return self.digest(type(value)), list(map(self.digest, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if value is os.environ or isinstance(value, logging.Logger):
            return self.digest(type(value))
        if isinstance(value, dict) or (isinstance(value, Mapping) and not is_own_class(type(value))):
            items = [(key, item) for key, item in list(value.items()) if (id(value), Item(key)) not in self._state]
            factory = value.default_factory if isinstance(value, defaultdict) else None
            return [self.digest(each) for pair in ((type(value), factory), *items) for each in pair]
        for kinds, names in (
            (partial, ("func", "args", "keywords")),
            (MethodType, ("__func__", "__self__")),
            (staticmethod | classmethod, ("__func__",)),
            (property, ("fget", "fset")),
        ):
            if isinstance(value, kinds):
                return [self.digest(getattr(value, name)) for name in names]
        if isinstance(value, Image) or (hasattr(type(value), "__array__") and hasattr(type(value), "dtype")):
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
            return code.co_name, [self.digest(vars(function).get(name)) for name in ("__wrapped__", "registry")]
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
        values |= {name: value for name, value in vars(function).items() if self._is_setting(function, name)}
        return what, {name: self.digest(value) for name, value in sorted(values.items())}

    def _follow_uses(self, function: FunctionType, cells: Mapping[str, CellType]) -> None:
        namespace = function.__globals__
        for use in uses(function.__code__):
            if use.scope == "global":
                self._reach_path(namespace, use)
                if use.name in _LOOKING_UP and use.name not in namespace:
                    self._reach_all(namespace)
            elif use.scope == "import":
                self._reach_import(use.name, function)
            elif use.assigns and use.name in cells and not use.path:
                self._state.add(id(cells[use.name]))
            elif use.writes and use.name in cells:
                with suppress(ValueError):  # a cell that is still empty
                    self._note_write(places_along({use.name: cells[use.name].cell_contents}, use), use)
            elif use.writes and use.name == "cls" and use.path:
                self._state.add(use.path[0])

    def _note_write(self, places: list[Place], use: Use) -> None:
        last, is_the_end = places[-1], len(places) > len(use.path)
        if use.assigns and is_the_end and not isinstance(last.holder, ModuleType):
            self._state.add(last.key)
            self.assigned.append(last)
        elif use.method and is_changed_by(last.get(), use.method):
            self._state.add(id(last.get()))

    def _reach_path(self, namespace: dict[str, Any], use: Use) -> None:
        """As far as the path leads through modules, dictionaries and plain attributes. The rest of them stays out."""
        places = places_along(namespace, use)
        self._note_write(places, use)
        self.passed |= {each for place in places for each in (place.key, id(place.holder))}
        if any(map(self._is_state, places)):
            if isinstance(places[-1].holder, FunctionType | type):  # as in `layers(network).last = ...`
                self._define(places[:-1])
        else:
            self._define(places if places[-1].get() is not ABSENT else places[:-1])

    def _is_state(self, place: Place) -> bool:
        return place.key in self._state or (
            isinstance(place.step, str) and not self._is_setting(place.holder, place.step)
        )

    def _define(self, places: list[Place]) -> None:
        """The last of these counts, under the name of the last module's variable that leads to it."""
        if places and places[-1].key not in self._defined:
            self._defined.add(places[-1].key)
            name = ""
            for place in places:
                if isinstance(place.step, Item) and (not name or "__name__" in place.holder):
                    name = str(place.step.key)
            if not name.startswith("__"):
                self.definitions[name].add(f"{places[-1].step} {self.digest(places[-1].get())}")

    def _reach_global(self, namespace: dict[str, Any], name: str) -> None:
        self._reach_path(namespace, Use("global", name))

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
            if isinstance(member, FunctionType)
            or (self._is_setting(cls, name) and not inspect.ismemberdescriptor(member))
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
            return self.digest(cls), _lasting_repr(value)
        if "_modules" in attributes:  # an nn.Module: its layers and settings, and not its weights
            attributes = {name: item for name, item in attributes.items() if not _MODULES_STATE.fullmatch(name)}
        attributes = {name: item for name, item in attributes.items() if self._is_setting(value, name)}
        deeper = not (is_own_class(cls) or _package(cls) == "torchvision")  # whose transforms nest
        self._depth += deeper
        items = {name: self.digest(item) for name, item in sorted(attributes.items())} if self._depth < _DEEPEST else {}
        self._depth -= deeper
        return self.digest(cls), items

    def _array(self, array: Any) -> str:
        """Hashed once for all walks, since it may be a whole data set."""
        if id(array) not in self._arrays:
            self._arrays[id(array)] = array, _describe_array(array)
        return self._arrays[id(array)][1]

    def _is_setting(self, holder: Any, name: str) -> bool:
        if name.startswith("__") or name in _NOT_SETTINGS or name in self._state or (id(holder), name) in self._state:
            return False
        cls: Any = type(holder)
        return name == "_modules" or name not in changing_attributes(cls)


def _lasting_repr(value: Any) -> str:
    return "" if " at 0x" in repr(value) else repr(value)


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
