"""Logs each read of Python state that a lift makes, so that the cache can replay it as a guard.

A read is ``getter(parent, key)``, on the result of an earlier read. Its *register* is its number in
the log. Getters run no user code and do not raise. A replay compares fingerprints, which hold all
that the kernel was specialised on: the value of an int, but only the type of a float or an
instance, and the code of a function. So a closure made afresh for each call finds its kernel, and
floats and arrays become its operands.
"""

from __future__ import annotations

import contextvars
import gc
import operator
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualcast._backend.places import on_host
from dualcast._backend.registry import owner_of
from dualcast._base.trees import flatten
from dualcast._base.types import NUMERIC, Value, type_of
from dualcast._engine.boundary import is_weak, lower
from dualcast._engine.guards.guard import Guard
from dualcast._engine.handles import Traced
from dualcast._engine.levels import Tracer
from dualcast._python.values.level import KernelLevel, literal
from dualcast._python.values.models import Item, LookupTable, Marker, Number, Outside, Range, Row

Getter: TypeAlias = Callable[[Any, Any], Any]


class StandIn:
    """Takes the place of ``original`` for a while. The lifter sees through it."""

    def __init__(self, original: Any) -> None:
        self.original = original


_BY_VALUE = (type(None), bool, int, str, range, Marker, type(...), BuiltinFunctionType)
_BY_IDENTITY = (ModuleType, np.ufunc, np.dtype)
_PYTHON_OPERANDS = (float, complex)
#: Without their subclasses, which may have arithmetic of their own.
NUMPY_SCALARS = frozenset(np.sctypeDict.values())
#: Bounds the table below, for programs that keep creating classes.
_MOST_TYPES = 4096
_fingerprinters: dict[type, Callable[[Any], Hashable]] = {}


def _constant(value: Any) -> Any:
    return type(value), value


def _class(value: type) -> Hashable:
    return id(value), value  # the id first, since a metaclass may define equality


def acting_type(value: Any) -> type:
    """A value's type. A mapping proxy counts as one only if it stands for a plain dict."""
    if type(value) is MappingProxyType and type(gc.get_referents(value)[0]) is not dict:
        return object
    return type(value)


def _array(value: Any) -> Hashable:
    return value.shape, value.dtype, False, not isinstance(value, np.generic)


def _native(value: Any) -> Hashable:
    return _array(lower(value))


_function = operator.attrgetter("__code__")
_handle = operator.attrgetter("shape", "dtype", "_weak", "_zero_dim_array")


def _fingerprinter(kind: type) -> Callable[[Any], Hashable]:
    if issubclass(kind, type):
        return _class
    if kind is MappingProxyType:
        return acting_type
    if kind in _BY_VALUE or issubclass(kind, _BY_IDENTITY):
        return _constant
    if kind is FunctionType:
        return _function
    if issubclass(kind, Traced):
        return _handle
    if issubclass(kind, np.ndarray):  # a subclass may have its own arithmetic
        return _array if kind in (np.ndarray, np.memmap) else type
    if issubclass(kind, np.generic):
        return _array if kind in NUMPY_SCALARS else type
    return _native if owner_of(kind) else type


def fingerprint(value: Any) -> Hashable:
    kind = type(value)
    if kind not in _fingerprinters:
        if len(_fingerprinters) > _MOST_TYPES:
            _fingerprinters.clear()
        _fingerprinters[kind] = _fingerprinter(kind)
    return _fingerprinters[kind](value)


def _is_operand(value: Any) -> bool:
    if type(value) in _PYTHON_OPERANDS:
        return True
    kind = _fingerprinter(type(value))
    return kind is _native or (kind in (_array, _handle) and value.dtype.kind in NUMERIC)


class LoggedRead(NamedTuple):
    parent: int
    getter: Getter
    key: Any
    expected: Hashable


def replay_reads(steps: Sequence[LoggedRead], root: Any) -> list[Any] | None:
    """What each read gives now, or None if the lift might go differently."""
    found = [root]
    for parent, getter, key, expected in steps:
        value = getter(found[parent], key)
        if isinstance(value, StandIn):
            value = value.original
        if fingerprint(value) != expected:
            return None
        found.append(value)
    return found


def _itself(_: Any, thing: Any) -> Any:
    return thing


def _float_bits(value: complex, _: None) -> str:
    return value.hex() if isinstance(value, float) else repr(value)


def _holds(_: Any, guard: Guard) -> bool:
    return bool(guard.holds())


class Reads:
    """The log of one lift.

    Args:
        root: what all reads start from.
        level: the kernel's level, whose inputs the captured values become. Without one, nothing is
            logged and they are used as they are, so the graph is valid for this call only.
    """

    def __init__(self, root: Any, level: KernelLevel | None) -> None:
        self.steps: list[LoggedRead] = []
        #: The kernel's inputs for captured values, by register.
        self.operands: dict[int, Value] = {}
        #: The ids of the objects that have been passed to :meth:`fix`.
        self.fixed: set[int] = set()
        #: Whether plain floats and arrays are constants, as they must be inside a custom rule.
        self.baking = False
        self.root = Outside(root, None if level is None else 0)
        self._level = level
        self._items: dict[Hashable, tuple[Item, Any]] = {}
        # A read may compute (an element of a traced array), and that belongs outside the kernel.
        self._outside = contextvars.copy_context()

    def read(self, parent: Outside, getter: Getter, key: Any = None) -> Item:
        by_value = type(key) in (str, int, tuple) and getter not in (_itself, operator.is_)
        memo = parent, getter, key if by_value else (None, id(key)), self.baking
        if memo not in self._items:
            value = self._outside.run(getter, parent.object, key)
            if isinstance(value, StandIn):
                value = value.original
            self._items[memo] = self._model(self._logged(parent, getter, key, value)), key
        return self._items[memo][0]

    def _logged(self, parent: Outside, getter: Getter, key: Any, value: Any) -> Outside:
        if parent.register is None:
            return Outside(value, None)
        self.steps.append(LoggedRead(parent.register, getter, key, fingerprint(value)))
        return Outside(value, len(self.steps))

    def pinned(self, thing: Any) -> Item:
        """The model of an object that an earlier read has fixed the identity of."""
        return self.read(self.root, _itself, thing)

    def opened(self, constant: Any) -> Outside:
        """A module or a class, as something to read from."""
        memo = "opened", id(constant)
        if memo not in self._items:
            self._items[memo] = self._logged(self.root, _itself, constant, constant), constant
        return self._items[memo][0]

    def fix(self, outside: Outside) -> Any:
        """Specialise the kernel on an object's identity, and give the object."""
        self.read(outside, operator.is_, outside.object)
        self.fixed.add(id(outside.object))
        return outside.object

    def freeze(self, outside: Outside) -> Any:
        """Like :meth:`fix`, and nothing that the object can reach may change either."""
        memo = "frozen", outside
        if outside.register is not None and memo not in self._items:
            self.fix(outside)
            guard = self._outside.run(Guard, [outside.object])
            self._items[memo] = self.read(self.root, _holds, guard), guard
        return outside.object

    def baked_cell(self, cell: Any, contents: Any) -> Any:
        """Log that a rule or a transform has read a cell, whose contents become a constant."""
        self.read(self.pinned(cell), _cell_summary)
        return contents

    def _model(self, outside: Outside) -> Item:
        value = outside.object
        if type(value) is range:
            return Range(value.start, value.stop, value.step)
        if _fingerprinter(type(value)) in (_constant, _class):
            return value
        if not _is_operand(value):
            return outside
        if type(value) in _PYTHON_OPERANDS and (self.baking or outside.register is None):
            self.read(outside, _float_bits)
            return value
        operand = self._operand(outside)
        if operand.shape:
            return Row(LookupTable(outside, operand))
        mutable = type(value) not in _PYTHON_OPERANDS and fingerprint(value)[3]  # type: ignore[index]
        return Number(operand, is_weak(value), mutable=mutable)

    def _operand(self, outside: Outside) -> Value:
        value = self._outside.run(lower, outside.object)
        if self._level is None or outside.register is None:
            return literal(value)
        in_cell = self.steps[outside.register - 1].getter is cell_contents
        if self.baking and isinstance(value, (np.ndarray, np.generic)) and not in_cell:
            self.read(outside, _bytes)
            return literal(value)
        self.operands[outside.register] = self._level.input(type_of(value))
        return self.operands[outside.register]


def _bytes(array: Any, _: None) -> str | None:
    value = lower(array)
    if isinstance(value, Tracer):
        return None
    return on_host(value).tobytes().decode("latin-1")


def _cell_summary(cell: Any, _: None) -> str:
    leaves, structure = flatten(cell.value)
    return repr((structure, [(fingerprint(leaf), _bytes(leaf, None)) for leaf in leaves]))


def cell_contents(cell: Any, _: None) -> Any:
    return cell.value
