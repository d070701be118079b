"""NumPy's functions that create an array, or convert something to one."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._backend.places import Resident, here, placed
from dualcast._base.types import Value
from dualcast._numpy import views
from dualcast._numpy.dispatch import (
    implements,
    require_choice,
)
from dualcast._numpy.promotion import (
    as_dtype,
    checked_dtype,
    operand,
    promotion_kinds,
    result_dtype,
    value_of,
)
from dualcast._numpy.views import as_handle, as_lengths
from dualcast._ops.chain import cast
from dualcast._ops.structure import broadcast_to
from dualcast._trace.boundary import as_result
from dualcast._trace.handles import Traced, handle, maybe_view
from dualcast._trace.snapshots import private


def new_array(value: Value, *, dense: bool = True) -> Traced:
    """A handle that owns its contents, like the result of ``np.zeros``."""
    result = handle(value)
    result._zero_dim_array, result._dense = True, dense or len(value.shape) < 2
    return result


def as_array(value: Value, *, fresh: bool = False) -> Any:
    """A result that NumPy gives as an array, even when it has no axes."""
    return as_result(value, fresh=fresh) if value.shape else new_array(private(value))


def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    x = operand(object)
    is_array = isinstance(object, Traced) and not object._is_scalar()
    if not copy and is_array and (dtype is None or x.dtype == dtype):
        return views.at_least(x, ndmin)
    value = value_of(x) if dtype is None else as_dtype(x, checked_dtype(dtype))
    return views.at_least(new_array(private(value), dense=x is not object), ndmin)


def asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    x = views.at_least(asarray(a, dtype), 1)
    return x if x._dense else maybe_view(x, x._now)


implements(np.array)(array)
implements(np.asarray, np.asanyarray)(asarray)


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Any:
    require_choice("order", order, ("C", "F", "A", "K"))
    x = as_handle(a)
    return new_array(private(x._now), dense=order == "C" or (order == "K" and x._dense))


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    if not copy and x.dtype == dtype and not x._weak:
        return x
    value = cast(value_of(x), checked_dtype(dtype))
    return as_result(value) if x._is_scalar() else as_array(value)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = operand(fill_value)
    value = value_of(fill) if dtype is None else as_dtype(fill, checked_dtype(dtype))
    if (
        isinstance(value, np.generic) and here.get() is None
    ):  # stays known under jit, and takes no memory
        return new_array(np.broadcast_to(value, as_lengths(shape)))
    return new_array(broadcast_to(private(value), as_lengths(shape)))


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    like = value_of(a)
    dtype = like.dtype if dtype is None else checked_dtype(dtype)
    result = full(like.shape if shape is None else shape, fill_value, dtype)
    if type(like) is Resident and isinstance(result._now, np.generic):
        return new_array(like.place.put(result._now))
    result._dense = result.ndim < 2 or getattr(
        a, "_dense", False
    )  # NumPy copies the layout of ``a``
    return result


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    start, stop = operand(start), operand(stop)
    dtype = np.result_type(result_dtype([start, stop]), 1.0)
    start, stop = handle(as_dtype(start, dtype)), handle(as_dtype(stop, dtype))
    span = stop - start
    shares = np.linspace(0, 1, num, endpoint, dtype=dtype)
    steps = handle(placed(shares.reshape((num,) + (1,) * np.ndim(span))))
    return np.where(steps == 1, stop, start + steps * span)


@implements(np.result_type)
def result_type(*items: Any) -> Any:
    kinds = [promotion_kinds([x, np.False_])[0] if isinstance(x, Traced) else x for x in items]
    weak = [isinstance(x, Traced) and isinstance(kind, type) for x, kind in zip(items, kinds)]
    return np.result_type(*[kind() if flag else kind for kind, flag in zip(kinds, weak)])
