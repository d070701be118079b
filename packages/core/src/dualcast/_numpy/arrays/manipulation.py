"""NumPy's functions that build an array from others: joining, repeating and picking."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import placed
from dualcast._base.errors import ShapeError
from dualcast._base.trees import flatten
from dualcast._base.types import Shape, Value
from dualcast._engine.boundary import as_result, is_weak
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import known
from dualcast._engine.ops import structure
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.structure import broadcast_to, kept, replaced, reshape_to
from dualcast._numpy import views
from dualcast._numpy.arrays.creation import as_array
from dualcast._numpy.dispatch import implements, known_argument, require_choice
from dualcast._numpy.indexing import axis_index, index_value, unless_scalar
from dualcast._numpy.promotion import (
    as_dtype,
    equally_shaped,
    flattened,
    operand,
    promoted,
    refuse_where,
    result_dtype,
    value_of,
)
from dualcast._numpy.views import as_handle, as_lengths, cast_as


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    given = [operand(x) for x in arrays]
    if axis is None:
        # Only here does NumPy treat Python numbers as weak.
        weakest = result_dtype(given)
        given = [handle(as_dtype(x, weakest)) if is_weak(x) else x for x in given]
    parts = promoted(given)
    if dtype is not None or casting != "same_kind":
        parts = [cast_as(x, parts[0].dtype if dtype is None else dtype, casting) for x in given]
    if axis is None:
        return as_result(_flat_concat(parts), fresh=True)
    along = axis_index(axis, len(parts[0].shape))
    return as_result(structure.concat(*parts, axis=along), fresh=True)


@implements(np.stack)
def stack(
    arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    values = [value_of(x) for x in arrays]
    shape = equally_shaped([*map(handle, values)])[0].shape
    axis = axis_index(axis, len(shape) + 1)
    shape = (*shape[:axis], 1, *shape[axis:])
    parts = [handle(reshape_to(value, shape)) for value in values]
    return concatenate(parts, axis, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [views.at_least(x, 1) for x in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate([views.at_least(x, 2) for x in tup], dtype=dtype, casting=casting)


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
def meshgrid(*xi: Any, copy: bool = True, indexing: str = "xy", sparse: bool = False) -> Any:
    require_choice("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [views.reshape(x, replaced((1,) * len(xi), axis, -1)) for x, axis in zip(xi, axes)]
    shaped = grids if sparse else views.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in shaped) if copy else shaped


def flat_or_axis(a: Any, axis: int | None, *, scalars: bool = False) -> tuple[Value, int]:
    """The value and the axis for functions where ``axis=None`` means "flattened".

    With ``scalars``, a scalar counts as a vector of one element.
    """
    x = value_of(a)
    if axis is None or (scalars and unless_scalar(axis, len(x.shape)) is None):
        return flattened(x), 0
    return x, axis_index(axis, len(x.shape))


def _taken(x: Value, axis: int, item: Any) -> Value:
    return index_value(x, (slice(None),) * axis + (item,))


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x, along = flat_or_axis(a, axis, scalars=True)
    return as_result(_taken(x, along, bounded(indices, x.shape[along], mode)))


def bounded(indices: Any, length: int, mode: str) -> Any:
    """Indices as the ``mode`` of ``take`` or ``put`` reads them."""
    require_choice("mode", mode, ("raise", "wrap", "clip"))
    if value_of(indices).dtype == np.bool_:
        indices = operand(indices) * 1
    if mode == "raise" or 0 in value_of(indices).shape:
        return indices
    if mode == "wrap":
        return operand(indices) % max(length, 1)
    return np.clip(operand(indices), 0, length - 1)


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    options = [operand(choice) for choice in choices]
    dtype, count = result_dtype(options), len(options)
    index, *options = views.broadcast_arrays(
        bounded(a, count, mode), *[handle(as_dtype(option, dtype)) for option in options]
    )
    refuse_where(index < 0, "choose got the index {}", "use no negative one, or mode=", index._now)
    return take_along_axis(stack(options), index[None], 0)[0]


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    x, shape = as_handle(a), as_lengths(new_shape)
    if not x.size:
        return np.zeros_like(x, shape=shape)
    return take(x, np.arange(math.prod(shape)).reshape(shape) % x.size)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x, along = flat_or_axis(arr, axis)
    return as_result(_taken(x, along, np.delete(np.arange(x.shape[along]), known_argument(obj))))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, new = value_of(arr), value_of(values)
    arrange = lambda old, added: np.insert(old, known_argument(obj), added, axis)
    return as_result(_rearranged([x, cast(new, x.dtype)], arrange))


@implements(np.block)
def block(arrays: Any) -> Any:
    leaves, nesting = flatten(arrays)
    return as_array(_rearranged(promoted(leaves), lambda *xs: np.block(nesting.build(xs))))


def joined_by(joiner: Any, items: Sequence[Any]) -> Any:
    """``np.r_[items]`` or ``np.c_[items]``. The first item may be a directive."""
    directive = [items[0]] if isinstance(items[0], str) else []
    given = [np.r_[x] if type(x) is slice else x for x in items[len(directive) :]]
    operands = [operand(x) for x in given]
    parts = [placed(as_dtype(x, result_dtype(operands))) for x in operands]
    return as_result(_rearranged(parts, lambda *xs: value_of(joiner[(*directive, *xs)])))


def _rearranged(parts: Sequence[Value], arrange: Callable[..., Any]) -> Value:
    """Run a function of NumPy's on the elements' indices, and gather the elements by the result."""
    sizes = [math.prod(part.shape) for part in parts]
    ranges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    order = arrange(*[np.arange(*ends).reshape(part.shape) for part, ends in zip(parts, ranges)])
    return structure.gather(_flat_concat(parts), placed(order))


def _flat_concat(parts: Sequence[Value]) -> Value:
    return structure.concat(*map(flattened, parts), axis=0)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    x, along = flat_or_axis(arr, axis)
    return as_result(index_value(x, index_along(x.shape, value_of(indices), along)))


def index_along(shape: Shape, indices: Value, axis: int) -> tuple[Any, ...]:
    """The index that takes ``indices`` along one axis, and keeps its place along the others."""
    if len(indices.shape) != len(shape):
        raise ShapeError(
            f"indices of shape {indices.shape} do not match an array of shape {shape}",
            "give them as many axes as the array, with keepdims=True or indices[..., None]",
        )
    grid = np.ix_(*map(np.arange, shape))
    return (*grid[:axis], handle(indices), *grid[axis + 1 :])


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    (x, along), repeats = flat_or_axis(a, axis, scalars=True), known_argument(repeats)
    if np.any(np.less(repeats, 0)):
        raise ShapeError("a number of repeats is negative", "use counts of 0 or more")
    if np.ndim(repeats):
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
    if isinstance(shift, Traced) and not shift.shape and known(shift._now) is None:
        for along in [axis_index(which, len(x.shape)) for which in views.as_shape(axis)]:
            length = x.shape[along]
            x = _taken(x, along, (views.constant(np.arange(length)) - shift) % max(length, 1))
        return as_result(x)
    for steps, which in np.broadcast(known_argument(shift), axis):
        along = axis_index(which, len(x.shape))
        cut = -int(steps) % max(x.shape[along], 1)
        halves = _taken(x, along, slice(cut, None)), _taken(x, along, slice(cut))
        x = structure.concat(*halves, axis=along)
    return as_result(x)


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


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    return diag(views.reshape(v, -1), k)


def _indices_from(function: Any, arr: Any, *offset: int) -> tuple[Any, ...]:
    found = function(np.broadcast_to(0, as_handle(arr).shape), *offset)
    return tuple(as_result(views.constant(x)._now) for x in found)


implements(np.diag_indices_from)(lambda arr: _indices_from(np.diag_indices_from, arr))
implements(np.tril_indices_from)(lambda arr, k=0: _indices_from(np.tril_indices_from, arr, k))
implements(np.triu_indices_from)(lambda arr, k=0: _indices_from(np.triu_indices_from, arr, k))
