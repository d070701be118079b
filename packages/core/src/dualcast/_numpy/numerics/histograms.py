"""Counting into bins. Weights and edges have derivatives; the choice of a bin has none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._base.types import INDEX, Value
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.levels import known
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import add, cast
from dualcast._engine.ops.structure import broadcast_to, scatter
from dualcast._numpy import views
from dualcast._numpy.arrays.ranges import linspace
from dualcast._numpy.arrays.sets import host_values
from dualcast._numpy.arrays.sorting import searchsorted
from dualcast._numpy.dispatch import implements
from dualcast._numpy.promotion import inexact, operand, refuse_where, value_of
from dualcast._numpy.views import as_handle, as_lengths, constant


def _totals(places: Value, weights: Value | None, size: int) -> Any:
    """The sum of the weights, or the count, at each of ``size`` places."""
    weights = broadcast_to(np.int64(1), places.shape) if weights is None else weights
    if weights.shape != places.shape:
        raise ShapeError(
            f"weights of shape {weights.shape} do not match samples of shape {places.shape}",
            "give one weight for each sample",
        )
    if not size:
        return as_result(broadcast_to(weights.dtype.type(0), (0,)))
    # Adding 0 turns an empty bin's -0.0 into 0.0.
    return as_result(add(scatter(weights, places, shape=(size,), combine="add"), 0), fresh=True)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    places, (size,) = value_of(x), as_lengths(minlength)
    views.require_vectors("bincount", places, empty=True)
    if places.dtype.kind not in "biu" and places.shape[0]:
        raise DTypeError(f"bincount cannot count {places.dtype} values", "pass integers")
    places = cast(places, INDEX)
    if known(places) is not None or not size:
        size = max(size, int(host_values(handle(places), "bincount").max(initial=-1)) + 1)
    refuse_where(
        handle(scalar.less(places, 0) | scalar.less_equal(size, places)),
        f"bincount got {{}}, which is not in one of its {size} bins",
        "pass no negative numbers; under jit and vmap, give minlength= the number of bins",
        places,
    )
    amounts = None if weights is None else views.cast_as(weights, np.float64, "safe")
    totals = _totals(constant(places)._now, amounts, size)
    return totals if places.shape[0] else totals.astype(INDEX)  # as NumPy, even with weights


def _edges(x: Any, bins: Any, limits: Any, *dtypes: Any) -> Any:
    """The edges for one coordinate. Evenly spaced ones promote their limits with ``dtypes``."""
    if isinstance(bins, str):
        seen = None if limits is None else tuple(host_values(end, "histogram") for end in limits)
        bins = len(np.histogram_bin_edges(host_values(x, "histogram"), bins, seen)) - 1
    if np.ndim(operand(bins)):
        edges = constant(value_of(bins))
        views.require_vectors("histogram", edges)
        refuse_where(edges[:-1] > edges[1:], "histogram got edges that fall", "sort them")
        return edges.copy()
    if as_lengths(bins) == (0,):
        raise ArgumentError("histogram got no bins", "use 1 or more")
    if limits is None:
        limits = (np.min(x), np.max(x)) if x.size else (0, 1)
    low, high = map(operand, limits)
    ordered = np.isfinite(low) & np.isfinite(high) & (low <= high)
    fix = "give range=(low, high), or leave out NaN"
    refuse_where(~ordered, "histogram has no finite range", fix)
    dtype = inexact(np.result_type(low, high, *dtypes).type(0)).dtype
    margin = np.where(low == high, dtype.type(0.5), 0)
    return linspace(low - margin, high + margin, bins + 1, dtype=dtype)


def _binned(columns: Sequence[Any], edges: Sequence[Any], weights: Any, density: Any) -> Any:
    """Each axis gets one more bin at either end, for what falls outside, which is then dropped."""
    shape = tuple(len(each) + 1 for each in edges)
    places: Any = 0
    for x, each, length in zip(columns, edges, shape):
        places = places * length + searchsorted(each, x, "right") - (x == each[-1])
    amounts = None if weights is None else value_of(weights)
    totals = _totals(value_of(places), amounts, math.prod(shape))
    totals = totals.reshape(shape)[(slice(1, -1),) * len(shape)].copy()
    if not density:
        return totals
    result = totals
    for axis, each in enumerate(edges):
        result = result / np.diff(each).astype(float).reshape(-1, *[1] * (len(shape) - axis - 1))
    return result / np.sum(totals)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if weights is not None and isinstance(bins, str):
        raise DTypeError(f"bins={bins!r} cannot take weights into account", "give the edges")
    x = as_handle(a)
    return _edges(x, bins, range, x.dtype)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    edges = histogram_bin_edges(a, bins, range, weights)
    return _binned([as_handle(a)], [as_handle(edges)], weights, density), edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, list[Any]]:
    points = as_handle(sample)
    columns = list(points.T if hasattr(sample, "ndim") else points) if points.ndim > 1 else [points]
    each = list(bins) if np.iterable(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if not len(each) == len(limits) == len(columns):
        raise ShapeError(
            f"bins= and range= do not match samples with {len(columns)} coordinates",
            "give one entry for each coordinate",
        )
    edges = list(map(_edges, columns, each, limits))
    amounts = None if weights is None else handle(views.cast_as(weights, np.float64, "safe"))
    return _binned(columns, [*map(as_handle, edges)], amounts, density).astype(float), edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, ...]:
    each = [bins, bins] if np.iterable(bins) and len(list(bins)) != 2 else bins
    totals, edges = histogramdd([x, y], each, range, density, weights)
    return totals, *edges
