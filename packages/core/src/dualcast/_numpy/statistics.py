"""NumPy's averages, spreads, order statistics and norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import placed
from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._base.types import Value
from dualcast._numpy import views
from dualcast._numpy.dispatch import implements, known_argument, unsupported_argument
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.promotion import checked_dtype, inexact, mask_of, operand, value_of
from dualcast._numpy.reductions import Axes, count_of, max_, min_, reduced, sort, sum_, total
from dualcast._numpy.views import as_handle
from dualcast._ops import scalar
from dualcast._ops.chain import cast, select
from dualcast._ops.structure import broadcast_to, kept, reshape_to, without
from dualcast._trace.boundary import as_result
from dualcast._trace.handles import handle

_FLOAT32 = np.dtype(np.float32)


def _as_floats(function: Any, a: Any, dtype: Any) -> Value:
    if dtype is not None and checked_dtype(dtype).kind != "f":
        raise unsupported_argument(function, f"dtype={np.dtype(dtype)}")
    return inexact(value_of(a)) if dtype is None else cast(value_of(a), checked_dtype(dtype))


def _mean(x: Value, axes: Axes, where: Any, ddof: float = 0) -> Value:
    wide = cast(x, np.promote_types(x.dtype, _FLOAT32))
    if where is True:
        count: Value = max(count_of(x, axes) - float(ddof), 0.0)
    else:
        mask = broadcast_to(mask_of(where), x.shape)
        wide = select(mask, wide, 0)
        count = scalar.maximum(total(cast(mask, wide.dtype), axes) - float(ddof), 0.0)
    return cast(scalar.divide(total(wide, axes), count), x.dtype)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    x = _as_floats(np.mean, a, dtype)
    return reduced(x, axis, keepdims, lambda x, axes: _mean(x, axes, where))


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    def variance(x: Value, axes: Axes) -> Value:
        # Two passes: the mean of squares less the squared mean would cancel.
        centre = reshape_to(_mean(x, axes, where), kept(x.shape, axes))
        return _mean(scalar.square(x - centre), axes, where, ddof)

    return reduced(_as_floats(np.var, a, dtype), axis, keepdims, variance)


@implements(np.std)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where))


def _present(a: Any) -> Any:
    x = value_of(a)
    return handle(scalar.equal(x, x))


@implements(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(a, axis, dtype, keepdims=keepdims, where=_present(a))


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return mean(a, axis, dtype, keepdims=keepdims, where=_present(a))


@implements(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    present = _present(a)
    result = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
    return np.where(sum_(present, axis, keepdims=keepdims) > ddof, result, np.nan)[()]


@implements(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    return np.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _skipping_nan(extreme: Callable[..., Any], loser: float) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        x = as_handle(a)
        if x.dtype.kind != "f":
            return extreme(x, axis, keepdims=keepdims)
        present = _present(x)
        result = extreme(np.where(present, x, loser), axis, keepdims=keepdims)
        return np.where(np.any(present, axis, keepdims=keepdims), result, np.nan)[()]

    return function


implements(np.nanmax)(_skipping_nan(max_, -np.inf))
implements(np.nanmin)(_skipping_nan(min_, np.inf))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = handle(inexact(value_of(a))), handle(value_of(weights))
    if w.shape != x.shape:
        axes = () if axis is None else axis_indices(axis, x.ndim)
        if axis is None or w.shape != tuple(x.shape[i] for i in axes):
            raise ShapeError(
                f"weights of shape {w.shape} do not match axis {axis} of shape {x.shape}",
                "give them the array's shape, or the lengths of the axes to average over",
            )
        w = views.moveaxis(views.at_least(w, x.ndim), range(-len(axes), 0), axes)
    weighted = x * w
    scale = sum_(w, axis, weighted.dtype, keepdims=keepdims)
    return sum_(weighted, axis, keepdims=keepdims) / scale


def _in_order(a: Any, axis: Any, keepdims: bool) -> Any:
    """The elements to reduce over, sorted along a new first axis."""
    x = inexact(value_of(a))
    axes = axis_indices(axis, len(x.shape))
    if not count_of(x, axes):
        raise ShapeError(
            f"an empty axis of shape {x.shape} has no quantiles", "test for the empty case first"
        )
    rest = kept(x.shape, axes) if keepdims else without(x.shape, axes)
    moved = views.moveaxis(handle(x), axes, range(len(axes)))
    return as_handle(sort(moved.reshape(count_of(x, axes), *rest), 0))


def _unless_nan(ordered: Any, result: Any) -> Any:
    return np.where(np.isnan(ordered[-1]), ordered[-1], result)[()]  # NaN sorts last


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    ordered = _in_order(a, axis, keepdims)
    count = len(ordered)
    return _unless_nan(ordered, mean(ordered[(count - 1) // 2 : count // 2 + 1], 0))


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    ordered, levels = _in_order(a, axis, keepdims), np.asarray(known_argument(q))
    if not np.all((levels >= 0) & (levels <= 1)):
        raise ArgumentError(
            f"there is no quantile {levels}", "give quantiles in [0, 1], or percentiles in [0, 100]"
        )
    places = levels * (len(ordered) - 1)
    below = np.floor(places).astype(int)
    low, high = ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)]
    share = np.reshape(places - below, levels.shape + (1,) * (ordered.ndim - 1))
    weight = share.item() if type(q) in (int, float) else as_result(placed(share))
    # From the nearer end, as NumPy does, so that each end is met exactly.
    span = high - low
    between = np.where(placed(share < 0.5), low + span * weight, high - span * (1 - weight))
    return _unless_nan(ordered, between)


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return quantile(a, operand(q) / 100, axis, keepdims=keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    value = handle(inexact(value_of(x)))
    axes = axis_indices(axis, value.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return _root(sum_(value * value, axis, keepdims=keepdims), np.sqrt)
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = sum_(abs(value), axes[0 if abs(ord) == 1 else 1], keepdims=True)
        return (max_ if ord > 0 else min_)(sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise unsupported_argument(np.linalg.norm, f"ord={ord!r} over {len(axes)} axes")
    if ord in (np.inf, -np.inf, 1):
        reduce: Any = sum_ if ord == 1 else max_ if ord > 0 else min_
        return reduce(abs(value), axis, keepdims=keepdims)
    if ord == 0:
        return sum_(value != 0, axis, value.dtype, keepdims=keepdims)
    powers = sum_(abs(value) ** float(ord), axis, keepdims=keepdims)
    return _root(powers, lambda t: t ** (1 / float(ord)))


def _root(powers: Any, root: Callable[[Any], Any]) -> Any:
    """The root of a sum of powers, with slope 0 at the origin."""
    return np.where(powers == 0, 0, root(powers))[()]
