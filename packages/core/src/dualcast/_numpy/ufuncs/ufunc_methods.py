"""``reduce``, ``accumulate``, ``reduceat`` and ``at``, for any ufunc that can be traced."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualcast._backend.places import on_host, placed
from dualcast._base.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from dualcast._base.types import DType, Value
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.levels import known
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.decompositions.data_movement import running
from dualcast._engine.ops.reductions import argsort
from dualcast._numpy.arrays.creation import new_array
from dualcast._numpy.dispatch import known_argument
from dualcast._numpy.indexing import axis_index, flat_places
from dualcast._numpy.numerics import reductions
from dualcast._numpy.numerics.reductions import Axes, count_of
from dualcast._numpy.outputs import store_into
from dualcast._numpy.promotion import (
    as_dtype,
    checked_dtype,
    flattened,
    holds_traced,
    mask_of,
    operand,
    result_dtype,
    value_of,
)
from dualcast._numpy.selection import fitted, overwritten, unravelled
from dualcast._numpy.ufuncs.table import apply_ufunc

#: These may be regrouped, and so take a logarithmic number of steps. Others go left to right.
_ASSOCIATIVE = {
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.gcd),
    *(np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def _on_values(ufunc: np.ufunc) -> Callable[..., Value]:
    """The ufunc as a function of values, whose result has the dtype of its first operand."""
    return lambda *values: cast(value_of(apply_ufunc(ufunc, *map(handle, values))), values[0].dtype)


def _in_loop_dtype(ufunc: np.ufunc, array: Any, dtype: Any) -> Value:
    x = value_of(array)
    try:
        loop: DType = ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype
    except TypeError as error:
        raise DTypeError(str(error), "convert the array with .astype(...)") from None
    return cast(x, checked_dtype(loop))


def _rows(x: Value, axis: int) -> Iterator[Value]:
    return (st.slice_axis(x, axis, i) for i in range(x.shape[axis]))


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x, combine = _in_loop_dtype(ufunc, array, dtype), _on_values(ufunc)
    identity: Any = None if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)[()]
    start = identity if initial is None else as_dtype(operand(initial), x.dtype)
    mask = None if where is True else st.broadcast_to(mask_of(where), x.shape)

    def over(x: Value, axes: Axes) -> Value:
        if start is None and (mask is not None or not count_of(x, axes)):
            raise ArgumentError(
                f"{ufunc.__name__}.reduce has no value where it gets no elements", "give initial="
            )
        if ufunc not in _ASSOCIATIVE:
            return _left_to_right(ufunc, x, axes, start, mask)
        # A maximum has no identity, but may take in its initial value any number of times.
        x = x if mask is None else select(mask, x, start if identity is None else identity)
        if not count_of(x, axes):
            return st.broadcast_to(start, st.without(x.shape, axes))
        result = reductions.pairwise_reduction(combine, identity)(x, axes)
        return result if start is None else combine(start, result)

    return reductions.reduced(x, axis, keepdims, over)


def _left_to_right(ufunc: np.ufunc, x: Value, axes: Axes, start: Value, mask: Value) -> Value:
    if len(axes) > 1:
        raise ArgumentError(
            f"{ufunc.__name__}.reduce depends on the order of the elements", "give a single axis"
        )
    combine = _on_values(ufunc)
    rows = _rows(x, axes[0]) if axes else iter([x])
    result = next(rows) if start is None else st.broadcast_to(start, st.without(x.shape, axes))
    if mask is None:
        return functools.reduce(combine, rows, result)
    for row, taken in zip(rows, _rows(mask, axes[0]) if axes else [mask]):
        result = select(taken, combine(result, row), result)
    return result


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    x, combine = _in_loop_dtype(ufunc, array, dtype), _on_values(ufunc)
    along = axis_index(axis, len(x.shape))
    if ufunc in _ASSOCIATIVE or not x.shape[along]:
        return as_result(reductions.prefix_scan(combine, x, along))
    steps = list(itertools.accumulate(_rows(x, along), combine))
    return as_result(st.move_axis(st.stacked(steps), 0, along))


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    x = _in_loop_dtype(ufunc, array, dtype)
    along = axis_index(axis, len(x.shape))
    x, starts = st.move_axis(x, along, 0), np.array(known_argument(indices), int)
    if starts.ndim != 1 or ((starts < 0) | (starts >= x.shape[0])).any():
        raise IndexingError(
            f"reduceat got the indices {starts} for an axis of length {x.shape[0]}",
            "pass a vector of positions on that axis",
        )
    counts = np.maximum(np.diff(starts, append=x.shape[0]), 1)  # an empty range takes one
    runs, ends = np.repeat(np.arange(len(starts)), counts), np.cumsum(counts)
    elements = st.gather(x, placed(np.arange(len(runs)) + (starts - ends + counts)[runs]))
    if not len(starts):
        result = elements
    elif ufunc is np.add and x.dtype.kind != "b":
        result = st.scatter(
            elements, placed(runs), shape=(len(starts), *x.shape[1:]), combine="add"
        )
    elif ufunc in _ASSOCIATIVE:
        partial = running(elements, 0, _on_values(ufunc), placed(runs), int(counts.max()))
        result = st.gather(partial, placed(ends - 1))
    else:
        parts = [st.slice_axis(x, 0, range(i, i + n)) for i, n in zip(starts.tolist(), counts)]
        result = st.stacked([_left_to_right(ufunc, part, (0,), None, None) for part in parts])
    return as_result(st.move_axis(result, 0, along))


def at(ufunc: np.ufunc, a: Any, indices: Any, *b: Any) -> None:
    if len(b) != ufunc.nin - 1 or ufunc.nout != 1:
        raise ShapeError(f"{ufunc.__name__}.at got {len(b) + 1} operands", f"give {ufunc.nin}")
    x = st.reshape_to(value_of(a), a.shape or (1,))
    found = flat_places(indices, a.shape)
    places = flattened(found)
    dtype = result_dtype([handle(x), *map(operand, b)])
    amounts = [
        st.reshape_to(fitted(as_dtype(operand(y), dtype), found.shape), places.shape) for y in b
    ]
    applied = _on_values(ufunc)
    if not places.shape[0]:
        return
    if ufunc in (np.add, np.subtract) and dtype.kind != "b":
        totals = st.scatter(amounts[0], places, shape=(math.prod(x.shape),), combine="add")
        updated = apply_ufunc(ufunc, new_array(x), new_array(st.reshape_to(totals, x.shape)))
        store_into(a, updated.reshape(a.shape), "add.at")
        return
    if ufunc in _ASSOCIATIVE and dtype.kind == x.dtype.kind:
        order = argsort(places, axis=0)
        places, ordered = st.gather(places, order), st.gather(amounts[0], order)
        # The last element of each run of equal indices holds its total, and the last write wins.
        seen = known(places)
        longest = np.bincount(seen).max() if isinstance(seen, np.ndarray) else places.shape[0]
        partial = running(ordered, 0, applied, places, longest)
        x = overwritten(x, places, applied(st.gather(x, *unravelled(places, x.shape)), partial))
    else:
        for turn in map(placed, _conflict_free_rounds(places, indices, a.shape)):
            now = st.gather(places, turn)
            old = st.gather(x, *unravelled(now, x.shape))
            x = overwritten(
                x, now, applied(old, *[st.gather(y, turn) for y in amounts]), unique=True
            )
    store_into(a, new_array(st.reshape_to(x, a.shape)), f"{ufunc.__name__}.at")


def _conflict_free_rounds(places: Value, index: Any, shape: tuple[int, ...]) -> list[Any]:
    """Which writes to make at each step, so that no step names an element twice."""
    seen = known(places)
    if seen is None and not holds_traced(index):
        seen = np.arange(math.prod(shape)).reshape(shape)[index]
    if seen is None:
        return list(np.arange(places.shape[0])[:, None])
    seen = np.ravel(on_host(seen))
    order = np.argsort(seen, kind="stable")
    repeats = np.arange(len(seen)) - np.searchsorted(seen[order], seen[order])
    return [order[repeats == turn] for turn in range(repeats.max() + 1)]


METHODS: dict[str, Callable[..., Any]] = {
    method.__name__: method for method in (reduce, accumulate, reduceat, at)
}
