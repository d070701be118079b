"""NumPy's reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.types import BOOL, DType, Value
from dualcast._numpy import building
from dualcast._numpy.building import flat_or_axis
from dualcast._numpy.dispatch import implements, unsupported_argument
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.promotion import checked_dtype, inexact, truth, value_of
from dualcast._numpy.views import as_handle, diagonal
from dualcast._ops import reductions, scalar, structure
from dualcast._ops.chain import cast, select
from dualcast._ops.structure import broadcast_to, concat, kept, reshape_to, slice_axis, without
from dualcast._trace.boundary import as_result
from dualcast._trace.handles import handle

Axes = tuple[int, ...]
_FLOAT32 = np.dtype(np.float32)


def _reduced(x: Value, axis: Any, keepdims: bool, reduce: Callable[[Value, Axes], Value]) -> Any:
    axes = tuple(sorted(axis_indices(axis, len(x.shape))))
    result = reduce(x, axes)
    return as_result(reshape_to(result, kept(x.shape, axes)) if keepdims else result)


def _count(x: Value, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _for_totals(x: Value, dtype: Any) -> Value:
    """NumPy adds and multiplies small integers in 64 bits."""
    if dtype is not None:
        if checked_dtype(dtype) == BOOL:
            raise unsupported_argument(np.sum, "dtype=bool; use np.any or np.all")
        return cast(x, checked_dtype(dtype))
    wide: DType = np.dtype(
        {"b": np.int64, "i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype)
    )
    return cast(x, wide)


def _sum(x: Value, axes: Axes) -> Value:
    return structure.sum_(x, axes=axes) if axes else x


def _mean(x: Value, axes: Axes) -> Value:
    wide = cast(x, np.promote_types(x.dtype, _FLOAT32))
    return cast(scalar.divide(_sum(wide, axes), _count(x, axes)), x.dtype)


def _product(x: Value, axes: Axes) -> Value:
    """By halving, so that its derivatives divide by nothing and are exact at zeros."""
    if not _count(x, axes):
        return broadcast_to(x.dtype.type(1), without(x.shape, axes))
    for axis in reversed(axes):
        while (length := x.shape[axis]) > 1:
            half = length // 2
            pairs = slice_axis(x, axis, range(half)) * slice_axis(x, axis, range(half, 2 * half))
            odd = slice_axis(x, axis, range(2 * half, length))
            x = concat(pairs, odd, axis=axis) if length % 2 else pairs
        x = slice_axis(x, axis, 0)
    return x


def _extreme(primitive: reductions.Extreme) -> Callable[[Value, Axes], Value]:
    return lambda x, axes: primitive(x, axes=axes) if axes else x


def _any(x: Value, axes: Axes) -> Value:
    if not _count(x, axes):
        return broadcast_to(np.False_, without(x.shape, axes))
    return _extreme(reductions.max_)(x, axes)


@implements(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_for_totals(value_of(a), dtype), axis, keepdims, _sum)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_for_totals(value_of(a), dtype), axis, keepdims, _product)


def _as_floats(function: Any, a: Any, dtype: Any) -> Value:
    if dtype is not None and checked_dtype(dtype).kind != "f":
        raise unsupported_argument(function, f"dtype={np.dtype(dtype)}")
    return inexact(value_of(a)) if dtype is None else cast(value_of(a), checked_dtype(dtype))


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_as_floats(np.mean, a, dtype), axis, keepdims, _mean)


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    def variance(x: Value, axes: Axes) -> Value:
        # Two passes: the mean of squares less the squared mean would cancel.
        squares = scalar.square(x - reshape_to(_mean(x, axes), kept(x.shape, axes)))
        return scalar.divide(_sum(squares, axes), max(_count(x, axes) - float(ddof), 0.0))

    return _reduced(_as_floats(np.var, a, dtype), axis, keepdims, variance)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.max, np.amax)
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(value_of(a), axis, keepdims, _extreme(reductions.max_))


@implements(np.min, np.amin)
def min_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(value_of(a), axis, keepdims, _extreme(reductions.min_))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(truth(value_of(a)), axis, keepdims, _any)


@implements(np.all)
def all_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(truth(value_of(a)), axis, keepdims, lambda x, axes: ~_any(~x, axes))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(handle(truth(value_of(a))), axis, keepdims=keepdims)


@implements(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = value_of(a)
    return sum_(handle(select(scalar.equal(x, x), x, 0)), axis, dtype, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = _as_floats(np.nanmean, a, dtype)
    count = count_nonzero(handle(scalar.equal(x, x)), axis, keepdims=keepdims)
    return nansum(handle(x), axis, keepdims=keepdims) / count.astype(x.dtype)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


def _position_of(primitive: reductions.Position) -> Callable[..., Any]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        x, along = flat_or_axis(a, axis)
        result, shape = primitive(x, axis=along), as_handle(a).shape
        if keepdims:
            result = reshape_to(result, kept(shape, axis_indices(axis, len(shape))))
        return as_result(result)

    return position


implements(np.argmax)(_position_of(reductions.argmax))
implements(np.argmin)(_position_of(reductions.argmin))


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Always stable, which is a valid answer for every ``kind``."""
    x, along = flat_or_axis(a, axis)
    return as_result(reductions.argsort(x, axis=along), fresh=True)


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return building.take_along_axis(a, argsort(a, axis), axis)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x, along = flat_or_axis(a, axis)
    return as_result(structure.cumsum(_for_totals(x, dtype), axis=along), fresh=True)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """By doubling, for the same reason as ``prod``."""
    x, along = flat_or_axis(a, axis)
    x, length, step = _for_totals(x, dtype), x.shape[along], 1
    while step < length:
        done, rest = slice_axis(x, along, range(step)), slice_axis(x, along, range(step, length))
        x = concat(done, rest * slice_axis(x, along, range(length - step)), axis=along)
        step *= 2
    return as_result(x)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    value = handle(inexact(value_of(x)))
    rank = len(axis_indices(axis, len(value.shape)))
    if ord is None or (ord == 2 and rank == 1) or (ord == "fro" and rank == 2):
        return _root(sum_(value * value, axis, keepdims=keepdims), np.sqrt)
    if rank != 1 or isinstance(ord, str):
        raise unsupported_argument(np.linalg.norm, f"ord={ord!r} over {rank} axes")
    if ord in (np.inf, -np.inf, 1):
        reduce: Any = sum_ if ord == 1 else max_ if ord > 0 else min_
        return reduce(abs(value), axis, keepdims=keepdims)
    if ord == 0:
        return count_nonzero(value, axis, keepdims=keepdims).astype(value.dtype)
    total = sum_(abs(value) ** float(ord), axis, keepdims=keepdims)
    return _root(total, lambda t: t ** (1 / float(ord)))


def _root(total: Any, root: Callable[[Any], Any]) -> Any:
    """The root of a sum of powers, with slope 0 at the origin."""
    return np.where(total == 0, 0, root(total))[()]
