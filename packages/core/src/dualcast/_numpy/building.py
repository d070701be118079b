"""NumPy's functions that build an array from others: joining, repeating and picking."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import placed
from dualcast._base.errors import ShapeError
from dualcast._base.trees import flatten
from dualcast._base.types import Value
from dualcast._numpy import views
from dualcast._numpy.creating import as_array
from dualcast._numpy.dispatch import (
    implements,
    known_argument,
    require_choice,
    unsupported_argument,
)
from dualcast._numpy.indexing import axis_index, index_value
from dualcast._numpy.promotion import (
    as_dtype,
    checked_dtype,
    equally_shaped,
    operand,
    promoted,
    result_dtype,
    value_of,
)
from dualcast._numpy.views import as_handle, as_lengths
from dualcast._ops import structure
from dualcast._ops.chain import cast, select
from dualcast._ops.structure import broadcast_to, kept, replaced, reshape_to
from dualcast._trace.boundary import as_result
from dualcast._trace.handles import handle


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    arrays = list(arrays)
    parts = promoted(arrays)
    if axis is None:
        # Only here does NumPy treat Python numbers as weak.
        weakest = result_dtype([operand(x) for x in arrays])
        parts = [as_dtype(operand(x), weakest) for x in arrays]
        parts, axis = [reshape_to(part, (math.prod(part.shape),)) for part in parts], 0
    result = structure.concat(*parts, axis=axis_index(axis, len(parts[0].shape)))
    return as_result(result if dtype is None else cast(result, checked_dtype(dtype)), fresh=True)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    parts = equally_shaped(list(arrays))
    shape = parts[0].shape
    axis = axis_index(axis, len(shape) + 1)
    shape = (*shape[:axis], 1, *shape[axis:])
    return concatenate([handle(reshape_to(part, shape)) for part in parts], axis, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Sequence[Any], *, dtype: Any = None) -> Any:
    parts = [views.at_least(x, 1) for x in tup]
    return concatenate(parts, 0 if len(parts[0].shape) == 1 else 1, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Sequence[Any], *, dtype: Any = None) -> Any:
    return concatenate([views.at_least(x, 2) for x in tup], dtype=dtype)


@implements(np.dstack)
def dstack(tup: Sequence[Any]) -> Any:
    return concatenate([views.atleast_3d(x) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(as_handle, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([handle(value_of(arr)), handle(value_of(values))], axis)


@implements(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Any, ...]:
    require_choice("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [views.reshape(x, replaced((1,) * len(xi), axis, -1)) for x, axis in zip(xi, axes)]
    return tuple(grid.copy() for grid in (grids if sparse else views.broadcast_arrays(*grids)))


def flat_or_axis(a: Any, axis: int | None) -> tuple[Value, int]:
    """The value and the axis for functions where ``axis=None`` means "flattened"."""
    x = value_of(a)
    if axis is None:
        return reshape_to(x, (math.prod(x.shape),)), 0
    return x, axis_index(axis, len(x.shape))


def _taken(x: Value, axis: int, item: Any) -> Value:
    return index_value(x, (slice(None),) * axis + (item,))


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x, along = flat_or_axis(a, axis)
    if np.result_type(operand(indices)) == np.bool_:
        indices = operand(indices) * 1
    require_choice("mode", mode, ("raise", "wrap", "clip"))
    if mode == "wrap":
        indices = operand(indices) % max(x.shape[along], 1)
    elif mode == "clip":
        indices = np.clip(operand(indices), 0, x.shape[along] - 1)
    return as_result(_taken(x, along, indices))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x, along = flat_or_axis(arr, axis)
    return as_result(_taken(x, along, np.delete(np.arange(x.shape[along]), known_argument(obj))))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, new = value_of(arr), value_of(values)
    # NumPy arranges serial numbers, and the elements follow them.
    first, second = _serial_numbers([x, new])
    order = np.insert(first, known_argument(obj), second, axis)
    return as_result(structure.gather(_in_a_row([x, cast(new, x.dtype)]), placed(order)))


@implements(np.block)
def block(arrays: Any) -> Any:
    leaves, nesting = flatten(arrays)
    parts = promoted(leaves)
    order = np.block(nesting.build(_serial_numbers(parts)))
    return as_array(structure.gather(_in_a_row(parts), placed(order)))


def _serial_numbers(parts: Sequence[Value]) -> list[Any]:
    ends = itertools.accumulate(math.prod(part.shape) for part in parts)
    return [
        np.arange(end - math.prod(p.shape), end).reshape(p.shape) for p, end in zip(parts, ends)
    ]


def _in_a_row(parts: Sequence[Value]) -> Value:
    return structure.concat(*[reshape_to(part, (math.prod(part.shape),)) for part in parts], axis=0)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    x, along = flat_or_axis(arr, axis)
    indices = value_of(indices)
    if len(indices.shape) != len(x.shape):
        raise ShapeError(
            f"indices of shape {indices.shape} do not match an array of shape {x.shape}",
            "give them as many axes as the array, with keepdims=True or indices[..., None]",
        )
    grid = np.ix_(*map(np.arange, x.shape))
    return as_result(index_value(x, (*grid[:along], handle(indices), *grid[along + 1 :])))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    (x, along), repeats = flat_or_axis(a, axis), known_argument(repeats)
    if np.ndim(repeats) or repeats < 0:
        return as_result(_taken(x, along, np.repeat(np.arange(x.shape[along]), repeats)))
    (count,) = as_lengths(repeats)
    split = (*x.shape[: along + 1], count, *x.shape[along + 1 :])
    copies = broadcast_to(reshape_to(x, kept(split, [along + 1])), split)
    return as_result(reshape_to(copies, replaced(x.shape, along, x.shape[along] * count)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = as_lengths(reps)
    x = views.at_least(A, len(counts))._now
    pairs = list(zip((1,) * (len(x.shape) - len(counts)) + counts, x.shape))
    copies = reshape_to(x, tuple(n for _, length in pairs for n in (1, length)))
    copies = broadcast_to(copies, tuple(n for pair in pairs for n in pair))
    return as_array(reshape_to(copies, tuple(map(math.prod, pairs))))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = value_of(a)
    if axis is None:
        return as_array(reshape_to(value_of(roll(views.reshape(a, -1), shift, 0)), x.shape))
    for steps, which in np.broadcast(known_argument(shift), axis):
        along = axis_index(which, len(x.shape))
        cut = -int(steps) % max(x.shape[along], 1)
        halves = _taken(x, along, slice(cut, None)), _taken(x, along, slice(cut))
        x = structure.concat(*halves, axis=along)
    return as_result(x)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    x = value_of(array)
    widths = np.broadcast_to(pad_width, (len(x.shape), 2)).tolist()
    if np.min(pad_width) < 0:
        raise ShapeError(f"cannot pad by {pad_width}", "use widths of 0 or more; slice to trim")
    if mode == "constant":
        fill = as_dtype(operand(0 if constant_values is None else constant_values), x.dtype)
        return as_result(_padded(x, widths, fill))
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise unsupported_argument(np.pad, f"mode={mode!r}")
    if constant_values is not None:
        raise unsupported_argument(np.pad, f"constant_values with mode={mode!r}")
    for axis, width in enumerate(widths):
        x = _taken(x, axis, np.pad(np.arange(x.shape[axis]), width, mode))
    return as_result(x)


def _padded(x: Value, widths: list[list[int]], fill: Value) -> Value:
    if not fill.shape:
        shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths))
        key = tuple(range(before, before + n) for n, (before, _) in zip(x.shape, widths))
        return structure.update(broadcast_to(fill, shape), x, key=key)
    fills = broadcast_to(fill, (len(widths), 2))
    for axis, pair in enumerate(widths):
        before, after = (
            broadcast_to(structure.slice_(fills, key=(axis, side)), replaced(x.shape, axis, width))
            for side, width in enumerate(pair)
        )
        x = structure.concat(before, x, after, axis=axis)
    return x


def _lower_triangle(x: Value, k: int) -> Value:
    if not x.shape:
        raise ShapeError("a scalar has no triangle", "pass a matrix")
    return placed(np.tri(x.shape[-2:][0], x.shape[-1], k, dtype=bool))


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    x = value_of(m)
    return as_result(select(_lower_triangle(x, k), x, 0), fresh=True)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    x = value_of(m)
    return as_result(select(_lower_triangle(x, k - 1), 0, x), fresh=True)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    x = value_of(v)
    if len(x.shape) == 2:
        return views.diagonal(v, k)
    if len(x.shape) != 1:
        raise ShapeError(f"diag got an array of shape {x.shape}", "pass a vector or a matrix")
    size = x.shape[0] + abs(k)
    start = k if k >= 0 else -k * size
    key = (range(start, start + x.shape[0] * (size + 1), size + 1),)
    flat = structure.update(broadcast_to(x.dtype.type(0), (size * size,)), x, key=key)
    return as_result(reshape_to(flat, (size, size)))
