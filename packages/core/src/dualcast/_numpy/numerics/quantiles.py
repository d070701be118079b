"""Medians and quantiles, by each of NumPy's methods, with and without NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import here
from dualcast._base.errors import DTypeError, ShapeError
from dualcast._engine.boundary import as_result, is_weak
from dualcast._engine.handles import handle
from dualcast._engine.ops.structure import kept, without
from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import take_along_axis
from dualcast._numpy.arrays.sorting import argsort, sort
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.numerics.reductions import count_of
from dualcast._numpy.numerics.statistics import aligned_weights
from dualcast._numpy.promotion import inexact_handle, operand, refuse_where, value_of
from dualcast._numpy.views import as_handle, constant

#: The position, counted from 0, of the quantile ``q`` among ``n`` sorted elements.
Position = Callable[[Any, Any], Any]


def _plotting_position(alpha: float, beta: float) -> Position:
    """Hyndman and Fan's continuous family."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _averaged(n: Any, q: Any) -> Any:
    place = n * q - 1
    return np.floor(place) + np.where(place == np.floor(place), 0.5, 1.0)


_DISCRETE: dict[str, Position] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATING: dict[str, Position] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": _averaged,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _reduced_axes_first(a: Any, axis: Any, keepdims: bool) -> Any:
    """The elements to reduce over, along a new first axis."""
    x = value_of(a)
    axes = axis_indices(axis, len(x.shape))
    if not count_of(x, axes):
        raise ShapeError(
            f"an empty axis of shape {x.shape} has no quantiles", "test for the empty case first"
        )
    rest = kept(x.shape, axes) if keepdims else without(x.shape, axes)
    return views.moveaxis(handle(x), axes, range(len(axes))).reshape(count_of(x, axes), *rest)


def _count(ordered: Any, skip_nan: bool) -> Any:
    return np.sum(ordered == ordered, 0, keepdims=True) if skip_nan else len(ordered)


def _at(ordered: Any, places: Any, count: Any) -> Any:
    """The elements at whole positions, or at the nearer end where those lie outside."""
    return take_along_axis(ordered, np.maximum(np.minimum(places.astype(int), count - 1), 0), 0)


def _unless_nan(ordered: Any, result: Any) -> Any:
    return np.where(np.isnan(ordered[-1]), ordered[-1], result)[()]  # NaN sorts last


def _median(skip_nan: bool) -> Callable[..., Any]:
    # overwrite_input is only a permission, so it can be ignored.
    def median(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Any:
        ordered = as_handle(sort(_reduced_axes_first(inexact_handle(a), axis, keepdims), 0))
        n = _count(ordered, skip_nan)
        if not skip_nan:
            return _unless_nan(ordered, np.mean(ordered[(n - 1) // 2 : n // 2 + 1], 0))
        low, high = (_at(ordered, place // 2, n) for place in (n - 1, n))
        return np.where(n % 2 == 1, low, (low + high) / 2)[0]

    return median


def _interpolated(ordered: Any, places: Any, below: Any, count: Any, weak: bool) -> Any:
    low, high = _at(ordered, below, count), _at(ordered, below + 1, count)
    share = places - below
    if weak and ordered.dtype.kind == "f":
        share = share.astype(ordered.dtype)
    # From the nearer end, as NumPy does, so that each end is met exactly.
    span = high - low
    return np.where(share < 0.5, low + span * share, high - span * (1 - share))


def _weighted(column: Any, weights: Any, levels: Any, skip_nan: bool) -> Any:
    """The first element at which the weights add up to each level."""
    refuse_where(weights < 0, "a weight is negative", "use weights of 0 or more")
    order = argsort(column, 0)
    ordered, weights = (as_handle(take_along_axis(x, order, 0)) for x in (column, weights))
    weights = np.where(ordered == ordered, weights, 0) if skip_nan else weights
    sums = np.cumsum(weights, 0, np.float64)
    shares = (sums / sums[-1]).astype(levels.dtype if levels.dtype.kind == "f" else float)
    places = np.sum((shares[None] < levels[:, None]) | (shares[None] == 0), 1)
    result = _at(ordered, places, _count(ordered, skip_nan))
    return result if skip_nan else _unless_nan(ordered, result)


def _quantile(skip_nan: bool, whole: int) -> Callable[..., Any]:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        weights: Any = None,
    ) -> Any:
        require_choice("method", method, ["inverted_cdf"] if weights is not None else _METHODS)
        column, given = _reduced_axes_first(a, axis, keepdims), operand(q)
        if column.dtype.kind == "c":
            raise DTypeError("complex numbers have no quantiles", "pass x.real or abs(x)")
        shares = given if whole == 1 else given / whole
        if type(shares) is float and method == "linear" and _device_lacks_float64():
            shares = np.float32(shares)  # other methods could then pick another element
        levels = _levels(shares, column.ndim)
        if weights is None:
            result = _unweighted(column, levels, method, skip_nan, is_weak(given))
        else:
            spread = views.broadcast_to(aligned_weights(weights, as_handle(a), axis), np.shape(a))
            result = _weighted(
                column, _reduced_axes_first(spread, axis, keepdims), levels, skip_nan
            )
        return as_result(value_of(result.reshape(np.shape(given) + column.shape[1:])))

    return quantile


def _device_lacks_float64() -> bool:
    place = here.get()
    return place is not None and np.dtype(float) not in place.dtypes(None)


def _levels(q: Any, rank: int) -> Any:
    levels = constant(value_of(q)).reshape(-1, *[1] * (rank - 1))
    fix = "give quantiles in [0, 1], or percentiles in [0, 100]"
    refuse_where(~((levels >= 0) & (levels <= 1)), "there is no quantile {}", fix, levels._now)
    return levels


def _unweighted(column: Any, levels: Any, method: str, skip_nan: bool, weak: bool) -> Any:
    ordered = as_handle(sort(column, 0))
    count = _count(ordered, skip_nan)
    places = _METHODS[method](count.astype(levels.dtype) if skip_nan else count, levels)
    if method in _DISCRETE or places.dtype.kind != "f":
        result = _at(ordered, places, count)
    else:
        # At a whole position it matters which neighbour is used, if that one is infinite.
        below = np.ceil(places) - 1 if method == "averaged_inverted_cdf" else np.floor(places)
        result = _interpolated(ordered, places, below, count, weak)
    return result if skip_nan else _unless_nan(ordered, result)


_METHODS = _INTERPOLATING | _DISCRETE

implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))
implements(np.quantile)(_quantile(skip_nan=False, whole=1))
implements(np.nanquantile)(_quantile(skip_nan=True, whole=1))
implements(np.percentile)(_quantile(skip_nan=False, whole=100))
implements(np.nanpercentile)(_quantile(skip_nan=True, whole=100))
