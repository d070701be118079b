"""``pad``, in all of its modes. Like NumPy, it pads one axis after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError, ShapeError
from dualcast._base.types import Value
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops import structure
from dualcast._engine.ops.structure import broadcast_to, move_axis, replaced
from dualcast._numpy import views
from dualcast._numpy.arrays.creation import new_array
from dualcast._numpy.dispatch import (
    implements,
    known_argument,
    require_choice,
    unsupported_argument,
)
from dualcast._numpy.indexing import axis_index
from dualcast._numpy.promotion import as_dtype, operand, value_of
from dualcast._numpy.views import as_handle

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
#: The keyword that each mode takes.
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("edge", "wrap", "empty")),
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    x = value_of(array)
    widths = _widths(known_argument(pad_width), len(x.shape))
    if callable(mode):
        return _by_function(x, widths, mode, kwargs)
    require_choice("mode", mode, _OPTIONS)
    for name in kwargs.keys() - {_OPTIONS[mode]}:
        raise unsupported_argument(np.pad, f"{name} with mode={mode!r}")
    option = next(iter(kwargs.values()), None)
    if mode in ("constant", "empty"):
        fill = as_dtype(operand(0 if option is None else option), x.dtype)
        if not fill.shape:
            return as_result(_surrounded(x, widths, fill))
    for axis, (before, after) in enumerate(widths):
        if before or after:
            rows = handle(move_axis(x, axis, 0))
            margins = _margins(rows, (before, after), mode, option, axis)
            first, last = (
                broadcast_to(as_dtype(operand(margin), x.dtype), replaced(rows.shape, 0, width))
                for margin, width in zip(margins, (before, after))
            )
            x = structure.concat(move_axis(first, 0, axis), x, move_axis(last, 0, axis), axis=axis)
    return as_result(x)


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = {axis_index(axis, rank): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(rank)]
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise DTypeError(f"cannot pad by {widths.dtype} widths", "use integers")
    if (widths < 0).any():
        raise ShapeError(f"cannot pad by {pad_width}", "use widths of 0 or more; slice to trim")
    return np.broadcast_to(widths, (rank, 2)).tolist()


def _surrounded(x: Value, widths: list[list[int]], fill: Value) -> Value:
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths))
    key = tuple(range(before, before + n) for n, (before, _) in zip(x.shape, widths))
    return structure.update(broadcast_to(fill, shape), x, key=key)


def _margins(rows: Any, widths: tuple[int, int], mode: str, option: Any, axis: int) -> Any:
    """What goes before and after ``rows``, whose first axis is the array's ``axis``."""
    if mode != "constant" and not len(rows):
        raise ShapeError(
            f"mode={mode!r} cannot extend axis {axis}, which is empty", "use mode='constant'"
        )
    if mode in _STATISTICS:
        lengths = np.broadcast_to(len(rows) if option is None else option, (rows.ndim, 2))[axis]
        return _statistics(rows, _STATISTICS[mode], lengths)
    if mode not in ("constant", "linear_ramp"):
        require_choice("reflect_type", option, (None, "even", "odd"))
        is_odd = option == "odd" and len(rows) > 1
        return (_odd_reflections if is_odd else _copies)(rows, widths, mode)
    ends = views.broadcast_to(0 if option is None else option, (rows.ndim, 2))[axis]
    if mode == "constant":
        return ends[0], ends[1]
    first, last = (
        np.linspace(as_handle(ends[side]), rows[-side], width, False, dtype=rows.dtype)
        for side, width in enumerate(widths)
    )
    return first, last[::-1]


def _statistics(rows: Any, statistic: Any, lengths: Any) -> Iterator[Any]:
    first, last = (len(rows) if n is None else min(round(n), len(rows)) for n in lengths)
    if min(first, last) < 0:
        raise ShapeError(f"stat_length {lengths} is negative", "use lengths of 1 or more")
    for part in (rows[:first], rows[len(rows) - last :]):
        value = statistic(part, 0)
        yield np.round(value) if rows.dtype.kind in "iu" else value


def _copies(rows: Any, widths: tuple[int, int], mode: Any) -> tuple[Any, Any]:
    sources = np.pad(np.arange(len(rows)), widths, mode)
    return rows[sources[: widths[0]]], rows[sources[len(sources) - widths[1] :]]


def _odd_reflections(rows: Any, widths: tuple[int, int], mode: Any) -> tuple[Any, Any]:
    """Each pass reflects the whole periods made so far about both ends, tripling the length."""
    skip, (before, after) = int(mode == "reflect"), widths
    period = len(rows) - skip
    while before or after:
        usable = (len(rows) - skip) // period * period
        first = 2 * rows[:1] - rows[skip : skip + min(usable, before)]
        last = 2 * rows[-1:] - rows[::-1][skip : skip + min(usable, after)]
        rows = np.concatenate([first[::-1], rows, last])
        before, after = before - len(first), after - len(last)
    return rows[: widths[0]], rows[len(rows) - widths[1] :]


def _by_function(
    x: Value, widths: list[list[int]], function: Callable[..., Any], kwargs: dict[str, Any]
) -> Traced:
    result = new_array(_surrounded(x, widths, x.dtype.type(0)))
    for axis, width in enumerate(widths):
        lines = views.moveaxis(result, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[index], tuple(width), axis, kwargs)
    return result
