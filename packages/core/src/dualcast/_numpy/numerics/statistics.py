"""NumPy's averages, spreads and covariances."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._base.types import Value
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.structure import broadcast_to
from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import concatenate
from dualcast._numpy.dispatch import implements, unsupported_argument
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.numerics.reductions import Axes, count_of, reduced, sum_, total
from dualcast._numpy.promotion import (
    checked_dtype,
    inexact,
    inexact_handle,
    mask_of,
    operand,
    refuse_where,
    value_of,
)
from dualcast._numpy.views import as_handle, as_shape

_FLOAT32 = np.dtype(np.float32)


def _as_floats(function: Any, a: Any, dtype: Any) -> Value:
    if dtype is not None and checked_dtype(dtype).kind not in "fc":
        raise unsupported_argument(function, f"dtype={np.dtype(dtype)}")
    return inexact(value_of(a)) if dtype is None else cast(value_of(a), checked_dtype(dtype))


def _mean(x: Value, axes: Axes, where: Any, ddof: float = 0) -> Value:
    wide = cast(x, np.promote_types(x.dtype, _FLOAT32))
    if where is True:
        count: Value = max(count_of(x, axes) - float(ddof), 0.0)
    else:
        mask = broadcast_to(mask_of(where), x.shape)
        wide = select(mask, wide, 0)
        count = total(cast(mask, np.finfo(wide.dtype).dtype), axes) - float(ddof)
        count = cast(select(scalar.less(count, 0), 0, count), wide.dtype)
    return cast(scalar.divide(total(wide, axes), count), x.dtype)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    x = _as_floats(np.mean, a, dtype)
    axis = axis_indices(axis, len(x.shape))  # unlike a sum, a scalar's mean takes no axis
    return reduced(x, axis, keepdims, lambda x, axes: _mean(x, axes, where))


_mean_of = mean  # ``var`` has a parameter of that name


def squared_size(x: Any) -> Any:
    return np.real(x * np.conjugate(x)) if x.dtype.kind == "c" else np.square(x)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Any:
    x, lost = handle(_as_floats(np.var, a, dtype)), freedom_lost(ddof, correction)
    # Two passes: the mean of squares less the squared mean would cancel.
    centre = _mean_of(x, axis, keepdims=True, where=where) if mean is None else operand(mean)
    squares = value_of(squared_size(x - centre))
    if where is not True and mean is None:
        # The variance of a single element is constant. Saying so keeps NaN out of std's gradient.
        alone = sum_(handle(broadcast_to(mask_of(where), x.shape)), axis, keepdims=True) == 1
        squares = select(value_of(alone), scalar.stop_gradient(squares), squares)
    squares = squares if dtype is None else cast(squares, np.finfo(x.dtype).dtype)
    return reduced(squares, axis, keepdims, lambda x, axes: _mean(x, axes, where, lost))


def freedom_lost(ddof: float, correction: float | None) -> float:
    if ddof and correction is not None:
        raise ArgumentError("ddof and correction mean the same", "give only one of them")
    return ddof if correction is None else correction


def root_of(variance: Callable[..., Any]) -> Callable[..., Any]:
    """The standard deviation that goes with a variance, and takes the same arguments."""
    return functools.wraps(variance)(lambda *args, **kwargs: np.sqrt(variance(*args, **kwargs)))


implements(np.std)(root_of(var))


def aligned_weights(weights: Any, x: Traced, axis: Any) -> Traced:
    """Weights for all of ``x``, or for the axes that are reduced, so that they broadcast."""
    w = handle(value_of(weights))
    if w.shape == x.shape:
        return w
    axes = () if axis is None else axis_indices(axis, x.ndim)
    if axis is None or w.shape != tuple(x.shape[i] for i in axes):
        raise ShapeError(
            f"weights of shape {w.shape} do not match axis {axis} of shape {x.shape}",
            "give them the array's shape, or the lengths of the axes to average over",
        )
    return views.moveaxis(views.at_least(w, x.ndim), range(-len(axes), 0), axes)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = inexact_handle(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        scale = result.dtype.type(count_of(x._now, axis_indices(axis, x.ndim)))
    else:
        w = aligned_weights(weights, x, axis)
        weighted = x * w
        scale = sum_(w, axis, weighted.dtype, keepdims=keepdims)
        refuse_where(scale == 0, "the weights add up to 0", "leave out such a slice")
        result = sum_(weighted, axis, keepdims=keepdims) / scale
    return (result, np.full_like(as_handle(result), scale)[()]) if returned else result


def _variables(m: Any, rowvar: bool, *, transposes_row: bool) -> Any:
    """One row for each variable."""
    x = views.at_least(m, 2)
    if x.ndim > 2:
        raise ShapeError(f"an array of shape {x.shape} has no covariance", "pass a matrix")
    return x if rowvar or (len(x) == 1 and not transposes_row) else x.T


def _sample_weights(weights: Any, count: int, *, whole: bool) -> Any:
    w = handle(views.cast_as(weights, np.float64, "safe"))
    if w.shape != (count,):
        raise ShapeError(
            f"weights of shape {w.shape} do not match {count} observations", "give one for each"
        )
    invalid = (w < 0) | (w != np.rint(w)) if whole else w < 0
    fix = "use none below 0, and whole numbers for fweights"
    refuse_where(invalid, "cov got the weight {}", fix, w._now)
    return w


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = [_variables(m, rowvar, transposes_row=as_handle(m).ndim == 2)]
    rows += [] if y is None else [_variables(y, rowvar, transposes_row=False)]
    x = as_handle(concatenate(rows))
    x = x.astype(np.result_type(x.dtype, np.float64) if dtype is None else dtype)
    lost, count = as_shape(int(not bias) if ddof is None else ddof)[0], x.shape[1]
    often = 1 if fweights is None else _sample_weights(fweights, count, whole=True)
    trust = 1 if aweights is None else _sample_weights(aweights, count, whole=False)
    if fweights is None and aweights is None:
        weighted = centred = x - mean(x, 1, keepdims=True)
        freedom: Any = max(count - lost, 0)
    else:
        w: Any = often * trust
        centred = (x - average(x, 1, w, keepdims=True)).astype(x.dtype)
        weighted, freedom = centred * w, np.sum(w) - lost * np.sum(w * trust) / np.sum(w)
        freedom = np.where(freedom > 0, freedom, 0)
    return np.squeeze(centred @ np.conjugate(weighted).T / freedom).copy()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.real(np.diagonal(c)))
    result = c / spread[:, None] / spread
    if result.dtype.kind == "c":
        return result
    # Rounding may carry a value past 1. Taking that back must leave its derivatives alone.
    frozen = handle(scalar.stop_gradient(value_of(result)))
    return result + (np.clip(frozen, -1, 1) - frozen)
