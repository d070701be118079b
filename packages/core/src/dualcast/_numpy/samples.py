"""NumPy's functions of sampled curves: differences, integrals, look-ups and filters."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._backend.places import place_of, placed
from dualcast._base.errors import ShapeError
from dualcast._base.types import BOOL, Value
from dualcast._numpy import building, products, views
from dualcast._numpy.dispatch import implements, require_choice, unsupported_argument
from dualcast._numpy.indexing import axis_index, axis_indices
from dualcast._numpy.promotion import inexact, promoted, value_of
from dualcast._numpy.views import along, as_handle
from dualcast._ops import scalar
from dualcast._ops.chain import cast, select
from dualcast._ops.structure import broadcast_to, gather, replaced
from dualcast._trace.boundary import as_result
from dualcast._trace.handles import Traced, handle
from dualcast._trace.levels import known

_FLOAT64 = np.dtype(np.float64)


def _neighbours(x: Traced, axis: int) -> tuple[Any, Any]:
    return along(x, axis, slice(-1)), along(x, axis, slice(1, None))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ShapeError(f"diff cannot have the order {n}", "use an order of 0 or more")
    x = as_handle(a)
    if n and (prepend is not None or append is not None):
        edge = replaced(x.shape, axis_index(axis, x.ndim), 1)
        parts = [as_handle(part) for part in (prepend, x, append) if part is not None]
        parts = [part if part.shape else views.broadcast_to(part, edge) for part in parts]
        x = as_handle(building.concatenate(parts, axis))
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = as_handle(later != earlier if x.dtype == BOOL else later - earlier)
    return x


@implements(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    x = handle(inexact(value_of(f)))
    axes = axis_indices(axis, x.ndim)
    steps = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    if len(steps) != len(axes) or any(value_of(step).shape for step in steps):
        raise unsupported_argument(np.gradient, "anything but one even spacing for each axis")
    results = tuple(map(_slopes, [x] * len(axes), axes, steps))
    return results[0] if len(results) == 1 else results


def _slopes(x: Traced, axis: int, step: Any) -> Any:
    if x.shape[axis] < 2:
        raise ShapeError(f"axis {axis} of shape {x.shape} has no slope", "give two samples or more")
    first, last = (diff(along(x, axis, end), axis=axis) for end in (slice(2), slice(-2, None)))
    middle = (along(x, axis, slice(2, None)) - along(x, axis, slice(-2))) / 2
    return (building.concatenate([first, middle, last], axis) / step).astype(x.dtype, copy=False)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = as_handle(y)
    if x is not None and np.ndim(x := as_handle(x)) == 1:
        dx = diff(x).reshape(replaced((1,) * heights.ndim, axis_index(axis, heights.ndim), -1))
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = _neighbours(heights, axis)
    return np.sum(dx * (later + earlier) / 2.0, axis)


def _require_vectors(name: str, *values: Value) -> None:
    if any(len(value.shape) != 1 or not value.shape[0] for value in values):
        raise ShapeError(
            f"{name} got arrays of shapes {' and '.join(str(value.shape) for value in values)}",
            "pass vectors with one element or more; dc.vmap applies it to each row",
        )


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    grid, x = promoted([a, v])
    require_choice("side", side, ("left", "right"))
    points, values = known(grid), known(x)
    if points is not None and values is not None and not place_of([points, values]):
        return as_result(np.searchsorted(points, values, side), fresh=True)
    if grid.shape != (0,):
        _require_vectors("searchsorted", grid)
    # A binary search that takes the same steps for every value. NaN sorts last.
    count, length = broadcast_to(np.int64(0), x.shape), grid.shape[0]
    for bit in reversed(range(length.bit_length())):
        probe = count + (1 << bit)
        point = gather(grid, probe - 1)
        if side == "left":
            passed = scalar.equal(point, point) & ~scalar.less_equal(x, point)
        else:
            passed = scalar.less_equal(point, x) | scalar.not_equal(x, x)
        count = select(passed & scalar.less_equal(probe, length), probe, count)
    return as_result(count)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (handle(cast(value_of(array), _FLOAT64)) for array in (x, xp, fp))
    _require_vectors("interp", xp, fp)
    if xp.shape != fp.shape:
        raise ShapeError(
            f"interp got {len(xp)} positions and {len(fp)} values", "give as many of each"
        )
    after = np.minimum(np.maximum(searchsorted(xp, x, "right"), 1), len(xp) - 1)
    before = np.maximum(after - 1, 0)
    x0, x1, f0, f1 = xp[before], xp[after], fp[before], fp[after]
    with np.errstate(all="ignore"):
        slope = (f1 - f0) / (x1 - x0)
        y = f0 + slope * (x - x0)
        # Beside a jump or a value that is not finite, the line says nothing about its own ends.
        broken = ~np.isfinite(slope)
        y = np.where(broken & np.isinf(f0) & (np.isfinite(f1) | (f0 == f1)) & (x == x), f0, y)
        y = np.where(broken & (x == x1), f1, np.where(broken & (x == x0), f0, y))
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)[()]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = handle(value_of(x))
    y = np.zeros_like(x)
    for coefficient in as_handle(p):
        y = y * x + coefficient
    return y


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, taps = promoted([views.at_least(x, 1) for x in (a, v)])
    _require_vectors("convolve", signal, taps)
    if taps.shape > signal.shape:
        signal, taps = taps, signal
    size = taps.shape[0]
    margins = {"full": (size - 1,) * 2, "same": (size // 2, (size - 1) // 2), "valid": (0, 0)}
    require_choice("mode", mode, margins)
    before, after = margins[mode]
    windows = views.sliding_window_view(building.pad(handle(signal), (before, after)), size)
    weights = handle(taps)[::-1]
    if mode == "valid" or taps.dtype.kind != "f":
        return products.matmul(windows, weights)
    # Taps that hang over an end are left out, since an infinite one times the padding is NaN.
    inside = np.pad(np.ones(signal.shape, bool), (before, after))
    inside = np.lib.stride_tricks.sliding_window_view(inside, size)
    stop = len(windows) - after
    head, tail = (
        np.sum(windows[rows] * np.where(placed(inside[rows]), weights, 0), 1)
        for rows in (slice(before), slice(stop, None))
    )
    return building.concatenate([head, products.matmul(windows[before:stop], weights), tail])


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_handle(a), as_handle(v)
    _require_vectors("correlate", a, v)
    if len(v) > len(a):
        return convolve(v, a[::-1], mode)[::-1]
    return convolve(a, v[::-1], mode)
