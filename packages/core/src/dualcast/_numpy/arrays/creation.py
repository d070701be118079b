"""NumPy's functions that create an array, or convert something to one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, here
from dualcast._base.errors import ArgumentError
from dualcast._base.types import Value
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, handle, maybe_view
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import broadcast_to
from dualcast._engine.snapshots import private
from dualcast._numpy import views
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.promotion import (
    as_dtype,
    checked_dtype,
    operand,
    promotion_kinds,
    refuse_where,
    value_of,
)
from dualcast._numpy.views import as_handle, as_lengths


def new_array(value: Value, *, dense: bool = True) -> Traced:
    """A handle that owns its contents, like the result of ``np.zeros``."""
    result = handle(value)
    result._zero_dim_array, result._dense = True, dense or len(value.shape) < 2
    return result


def as_array(value: Value, *, fresh: bool = False) -> Any:
    """A result that NumPy gives as an array, even when it has no axes."""
    return as_result(value, fresh=fresh) if value.shape else new_array(private(value))


def _with_order(value: Value, order: Any, *, was_dense: bool) -> Traced:
    """A new array. Its order decides only which reshapes of it are known to be views."""
    order = views.as_order(order)
    return new_array(value, dense=order == "C" or (order != "F" and was_dense))


# A traced array has no subclasses, so ``subok`` gives the same either way.
@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    x = operand(object)
    is_array = isinstance(object, Traced) and not object._is_scalar()
    if getattr(copy, "name", None) == "IF_NEEDED":  # NumPy's enum, which SciPy passes
        copy = None
    if not copy and is_array and (dtype is None or x.dtype == dtype):
        order = views.as_order(order)
        either_way = order == "F" or (order == "C" and not x._dense)
        return views.at_least(maybe_view(x, x._now) if either_way else x, ndmin)
    if copy is not None and not copy:
        raise ArgumentError("copy=False, but this conversion needs a copy", "use copy=None")
    value = value_of(x) if dtype is None else as_dtype(x, checked_dtype(dtype))
    dense = x is not object or getattr(x, "_dense", False)
    return views.at_least(_with_order(private(value), order, was_dense=dense), ndmin)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    x = asarray(a, dtype, order)
    refuse_where(~np.isfinite(x), "the array holds infinity or NaN", "mask those elements")
    return x


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    """Any requirement is met by a copy, but whether NumPy makes one depends on memory layout."""
    x = asarray(a, dtype)
    letters = {name[0].upper() for name in requirements or ()}
    for letter in letters:
        require_choice("requirements", letter, tuple("CFAWOE"))
    if letters - {"A", "E"} == {"C"} and x._dense:
        return x
    if "W" in letters and x._read_only:
        return copy(x)
    return maybe_view(x, x._now) if letters & {"C", "F", "O"} else x


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ArgumentError(f"fromiter got {len(items)} of {count} items", "leave count= out")
    return array(items, dtype)


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, copy: bool | None = None) -> Any:
    """An array of our own needs no export, and so keeps its derivative."""
    return array(x, copy=copy)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    x = as_handle(a)
    return _with_order(private(x._now), order, was_dense=x._dense)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    if not copy and x.dtype == dtype and not x._weak:
        return x
    value = cast(value_of(x), checked_dtype(dtype))
    return as_result(value) if x._is_scalar() else as_array(value)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    fill = operand(fill_value)
    value = value_of(fill) if dtype is None else as_dtype(fill, checked_dtype(dtype))
    # A number on the host stays known under jit, and takes no memory.
    plain = isinstance(value, np.generic) and here.get() is None
    spread: Any = np.broadcast_to if plain else broadcast_to
    return _with_order(spread(private(value), as_lengths(shape)), order, was_dense=True)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    like = value_of(a)
    dtype = like.dtype if dtype is None else checked_dtype(dtype)
    value = full(like.shape if shape is None else shape, fill_value, dtype)._now
    if type(like) is Resident and isinstance(value, np.generic):
        value = like.place.put(value)
    return _with_order(value, order, was_dense=getattr(a, "_dense", False))


def _filled_like(fill: int) -> Callable[..., Any]:
    def function(
        a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
    ) -> Any:
        return full_like(a, fill, dtype, order, subok, shape)

    return function


zeros_like = implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))


@implements(np.result_type)
def result_type(*items: Any) -> Any:
    kinds = [promotion_kinds([x, np.False_])[0] if isinstance(x, Traced) else x for x in items]
    weak = [isinstance(x, Traced) and isinstance(kind, type) for x, kind in zip(items, kinds)]
    return np.result_type(*[kind() if flag else kind for kind, flag in zip(kinds, weak)])


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(value_of(from_).dtype, to, casting)


@implements(np.common_type)
def common_type(*arrays: Any) -> Any:
    return np.common_type(*[np.empty(0, value_of(x).dtype) for x in arrays])
