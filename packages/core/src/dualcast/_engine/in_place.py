"""Lets an eager write reuse the memory of a host array that nothing else refers to.

Values stay immutable to everything that can see them. Reference counts show when nothing can: if
one place alone holds a value, and so on down through its tracers to an array that has no views,
then a write that replaces the value in that place may as well change the array. Whatever keeps the
old value, such as the user, a residual or a cell, raises a count, and the write copies as usual.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.levels import Tracer, overwriter, staging
from dualcast._engine.ops import structure as st
from dualcast._engine.snapshots import SMALL_BYTES
from dualcast._ir.primitive import Params, Primitive

T = TypeVar("T")
#: ``getattr`` or ``operator.getitem``, which with a holder and a key names a place.
Getter = Callable[[Any, Any], Value]

_HOST = (np.ndarray, np.generic)
#: A part that is more than one in this many of its array's elements costs as much as all of them.
_FRACTION = 8


def _references(get: Getter, holder: Any, key: Any) -> int:
    """The value is never in a variable here, since Python versions differ in how those count."""
    return sys.getrefcount(get(holder, key))


def _count_when_alone() -> int | None:
    """What ``_references`` gives for a value with one holder. None if it cannot be relied on."""
    if not (hasattr(sys, "getrefcount") and getattr(sys, "_is_gil_enabled", lambda: True)()):
        return None
    holders = [np.empty(1)]
    alone = _references(list.__getitem__, holders, 0)
    holders.append(holders[0][:])
    return alone if _references(list.__getitem__, holders, 0) == alone + 1 else None


_ALONE = _count_when_alone()


def is_unshared(get: Getter, holder: Any, key: Any) -> bool:
    """Whether a place is all that refers to its value, and to its memory if it is an array."""
    if _ALONE is None or _references(get, holder, key) != _ALONE:
        return False
    value = get(holder, key)
    if type(value) is not np.ndarray:
        return isinstance(value, Tracer) and value.level.allows_overwriting
    flags = value.flags
    is_own = flags.owndata and flags.writeable and flags.c_contiguous
    return is_own and not weakref.getweakrefcount(value)


def _spare_arrays(get: Getter, holder: Any, key: Any) -> list[int]:
    """The ids of the large arrays that can be reached only through a place."""
    if not is_unshared(get, holder, key):
        return []
    value = get(holder, key)
    if isinstance(value, Tracer):
        return [found for name in value.fields for found in _spare_arrays(getattr, value, name)]
    return [id(value)] if value.nbytes > SMALL_BYTES else []


def is_costly_to_copy(value: Value) -> bool:
    """Whether a write to this value now would copy a large host array."""
    return largest_host_array(value) > SMALL_BYTES and staging.get() is None


def replacing(get: Getter, holder: Any, key: Any, function: Callable[..., T], *args: Any) -> T:
    """``function(value, *args)`` for the value in a place, which the caller then replaces or drops.

    The function may read the value by ``slice`` and ``gather``, and then write to it once by
    ``update`` or ``put``. It must make no other use of it, and nothing may be being staged.
    """
    spare = _spare_arrays(get, holder, key)
    if not spare:
        return function(get(holder, key), *args)
    outer = overwriter.get()
    try:
        overwriter.set(_Overwriter(spare))
        return function(get(holder, key), *args)
    finally:
        overwriter.set(outer)


class _Overwriter:
    """Evaluates the primitives whose first operand is a spare array."""

    def __init__(self, spare: list[int]) -> None:
        self._spare = spare

    def __call__(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value | None:
        if not args or id(x := args[0]) not in self._spare:
            return None
        if primitive is st.slice_:
            return x[st.as_index(params["key"])].copy()  # a view would see the write that follows
        if primitive not in (st.update, st.put) or not all(isinstance(a, _HOST) for a in args):
            return None
        self._spare.remove(id(x))
        if primitive is st.update:
            x[st.as_index(params["key"])] = args[1]
        else:
            _put(x, *args[1:])
        return x


def _put(x: Value, part: Value, *indices: Value) -> None:
    # NumPy writes in the order of the operands' memory, so they are made dense vectors.
    lead, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    rows = np.ravel(np.ravel_multi_index(indices, lead, mode="clip"))
    x.reshape(-1, *rest)[rows] = np.ascontiguousarray(part).reshape(-1, *rest)


def is_small_part(part: int, whole: int) -> bool:
    """Whether it pays to handle this many elements by themselves, and not the whole array."""
    return part * _FRACTION <= whole


def largest_host_array(value: Value) -> int:
    """The bytes of the largest host array under a value's tracers."""
    if type(value) is np.ndarray:
        return value.nbytes
    largest = 0
    for name in value.fields if isinstance(value, Tracer) else ():
        largest = max(largest, largest_host_array(getattr(value, name)))
    return largest


def detached(value: Value) -> Value:
    """The value, with a copy in place of each small view of a large array under its tracers.

    Whatever kept such a view would keep the large array too, and make the next write copy that.
    """
    if isinstance(value, Tracer):
        for name in value.fields:
            setattr(value, name, detached(getattr(value, name)))
    if type(value) is not np.ndarray or type(base := value.base) is not np.ndarray:
        return value
    is_small = base.nbytes > SMALL_BYTES and is_small_part(value.nbytes, base.nbytes)
    return value.copy() if is_small else value
