"""NumPy's reductions and running totals."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError
from dualcast._base.types import BOOL, INDEX, DType, Value
from dualcast._checks.eager.comparisons import note_choice, note_truth
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.ops import reductions, scalar
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, select
from dualcast._numpy.arrays.manipulation import flat_or_axis
from dualcast._numpy.dispatch import implements, unsupported_argument
from dualcast._numpy.indexing import axis_index, axis_indices, unless_scalar
from dualcast._numpy.promotion import as_dtype, checked_dtype, mask_of, operand, truth, value_of
from dualcast._numpy.views import at_least, diagonal

Axes = tuple[int, ...]
Reduction = Callable[[Value, Axes], Value]
BinaryOp = Callable[[Value, Value], Value]
_WIDEST: dict[str, DType] = {"b": INDEX, "i": INDEX, "u": np.dtype(np.uint64)}


def reduced(x: Value, axis: Any, keepdims: bool, reduce: Reduction) -> Any:
    axes = tuple(sorted(axis_indices(unless_scalar(axis, len(x.shape)), len(x.shape))))
    result = reduce(x, axes)
    return as_result(st.reshape_to(result, st.kept(x.shape, axes)) if keepdims else result)


def count_of(x: Value, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _for_totals(x: Value, dtype: Any) -> Value:
    """NumPy adds and multiplies small integers in 64 bits."""
    if dtype is not None:
        if checked_dtype(dtype) == BOOL:
            raise unsupported_argument(np.sum, "dtype=bool; use np.any or np.all")
        return cast(x, checked_dtype(dtype))
    return cast(x, _WIDEST.get(x.dtype.kind, x.dtype))


def total(x: Value, axes: Axes) -> Value:
    return st.sum_(x, axes=axes) if axes else x


def pairwise_reduction(combine: BinaryOp, identity: Any) -> Reduction:
    """A tree reduction. A product's derivatives then need no division, so zeros do no harm."""

    def reduce(x: Value, axes: Axes) -> Value:
        if not count_of(x, axes):
            return st.broadcast_to(x.dtype.type(identity), st.without(x.shape, axes))
        for axis in reversed(axes):
            while (length := x.shape[axis]) > 1:
                half = length // 2
                first, second = range(half), range(half, 2 * half)
                pairs = combine(st.slice_axis(x, axis, first), st.slice_axis(x, axis, second))
                odd = st.slice_axis(x, axis, range(2 * half, length))
                x = st.concat(pairs, odd, axis=axis) if length % 2 else pairs
            x = st.slice_axis(x, axis, 0)
        return x

    return reduce


def prefix_scan(combine: BinaryOp, x: Value, axis: int) -> Value:
    """Every partial reduction along an axis, in linear work and logarithmic depth."""
    places = range(x.shape[axis])
    if len(places) < 2:
        return x

    def written(x: Value, part: Value, where: range) -> Value:
        key = tuple(where if i == axis else range(n) for i, n in enumerate(x.shape))
        return st.update(x, part, key=key)

    # The results at the odd places are those of the pairs. Each even place adds one element.
    odd, even = places[1::2], places[2::2]
    pairs = combine(st.slice_axis(x, axis, places[:-1:2]), st.slice_axis(x, axis, odd))
    partial = prefix_scan(combine, pairs, axis)
    result = written(x, partial, odd)
    if not even:
        return result
    before = st.slice_axis(partial, axis, range(len(even)))
    return written(result, combine(before, st.slice_axis(x, axis, even)), even)


def _extreme(primitive: reductions.Extreme) -> Reduction:
    return lambda x, axes: primitive(x, axes=axes) if axes else x


def _any(x: Value, axes: Axes) -> Value:
    if not count_of(x, axes):
        return st.broadcast_to(np.False_, st.without(x.shape, axes))
    return _extreme(reductions.max_)(x, axes)


def masked(x: Value, where: Any, fill: Any) -> Value:
    if where is True:
        return x
    return select(st.broadcast_to(mask_of(where), x.shape), x, as_dtype(operand(fill), x.dtype))


def with_initial(reduce: Reduction, combine: BinaryOp, initial: Any) -> Reduction:
    """A reduction that takes in one more element, ``initial``, unless that is None."""

    def reduce_from(x: Value, axes: Axes) -> Value:
        start = as_dtype(operand(initial), x.dtype)
        if not count_of(x, axes):
            return st.broadcast_to(start, st.without(x.shape, axes))
        return combine(reduce(x, axes), start)

    return reduce if initial is None else reduce_from


def _sum_or_product(reduce: Reduction, combine: BinaryOp, identity: int) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        x = _for_totals(masked(value_of(a), where, identity), dtype)
        return reduced(x, axis, keepdims, with_initial(reduce, combine, initial))

    return function


def _extremum(primitive: reductions.Extreme, combine: BinaryOp, worst: float) -> Callable[..., Any]:
    def function(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if where is not True and initial is None:
            raise ArgumentError(
                f"{primitive} has no value where its mask selects nothing",
                "give initial= together with where=",
            )
        x = value_of(a)
        # Copies of a float ``initial`` would tie with it, and each take a share of the slope.
        x = masked(x, where, worst if x.dtype.kind == "f" else initial)
        return reduced(x, axis, keepdims, with_initial(_extreme(primitive), combine, initial))

    return function


def _larger(a: Value, b: Value) -> Value:
    return (scalar.bitwise_or if a.dtype == BOOL else scalar.maximum)(a, b)


def _smaller(a: Value, b: Value) -> Value:
    return (scalar.bitwise_and if a.dtype == BOOL else scalar.minimum)(a, b)


sum_ = implements(np.sum)(_sum_or_product(total, add, 0))
_product = pairwise_reduction(scalar.multiply, 1)
prod = implements(np.prod)(_sum_or_product(_product, scalar.multiply, 1))
max_ = implements(np.max, np.amax)(_extremum(reductions.max_, _larger, -np.inf))
min_ = implements(np.min, np.amin)(_extremum(reductions.min_, _smaller, np.inf))


def minmax(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    options = {"keepdims": keepdims, "where": where}
    high, low = initial if isinstance(initial, tuple) else (initial, initial)
    return min_(a, axis, initial=high, **options), max_(a, axis, initial=low, **options)


if hasattr(np, "minmax"):  # since NumPy 2.6
    implements(np.minmax)(minmax)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    found = reduced(masked(truth(value_of(a)), where, False), axis, keepdims, _any)
    if found is np.False_:  # a branch on "all zeros" is an equality test, like `if x == 0`
        note_truth(sys._getframe(), a)
    return found


@implements(np.all)
def all_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return ~any_(handle(~truth(value_of(a))), axis, keepdims=keepdims, where=where)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(handle(truth(value_of(a))), axis, keepdims=keepdims)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


def _arg_extreme(primitive: reductions.ArgOp) -> Callable[..., Any]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        x, along = flat_or_axis(a, axis, scalars=True)
        result, shape = primitive(x, axis=along), value_of(a).shape
        note_choice(x, along)
        if keepdims and shape:
            result = st.reshape_to(result, st.kept(shape, axis_indices(axis, len(shape))))
        return as_result(result)

    return position


implements(np.argmax)(_arg_extreme(reductions.argmax))
implements(np.argmin)(_arg_extreme(reductions.argmin))


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x, along = flat_or_axis(a, axis, scalars=True)
    return as_result(st.cumsum(_for_totals(x, dtype), axis=along), fresh=True)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x, along = flat_or_axis(a, axis, scalars=True)
    return as_result(prefix_scan(scalar.multiply, _for_totals(x, dtype), along))


def _cumulative(accumulate: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def function(
        x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        array = at_least(x, 1)
        if axis is None and array.ndim > 1:
            raise ArgumentError(f"an array of shape {array.shape} needs an axis", "give axis=")
        along = axis_index(axis or 0, array.ndim)
        result = value_of(accumulate(array, along, dtype))
        if include_initial:
            start = st.broadcast_to(result.dtype.type(identity), st.kept(result.shape, [along]))
            result = st.concat(start, result, axis=along)
        return as_result(result, fresh=True)

    return function


implements(np.cumulative_sum)(_cumulative(cumsum, 0))
implements(np.cumulative_prod)(_cumulative(cumprod, 1))
