"""The arrays that users hold under a transform: mutable handles over immutable values.

Assignment never changes a value. It computes a new one and points the handle at it, so whatever
a tape or a graph has recorded stays true. NumPy's operators and methods are installed on these
classes by the NumPy layer. Where nothing has recorded the old value, the new one takes over its
memory: see ``in_place.py``.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dualcast._backend.places import Resident, moved_to, on_host
from dualcast._backend.registry import find_place
from dualcast._base.errors import DualcastError, TracingError
from dualcast._base.types import DType, Shape, Value
from dualcast._engine.in_place import detached, is_costly_to_copy, replacing
from dualcast._engine.levels import Level, Tracer, innermost, staging
from dualcast._engine.ops.structure import Key


def _outranking_pandas(self: Any) -> int:
    """pandas leaves an operator to an operand that outranks it, but cannot leave ``+=``."""
    caller = sys._getframe(1).f_back
    if caller is not None and caller.f_code.co_name == "_inplace_method":
        raise TracingError(
            "a plain pandas object cannot be updated in place (s += t) with a traced value or a "
            "cell",
            "write s = s + t; or go on by position, with s.to_numpy() + t",
        )
    return 10_000


class Labelled:
    """The base class of the stand-ins for pandas and xarray objects that hold a traced array."""

    __slots__ = ()

    @property
    def values(self) -> Any:
        """The array, which NumPy takes by position where it converts such an object."""
        raise NotImplementedError


class ArrayLike:
    """The base of traced arrays and cells, which both act as arrays in expressions."""

    __pandas_priority__ = property(_outranking_pandas)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        __getitem__: Any
        __iter__: Any
        __len__: Any
        __add__: Any
        __sub__: Any
        __mul__: Any
        __truediv__: Any
        __abs__: Any
        __eq__: Any
        __ne__: Any
        __lt__: Any
        __ge__: Any
        __invert__: Any


class Traced(ArrayLike):
    """An array inside a transform."""

    #: The value that the array has now.
    _now: Value
    #: Stands for a Python number, which adopts the dtype of the array that it meets.
    _weak = False
    #: Without axes, it is still an array that ``+=`` changes in place, not a scalar.
    _zero_dim_array = False
    #: Is known to be laid out in C order, so that any reshape of it is a view.
    _dense = False
    #: Why it cannot be written to, if it cannot.
    _read_only: str | None = None
    #: The handles that may or may not share its memory: a reshape is a view only in some layouts.
    _twins: weakref.WeakValueDictionary[int, Traced] | None = None
    #: Came from such a reshape, and so is not the owner of that memory.
    _maybe_view = False
    #: For the staged result of ``==`` or ``!=`` on float scalars: the primitive and its operands.
    _equality: tuple[Any, Value, Value] | None = None
    #: From its first write to a part of a large host array: the views that have cached a value.
    _readers: dict[int, weakref.ref[View]] | None = None
    #: For a view that is just a slice of its owner: the key of that slice.
    _key: Key | None = None
    _view_type: ClassVar[type[View]]

    @property
    def shape(self) -> Shape:
        return self._now.shape

    @property
    def dtype(self) -> DType:
        return self._now.dtype

    def _root(self) -> Traced:
        return self

    def _is_scalar(self) -> bool:
        """Whether NumPy would have an immutable scalar here, of which there are no views."""
        return not (self.shape or self._zero_dim_array)

    def _assign(self, value: Value) -> None:
        self._require_writable()
        twins = [twin for twin in (self._twins or {}).values() if twin is not self]
        if twins and self._maybe_view:
            raise _layout_error("was written to")
        for twin in twins:
            twin._now = _Undefined(twin._now)
        self._now, self._twins = value, None

    def _assign_part(self, write: Callable[[Value, Value], Value], part: Value) -> None:
        """Assign ``write(value, part)``, which must use the value as ``replacing`` says."""
        if self._twins or self._read_only or not is_costly_to_copy(self._now):
            self._assign(write(self._now, part))
            return
        readers, self._readers = self._readers, {}
        for reference in readers.values() if readers else ():
            if (view := reference()) is not None:
                view._source = view._cached = None  # they would keep the old value
        self._assign(replacing(getattr, self, "_now", write, part))

    def _require_writable(self) -> None:
        if self._read_only:
            raise TracingError(f"this writes to {self._read_only}", "write to a copy: x = x.copy()")


class View(Traced):
    """Part of another traced array, which sees its changes and passes on its own.

    A loop such as ``x = x[1:]`` makes a long chain of views, so nothing here recurses.
    """

    _zero_dim_array = True
    #: If indexing made it: the array that was indexed, and the index's items.
    _origin: tuple[Traced, list[Any] | None] | None = None

    def __init__(
        self, parent: Traced, read: Callable[[Value], Value], write: Callable[[Value, Value], Value]
    ) -> None:
        if parent._is_scalar():
            parent = handle(parent._now)
        self._parent, self._read, self._write = parent, read, write
        self._owner, self._read_only = parent._root(), parent._read_only
        self._stage = staging.get()
        value = read(parent._now)
        self._keep(self._owner._now, value)
        self._shape, self._dtype = value.shape, value.dtype

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    def _keep(self, source: Value, value: Value) -> None:
        """Cache this view's value, and the owner's from which it was computed."""
        self._source, self._cached = source, value
        #: Whether the cached value may share the memory of an array that is being written to.
        self._is_attached = (readers := self._owner._readers) is not None
        if readers is not None:
            readers[id(self)] = weakref.ref(self)

    @property
    def _now(self) -> Value:
        source = self._owner._now
        if source is not self._source:
            value = self._refreshed(source)
            if source is not self._source:
                return value
        if self._is_attached:  # only now, so that x[i][j] copies no row
            self._cached, self._is_attached = detached(self._cached), False
        return self._cached

    def _refreshed(self, source: Value) -> Value:
        stale: list[View] = []
        link: Traced = self
        while isinstance(link, View) and link._source is not source:
            stale.append(link)
            link = link._parent
        value = link._now
        for view in reversed(stale):
            value = view._read(value)
            # A value computed inside a loop body ends with that body, and must not be kept.
            if staging.get() is view._stage:
                view._keep(source, value)
        return value

    def _root(self) -> Traced:
        return self._owner

    def _assign(self, value: Value) -> None:
        self._require_writable()
        link = self
        while isinstance(parent := link._parent, View):
            value, link = link._write(parent._now, value), parent
        parent._assign_part(link._write, value)

    def _assign_part(self, write: Callable[[Value, Value], Value], part: Value) -> None:
        self._assign(write(self._now, part))


Traced._view_type = View


class DeviceArray(Traced):
    """An array on a device whose backend has no array type of its own, such as OpenCL.

    It has NumPy's operators, methods, indexing, views and assignment, and NumPy's functions work
    on it. Make one with ``dc.to_device``, and read it with ``dc.to_numpy``.
    """

    def _assign(self, value: Value) -> None:
        if isinstance(value, Tracer):
            raise TracingError(
                "an array from outside a transform cannot be assigned a traced value: the "
                "derivative would be lost",
                "write to a copy that is made inside the function: y = x.copy()",
            )
        super()._assign(value)

    def __repr__(self) -> str:
        value = self._now
        text = np.array2string(np.asarray(on_host(value)), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({text}, dtype={self.dtype}, device={self.device!r})"

    def __str__(self) -> str:
        return str(on_host(self._now))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (DeviceArray,), (np.array(on_host(self._now)), self.device)

    def __setstate__(self, state: tuple[Value, str]) -> None:
        array, device = state
        self._now = moved_to(array, find_place(device))


class _DeviceView(View, DeviceArray):
    pass


DeviceArray._view_type = _DeviceView


def device_array(value: Resident) -> DeviceArray:
    result = object.__new__(DeviceArray)
    result._now = value
    return result


def handle(value: Value, weak: bool = False) -> Traced:
    """A new handle on a value, traced or not."""
    kind = value.level.handle_type if isinstance(value, Tracer) else None
    if type(value) is Resident and innermost.get() is None:
        kind = DeviceArray
    result: Traced = object.__new__(kind or Traced)
    result._now = value
    if weak:
        result._weak = True
    return result


def maybe_view(parent: Traced, value: Value) -> Traced:
    """A handle on what NumPy makes a view or a copy of ``parent``, depending on its layout.

    Reading is the same either way. A write is refused where the answer would differ.
    """
    root, result = parent._root(), handle(value)
    result._read_only, result._zero_dim_array = root._read_only, True
    if root._read_only is None and not parent._is_scalar():
        if root._twins is None:
            root._twins = weakref.WeakValueDictionary({id(root): root})
        root._twins[id(result)] = result
        result._twins, result._maybe_view = root._twins, True
    return result


def _layout_error(event: str) -> DualcastError:
    return TracingError(
        f"a reshaped array {event}, and whether NumPy makes it a view or a copy depends on "
        "memory layout",
        "take a copy, y = x.reshape(...).copy(), or write to the original and reshape afterwards",
    )


class _UndefinedLevel(Level):
    def escaped(self) -> DualcastError:
        return _layout_error("was read after a write to its original")


class _Undefined(Tracer):
    """The value of a handle that may or may not have been changed. Any use of it raises."""

    def __init__(self, like: Value) -> None:
        self.level, self.shape, self.dtype = _UndefinedLevel(), like.shape, like.dtype
        self.level.active = False
