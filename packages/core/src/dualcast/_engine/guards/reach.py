"""Everything outside itself that a function can read.

The walk is static. It follows closures, the globals that the code names, containers, and those
attributes whose names occur anywhere in the code reached so far. It may include too much, which
costs a retrace. It does not enter libraries, except to find the callables that they wrap.
"""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import gc
import io
import math
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dualcast._base.bytecode.names import mentions
from dualcast._base.bytecode.versions import ANY_DICT, global_in
from dualcast._base.libraries import NOT_GUARDED, module_of, package_of, top_package
from dualcast._base.trees import WRAPPERS, Opaque, flatten, one_level
from dualcast._engine.boundary import is_array, is_sparse
from dualcast._engine.guards.host_generators import is_generator, is_torchs
from dualcast._engine.guards.slots import (
    MISSING,
    Attribute,
    ClassEntry,
    ClosureCell,
    ContextVariable,
    MappingItem,
    Slot,
    TracedContents,
)
from dualcast._engine.handles import Traced
from dualcast._engine.state.cells import State

#: Code that uses one of these can read an attribute without naming it.
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
#: The methods of SciPy and pandas that draw from NumPy's global generator.
_SAMPLERS = {"rvs", "rvs()", "sample()"}
_ATOMS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_SEQUENCES = (list, set, collections.deque, bytearray, array.array)
_MAPPINGS: Any = (*ANY_DICT, types.MappingProxyType, collections.UserDict)
_SIZED: Any = (*ANY_DICT, tuple, *_SEQUENCES)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
#: Libraries whose objects hold data. Their methods may read any attribute, so all are followed.
_DATA_MODULES = (
    "xarray.core.dataset",
    *("collections", "configparser", "weakref", "scipy."),
    *("numpy.polynomial", "numpy.ma", "torch.nn.modules"),
)
#: Built-in objects that show what they hold only to the garbage collector.
_SEALED = (slice, types.MethodWrapperType, operator.itemgetter, operator.methodcaller)
#: Objects that forward attribute access to a namespace that is not their own.
_FORWARDERS: tuple[Any, ...] = (threading.local, *weakref.ProxyTypes)


def _in_library(x: Any) -> bool:
    return package_of(x) in NOT_GUARDED


def is_atom(value: Any) -> bool:
    """Whether :func:`same` compares it by value."""
    return issubclass(type(value), _ATOMS)


def same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and is_atom(old) and repr(old) == repr(new))


class Reach:
    """One walk from some roots. It skips containers of more than ``longest`` items.

    With ``importing``, it carries out the lazy imports that it meets, and goes on into them.
    """

    def __init__(
        self, roots: Iterable[Any], longest: float = math.inf, importing: bool = False
    ) -> None:
        self._roots, self._longest, self._importing = list(roots), longest, importing
        self.slots: dict[tuple[int, Any], Slot] = {}
        #: Containers, arrays and host random generators, each with the name that led to it.
        self.containers: list[tuple[str, Any, tuple[Any, ...]]] = []
        self.arrays: list[tuple[str, Any]] = []
        self.generators: list[tuple[str, Any]] = []
        #: The ids of the arrays inside sparse matrices.
        self.sparse_parts: set[int] = set()
        self.cells: set[State] = set()
        self.handles: list[Traced] = []
        #: The names of iterators that the code may advance with ``next``.
        self.iterators: list[str] = []
        #: How many more times the code loads each name than it stores it.
        self.surplus: collections.Counter[str] = collections.Counter()
        self._names: set[str] = {"forward"}
        self._waiting: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._classes: set[type] = set()
        self._seen: dict[int, Any] = {}
        self._pending: list[tuple[str, Any]] = [("an argument", root) for root in self._roots]
        while self._pending:
            name, value = self._pending.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(name, value)
        self._waiting.clear()  # its actions refer to this walk, which would be a cycle

    def values(self) -> list[Any]:
        """The roots, and what each global, closure variable, attribute and dict entry held."""
        return [*self._roots, *(slot.value for slot in self.slots.values())]

    def objects(self) -> Iterable[Any]:
        """Everything that the walk came to, the items of sequences too."""
        return self._seen.values()

    def has_name(self, name: str) -> bool:
        """Whether the code reads or calls an attribute of this name."""
        return not self._names.isdisjoint((name, f"{name}()"))

    def _visit(self, name: str, value: Any) -> None:
        if is_torchs(value):
            self._follow("torch", [sys.modules["torch"].default_generator])
        if issubclass(type(value), _FORWARDERS):
            self._forwarder(value)
        elif isinstance(value, np.void):  # a record, which is a view of its array
            self.arrays.append((name, value))
        elif isinstance(value, _ATOMS) or value is MISSING:
            if isinstance(value, str):
                self._learn([value])
            self._subclass(name, value)
        elif isinstance(value, State):
            self.cells.add(value)
            self._add(Slot(vars(value), "requires_grad"))
            self._add(Slot(vars(value), "_was_unused"))
        elif isinstance(value, Traced):
            self.handles.append(value)
            self._add(TracedContents(value, name))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif isinstance(value, type):
            self._class(value)
            self._class(type(value))
            self._constructor(value)
        elif is_generator(value):
            self.generators.append((name, value))
        elif type(value) in WRAPPERS and (opened := one_level(value)):
            self._follow(name, opened[1])
        elif is_array(value) or hasattr(type(value), "to_numpy") or _is_buffer(value):
            self._array(name, value)
        elif isinstance(value, contextvars.ContextVar):
            self._add(ContextVariable(value, name))
        elif _counts_writes(value):
            self._add(Attribute(value, "_version"))
        else:
            self._follow(name, _wrapped(value))
            if is_sparse(value):
                # Its attributes hold all, even if it poses as a dict.
                self.sparse_parts.update(map(id, flatten([*vars(value).values()])[0]))
            else:
                self._container(name, value)
            self._instance(name, value)
            if hasattr(type(value), "__next__") and not isinstance(value, io.IOBase):
                self._when_named("next()", lambda: self.iterators.append(name))

    def _array(self, name: str, value: Any) -> None:
        self.arrays.append((name, value))
        if isinstance(value, np.ndarray):
            self._follow(name, value.flat if value.dtype == object else ())
            self._subclass(name, value)
        elif type(value).__module__.startswith("pandas"):
            for key in ("index", "columns"):  # which never change, but can be replaced
                if hasattr(type(value), key):
                    slot = Attribute(value, key)
                    self.slots[slot.place] = slot
        elif type(value).__module__ == "xarray.core.dataarray":
            self._add(Attribute(value, "_coords"))  # .coords is a new object each time

    def _subclass(self, name: str, value: Any) -> None:
        """An array or a number of a derived class may have attributes, such as a mask."""
        if type(value).__dictoffset__:
            self._instance(name, value)

    def _forwarder(self, value: Any) -> None:
        try:
            kind, keys = value.__class__, list(getattr(value, "__dict__", ()))
        except ReferenceError:
            return
        self._class(kind)
        for key in keys:
            self._add_when_named(Attribute(value, key))

    def _follow(self, name: str, values: Iterable[Any]) -> None:
        self._pending += [(name, value) for value in values]

    def _add(self, slot: Slot) -> None:
        if self._importing and type(slot) is Slot:
            slot.value = global_in(slot.holder, slot.key, MISSING)
        self.slots[slot.place] = slot
        self._pending.append((slot.name, slot.value))

    def _learn(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._names:
                self._names.add(name)
                for action in self._waiting.pop(name, ()):
                    action()

    def _when_named(self, name: str, action: Callable[[], None]) -> None:
        if name in self._names:
            action()
        else:
            self._waiting[name].append(action)

    def _add_when_named(self, slot: Slot, *, reflective: bool = True) -> None:
        names = [slot.key, "*"] if reflective else [slot.key]
        # A call of opt.step() does not read a number that is also called step.
        if not issubclass(type(slot.value), (*_ATOMS, *_SEQUENCES, np.ndarray, dict)):
            names.append(f"{slot.key}()")
        for name in names:
            self._when_named(name, functools.partial(self._add, slot))

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if _in_library(function):
            cells = [ClosureCell(cell, "") for cell in function.__closure__ or ()]
            self._follow(function.__name__, [cell.value for cell in cells])
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self._add(ClosureCell(cell, name))
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._add(Attribute(function, name))
        for name in vars(function):
            self._add_when_named(Slot(vars(function), name))
        used = mentions(code)
        for name in function.__globals__ if "globals" in used.globals else ():
            self._add_when_named(Slot(function.__globals__, name), reflective=False)
        for name in used.globals:
            self._add(Slot(function.__globals__, name))
        for name in _imported(used.imports, function.__globals__):
            self._add(Slot(sys.modules, name))
        self._learn(used.names)
        if _REFLECTION & {name.removesuffix("()") for name in used.names | used.globals}:
            self._learn(["*"])
        if "next" in used.globals:
            self._learn(["next()"])
        if _SAMPLERS & used.names:
            self._follow("np.random", [np.random.rand])
        self.surplus.update(used.surplus)

    def _module(self, module: types.ModuleType) -> None:
        if module is random:
            self._follow("random", [random.random])
        elif module.__name__ in ("numpy", "numpy.random", "dualcast.numpy"):
            self._when_named("random", lambda: self._follow("np.random", [np.random.rand]))
            if module.__name__ == "numpy.random":
                self._learn(["random"])
        elif top_package(module.__name__) not in NOT_GUARDED:
            for name in list(vars(module)):
                self._add_when_named(Slot(vars(module), name), reflective=False)

    def _constructor(self, kind: type) -> None:
        for base in _own_bases(kind):
            for name in _CONSTRUCTORS & vars(base).keys():
                self._add(ClassEntry(base, name))

    def _class(self, kind: type) -> None:
        for base in set(_own_bases(kind)) - self._classes:
            self._classes.add(base)
            for name, value in list(vars(base).items()):
                if not (name.startswith("__") and name.endswith("__")):
                    self._add_when_named(ClassEntry(base, name))
                elif isinstance(value, types.FunctionType) and name not in _NOT_ON_INSTANCES:
                    self._add(ClassEntry(base, name))

    def _container(self, name: str, value: Any) -> None:
        if isinstance(value, _SIZED) and len(value) > self._longest:
            return
        if isinstance(value, _MAPPINGS):
            self.containers.append((name, value, tuple(value)))
            for key in value:
                self._add(MappingItem(value, key))
            self._follow(name, [key for key in value if type(key) not in _ATOMS])
        elif isinstance(value, _SEQUENCES):
            self.containers.append((name, value, tuple(value)))
            self._follow(name, value)
        elif isinstance(value, (tuple, frozenset)):
            self._follow(name, value)

    def _instance(self, name: str, value: Any) -> None:
        kind = type(value)
        self._class(kind)
        if not _in_library(kind) and value.__class__ is kind:
            slot = Attribute(value, "__class__")  # which can be assigned to
            self.slots[slot.place] = slot
        namespace = getattr(value, "__dict__", None) if kind.__dictoffset__ else None
        if isinstance(namespace, dict):
            self._attributes(name, value, namespace)
        is_data = module_of(kind).startswith(_DATA_MODULES)
        for base in kind.__mro__ if is_data else _own_bases(kind):
            if "__slots__" in vars(base):
                for key, member in vars(base).items():
                    if isinstance(member, types.MemberDescriptorType):
                        (self._add if is_data else self._add_when_named)(Attribute(value, key))

    def _attributes(self, name: str, value: Any, namespace: dict[str, Any]) -> None:
        kind = type(value)
        # A library's methods are not read, so nothing tells which attributes its __call__ uses.
        wrapper = callable(value) and _in_library(kind)
        record = hasattr(kind, "__dataclass_fields__") or module_of(kind).startswith(_DATA_MODULES)
        module = isinstance(value, Opaque)
        for key, item in list(namespace.items()):
            if (
                record
                or (wrapper and _is_wrapped(item))
                or (module and any(map(_may_hold_cells, flatten(item)[0])))
            ):
                self._add(Slot(namespace, key))
            else:
                self._add_when_named(Slot(namespace, key), reflective=not wrapper)
        # An attribute that is added later can hide the class's, or be found by reflection.
        for key in {key for base in kind.__mro__[:-1] for key in vars(base)} - set(namespace):
            self._add_when_named(Slot(namespace, key), reflective=False)
        keys = (f"the attributes of {name}", namespace, tuple(namespace))
        self._when_named("forward" if module else "*", lambda: self.containers.append(keys))


_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
#: Methods that computing with an existing instance does not run.
_NOT_ON_INSTANCES = {"__repr__", "__str__", "__getstate__", "__setstate__", *_CONSTRUCTORS}


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _in_library(base)]


def _imported(names: Iterable[str], namespace: dict[str, Any]) -> list[str]:
    """The modules that import statements may mean, absolute or relative."""
    package = namespace.get("__package__")
    spellings = [(name, top_package(name), f"{package}.{name}".rstrip(".")) for name in names]
    return [name for alternatives in spellings for name in alternatives]


def _may_hold_cells(leaf: Any) -> bool:
    """A cell, a module, or a transformed function, which may be of a module."""
    in_core = module_of(type(leaf)).startswith("dualcast.")
    return issubclass(type(leaf), Opaque) or (in_core and callable(leaf))


def _is_wrapped(item: Any) -> bool:
    """Whether an attribute of a library's callable may be something of the user's."""
    return callable(item) or issubclass(type(item), (np.ndarray, tuple))


def _wrapped(value: Any) -> list[Any]:
    """What a built-in kind of wrapper passes its calls on to."""
    if isinstance(value, _SEALED):
        return gc.get_referents(value)
    if isinstance(value, np.ufunc):  # of np.frompyfunc
        return [held for held in gc.get_referents(value) if callable(held)]
    if isinstance(value, operator.attrgetter):
        return [name for path in value.__reduce__()[1] for name in path.split(".")]
    if isinstance(value, np.flatiter):
        return [value.base]
    if isinstance(value, (functools.partial, functools.partialmethod)):
        return [value.func, value.args, value.keywords]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, _DICT_VIEWS):
        return [getattr(value, "mapping", None)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.BuiltinMethodType):
        return [value.__self__]
    return [value.func] if isinstance(value, functools.cached_property) else []


def _is_buffer(value: Any) -> bool:
    """Whether it is a view of memory, or a number or an array of ``ctypes``."""
    ctypes = sys.modules.get("ctypes")
    kinds = (memoryview, ctypes._SimpleCData, ctypes.Array) if ctypes else (memoryview,)
    try:
        return isinstance(value, kinds) and np.asarray(value).dtype.kind in "biufc"
    except (ValueError, TypeError):  # released, or a pointer
        return False


def _counts_writes(value: Any) -> bool:
    """Whether it is a tensor of PyTorch's that has a count of its changes in place."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    return isinstance(value, tensor) and not value.is_inference()
