"""NumPy's functions of sampled curves: differences, integrals and look-ups."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._base.types import BOOL
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import replaced
from dualcast._numpy import views
from dualcast._numpy.arrays import manipulation
from dualcast._numpy.arrays.padding import pad
from dualcast._numpy.arrays.sorting import argsort, searchsorted
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.indexing import axis_index, axis_indices
from dualcast._numpy.promotion import inexact_handle, operand, refuse_where, value_of
from dualcast._numpy.views import along, as_handle, require_vectors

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
        x = as_handle(manipulation.concatenate(parts, axis))
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = as_handle(later != earlier if x.dtype == BOOL else later - earlier)
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    earlier, later = _neighbours(views.reshape(ary, -1), 0)
    parts = [views.reshape(x, -1) for x in (to_begin, later - earlier, to_end) if x is not None]
    return manipulation.concatenate(parts, dtype=later.dtype)


@functools.cache
def _unwrap_promotes_first() -> bool:
    """A newer NumPy does. An older one subtracts in the argument's dtype, which may wrap around."""
    return bool(np.unwrap(np.array([1, 0], np.uint8))[1] == 0)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    x = as_handle(p)
    if _unwrap_promotes_first():
        x = x.astype(np.result_type(x, operand(period)))
    steps = diff(x, axis=axis)
    whole = np.result_type(steps, operand(period)).kind in "iu"
    half = period // 2 if whole else period / 2
    wrapped = (steps + half) % period - half
    tied = (wrapped == -half) & (steps > 0) & (not whole or period % 2 == 0)
    jumps = abs(steps) >= (period / 2 if discont is None else discont)
    turns = np.where(jumps, np.where(tied, half, wrapped) - steps, 0)
    rest = along(x, axis, slice(1, None)) + np.cumsum(turns, axis).astype(turns.dtype)
    return manipulation.concatenate([along(x, axis, slice(1)), rest], axis)


@implements(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = inexact_handle(f)
    axes = axis_indices(axis, x.ndim)
    require_choice("edge_order", edge_order, (1, 2))
    steps = [operand(step) for step in spacings or (1.0,)]
    steps = steps * len(axes) if len(steps) == 1 and not np.ndim(steps[0]) else steps
    if len(steps) != len(axes):
        raise ArgumentError(
            f"gradient got {len(steps)} spacings for {len(axes)} axes",
            "give one number for all, or a number or the coordinates for each",
        )
    return views.one_or_tuple([_slopes(x, a, step, edge_order) for a, step in zip(axes, steps)])


def _slopes(x: Traced, axis: int, step: Any, edge_order: int) -> Any:
    """The slope of the parabola through each sample and its neighbours."""
    y, count = views.moveaxis(x, axis, 0), x.shape[axis]
    if count <= edge_order or np.shape(step) not in ((), (count,)):
        raise ShapeError(
            f"axis {axis} of shape {x.shape} has no slope with spacing of shape {np.shape(step)}",
            f"give {edge_order + 1} samples or more, and one spacing or a coordinate for each",
        )
    if np.ndim(step):
        gaps = diff(inexact_handle(step)).reshape(count - 1, *[1] * (x.ndim - 1))
        middle = _between_uneven(y, gaps)
        ends = (gaps[:1], gaps[1:2] / gaps[:1]), (gaps[-1:], gaps[-2:-1] / gaps[-1:])
    else:
        middle = (y[2:] - y[:-2]) / (2.0 * step)
        ends = (step, 1.0), (step, 1.0)
    first, last = _at_end(y, *ends[0], edge_order), -_at_end(y[::-1], *ends[1], edge_order)
    slopes = manipulation.concatenate([first, middle, last], dtype=x.dtype)
    return as_result(value_of(views.moveaxis(slopes, 0, axis)))


def _between_uneven(y: Any, gaps: Any) -> Any:
    """A weighted sum of three samples, as NumPy has it, so that an infinite one acts the same."""
    before, after = gaps[:-1], gaps[1:]
    # NumPy takes equal gaps for one spacing, and then never looks at the middle sample.
    own = np.where(np.all(gaps == gaps[0]) & ~np.isfinite(y[1:-1]), 0, y[1:-1])
    return (
        -after / (before * (before + after)) * y[:-2]
        + (after - before) / (before * after) * own
        + before / (after * (before + after)) * y[2:]
    )


def _at_end(y: Any, gap: Any, ratio: Any, edge_order: int) -> Any:
    """The slope at the first sample. The second gap is ``ratio`` times the first."""
    if edge_order == 1:
        return (y[1:2] - y[:1]) / gap
    return (
        -(2 + ratio) / (1 + ratio) / gap * y[:1]
        + (1 + ratio) / ratio / gap * y[1:2]
        - 1 / (ratio * (1 + ratio)) / gap * y[2:3]
    )


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = as_handle(y)
    if x is not None and np.ndim(x := as_handle(x)) == 1:
        dx = diff(x).reshape(replaced((1,) * heights.ndim, axis_index(axis, heights.ndim), -1))
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = _neighbours(heights, axis)
    return np.sum(dx * (later + earlier) / 2.0, axis)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp = (handle(views.cast_as(array, _FLOAT64, "same_kind")) for array in (x, xp))
    fp = handle(cast(value_of(fp), np.promote_types(value_of(fp).dtype, _FLOAT64)))
    require_vectors("interp", xp, fp)
    if xp.shape != fp.shape:
        raise ShapeError(
            f"interp got {len(xp)} positions and {len(fp)} values", "give as many of each"
        )
    if period is not None:
        x, xp, fp = _periodic(x, xp, fp, abs(operand(period)))
    after = np.minimum(np.maximum(searchsorted(xp, x, "right"), 1), len(xp) - 1)
    before = np.maximum(after - 1, 0)
    x0, x1, f0, f1 = xp[before], xp[after], fp[before], fp[after]
    with np.errstate(all="ignore"):
        slope = (f1 - f0) / (x1 - x0)
        y = f0 + slope * (x - x0)
        # Beside a jump or a value that is not finite, the line says nothing about its own ends.
        broken = ~np.isfinite(slope)
        stays = (np.isfinite(f1) & np.isfinite(x1 - x0)) | (f0 == f1)
        y = np.where(broken & np.isinf(f0) & stays & (x == x), f0, y)
        y = np.where(broken & (x == x1), f1, np.where(broken & (x == x0), f0, y))
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)[()]


def _periodic(x: Any, xp: Any, fp: Any, period: Any) -> tuple[Traced, Traced, Traced]:
    """The same look-up within one period, with one more node at either end."""
    refuse_where(period == 0, "interp got a period of 0", "use None for no period")
    order = argsort(xp % period)
    xp, fp = manipulation.take(xp % period, order), manipulation.take(fp, order)
    nodes = manipulation.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return as_handle(x % period), as_handle(nodes), as_handle(pad(fp, 1, "wrap"))
