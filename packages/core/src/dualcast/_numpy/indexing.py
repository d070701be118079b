"""Indexing and assignment, basic and advanced."""

from __future__ import annotations

import math
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import Resident, at, here, on_host, placed
from dualcast._base.bytecode.frames import is_assigning_item
from dualcast._base.errors import IndexingError, ShapeError, TracingError, UnknownValueError
from dualcast._base.tracebacks import shorten
from dualcast._base.types import BOOL, INDEX, Shape, Value, broadcast_shapes
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, View
from dualcast._engine.levels import Tracer, concrete, known
from dualcast._engine.ops import scalar
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.placement import placing
from dualcast._engine.snapshots import private
from dualcast._numpy.promotion import as_dtype, as_integer, holds_traced, operand, value_of

_INTEGERS = frozenset({int, np.int32, np.int64})


class _Selection(NamedTuple):
    """A parsed index: first a slice, then a reshape for new axes, then a gather."""

    key: st.Key
    shape: Shape
    #: The index arrays, in range, by the axis of ``shape`` that they index.
    arrays: dict[int, Value]
    #: Where the index arrays' own axes go in the result.
    position: int

    def read(self, x: Value) -> Value:
        whole = self.key == tuple(map(range, x.shape))
        x = st.reshape_to(x if whole else st.slice_(x, key=self.key), self.shape)
        if not self.arrays:
            return x
        others = [axis for axis in range(len(self.shape)) if axis not in self.arrays]
        picked = st.gather(_permuted(x, (*self.arrays, *others)), *self.arrays.values())
        axes = range(len(picked.shape))
        count = len(axes) - len(others)
        middle = count + self.position
        return _permuted(picked, (*axes[count:middle], *axes[:count], *axes[middle:]))

    def places(self, shape: Shape) -> Value:
        """For each selected element, its position in the flattened array."""
        return self.read(st.reshape_to(st.iota(size=math.prod(shape)), shape))

    @placing  # a view is written to long after it was made
    def write(self, x: Value, part: Value) -> Value:
        if not self.arrays:
            part = st.reshape_to(fitted(part, self.shape), st.key_shape(self.key))
            return (
                part if self.key == tuple(map(range, x.shape)) else st.update(x, part, key=self.key)
            )
        return overwritten(x, self.places(x.shape), part)


def overwritten(x: Value, places: Value, part: Value) -> Value:
    """``x`` with ``part`` at some positions of the flattened array."""
    count = math.prod(places.shape)
    part = st.reshape_to(fitted(part, places.shape), (count,))
    if not count:
        return x
    # Where an index repeats, the last write wins, and only it gets a derivative.
    places = st.reshape_to(places, (count,))
    winners = st.scatter(st.iota(size=count), places, shape=(math.prod(x.shape),), combine="max")
    winners = st.reshape_to(winners, x.shape)
    return select(scalar.less(winners, 0), x, st.gather(part, winners))


def _permuted(x: Value, axes: tuple[int, ...]) -> Value:
    return x if axes == tuple(range(len(axes))) else st.transpose(x, axes=axes)


def fitted(part: Value, shape: Shape) -> Value:
    source = part.shape
    while len(source) > len(shape) and source[0] == 1:
        source = source[1:]
    if len(source) > len(shape) or any(n not in (1, m) for n, m in zip(source[::-1], shape[::-1])):
        raise ShapeError(
            f"cannot assign values of shape {part.shape} to a selection of shape {shape}",
            "give the values the selection's shape, or one that broadcasts to it",
        )
    return st.broadcast_to(st.reshape_to(part, source), shape)


def _item(item: Any) -> Any:
    """One part of an index as None, an ellipsis, a slice, an int or an array value."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, (list, tuple, range)) and not holds_traced(item) and not np.size(item):
        return np.zeros(np.shape(item), INDEX)
    with at(None if not holds_traced(item) else here.get()):  # a list is checked on the host
        value = None if isinstance(item, str) else value_of(item)
    if value is None or value.dtype.kind not in "biu":
        raise IndexingError(
            f"cannot index with {getattr(value, 'dtype', 'a string')}",
            "use integers, slices, None, ..., or arrays of integers or booleans",
        )
    return private(value)


def _is_array(item: Any) -> bool:
    return hasattr(item, "dtype")


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return len(item.shape) if _is_array(item) and item.dtype == BOOL else 1


def _out_of_range(axis: int, length: int) -> Failure:
    return Failure(
        IndexingError,
        f"index {{}} is out of bounds for axis {axis} with size {length}",
        f"keep it from {-length} to {length - 1}, with np.clip if need be"
        if length
        else "test for the empty case first",
    )


def in_range(index: Value, axis: int, length: int) -> Value:
    """Integer indices, checked against an axis, with negative ones counted from its end."""
    index = cast(index, INDEX)
    outside = scalar.less(index, -length) | scalar.less_equal(length, index)
    require_none(outside, _out_of_range(axis, length), index)
    return select(scalar.less(index, 0), add(index, length), index)


def _mask_indices(mask: Value, lengths: Shape) -> tuple[Value, ...]:
    if mask.shape != lengths:
        raise IndexingError(
            f"a boolean index of shape {mask.shape} does not match axes of shape {lengths}",
            "give the mask the shape of the axes that it selects from",
        )
    try:
        return np.nonzero(np.atleast_1d(on_host(concrete(mask))))
    except UnknownValueError:
        raise UnknownValueError(
            "the shape of x[mask] depends on the mask's values, which jit and vmap do not know",
            "use np.where(mask, x, 0), which keeps the shape",
        ) from None


def _parse(index: Any, shape: Shape) -> _Selection:
    items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_axes_used, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexingError(
            f"too many indices for an array of shape {shape}",
            f"index at most {len(shape)} axes, with at most one ...",
        )
    advanced = any(map(_is_array, items))
    unchecked = advanced and any(map(_selects_nothing, items))
    key: list[int | range] = []
    lengths: list[int] = []
    arrays: dict[int, Value] = {}
    for item in items if ellipses else [*items, Ellipsis]:
        axis = len(key)
        spanned = shape[axis : axis + (spare if item is Ellipsis else _axes_used(item))]
        if type(item) is slice:
            key.append(range(shape[axis])[item])
            lengths.append(len(range(shape[axis])[item]))
        elif type(item) is int and not advanced:
            key.append(_position(item, axis, shape[axis]))
        else:
            if item is not None and item is not Ellipsis:
                arrays.update(
                    enumerate(_index_arrays(item, axis, spanned, unchecked), len(lengths))
                )
            key += map(range, spanned)
            lengths += spanned if spanned or item is Ellipsis else [1]
    # NumPy leaves the arrays' axes in place if they stand side by side, and else puts them first.
    places = [i for i, item in enumerate(items) if type(item) is int or _is_array(item)]
    adjacent = bool(arrays) and places[-1] - places[0] < len(places)
    try:
        broadcast_shapes([array.shape for array in arrays.values()], "indexing")
    except ShapeError as mismatch:
        raise IndexingError(mismatch.cause, "for every combination, index with np.ix_") from None
    arrays = {axis: placed(array) for axis, array in arrays.items()}
    return _Selection(tuple(key), tuple(lengths), arrays, min(arrays) if adjacent else 0)


def _index_arrays(item: Any, axis: int, spanned: Shape, unchecked: bool) -> tuple[Value, ...]:
    if type(item) is int:
        return (np.int64(_position(item, axis, spanned[0])),)
    if item.dtype == BOOL:
        return _mask_indices(item, spanned)
    if unchecked and item.shape:
        return (cast(item, INDEX),)
    return (in_range(item, axis, spanned[0]),)


def _selects_nothing(item: Any) -> bool:
    """Whether an index array is empty. NumPy then never reads or range-checks the others."""
    if not _is_array(item):
        return False
    if item.dtype == BOOL:
        return (mask := known(item)) is not None and not on_host(mask).any()
    return 0 in item.shape


def _position(index: int, axis: int, length: int) -> int:
    if not -length <= index < length:
        raise _out_of_range(axis, length)((), index)
    return index % length


def _element_key(index: Any, shape: Shape) -> st.Key | None:
    """The key, if an index picks one element by integers: the commonest case in loops."""
    if type(index) is int:
        return (_position(index, 0, shape[0]),) if len(shape) == 1 else None
    items = index if isinstance(index, tuple) else (index,)
    if not shape or len(items) != len(shape) or not _INTEGERS.issuperset(map(type, items)):
        return None
    return tuple(map(_position, map(int, items), range(len(shape)), shape))


def getitem(x: Traced, index: Any) -> Any:
    value = x._now
    try:
        if (key := _element_key(index, value.shape)) is not None:
            return as_result(st.slice_(value, key=key))
        return _get_selection(x, index)
    except Exception as error:
        shorten(error)
        raise


@placing
def _get_selection(x: Traced, index: Any) -> Any:
    value = x._now
    items = index if isinstance(index, tuple) else (index,)
    selection = _parse(index, value.shape)
    is_element = len(selection.shape) == len(selection.arrays) and not any(
        item is Ellipsis for item in items
    )
    # A traced integer scalar indexes as an int does, and so gives a view.
    is_basic = all(a.shape == () for a in selection.arrays.values()) and not any(
        isinstance(item, np.ndarray) for item in items
    )
    if is_element or not is_basic:
        return as_result(selection.read(value))
    return x._view_type(x, selection.read, selection.write)


@placing
def setitem(x: Traced, index: Any, new: Any) -> None:
    if type(index) is int and isinstance(new, View) and new._parent is x:
        _refuse_shuffle(sys._getframe(2))
    value, part = x._now, private(as_dtype(operand(new), x.dtype))
    if not part.shape and (key := _element_key(index, value.shape)) is not None:
        x._assign(st.update(value, part, key=key))
        return
    written = _write_through_mask(value, index if isinstance(index, tuple) else (index,), part)
    x._assign(_parse(index, value.shape).write(value, part) if written is None else written)


def _refuse_shuffle(caller: FrameType) -> None:
    """Raise if NumPy's ``shuffle`` is the caller: it swaps our rows as if they were not views.

    It is compiled and does not dispatch, so it shows only as a call that assigns a row to a row.
    """
    names = caller.f_code.co_names
    if not is_assigning_item(caller) and {"setitem", "__setitem__"}.isdisjoint(names):
        raise TracingError(
            "np.random's shuffle would duplicate the rows of an array that is not NumPy's own",
            "write x = x[rng.permutation(len(x))]",
        )


def _write_through_mask(x: Value, items: tuple[Any, ...], part: Value) -> Value | None:
    """Assign by one mask and slices, without needing the mask's values. None for other indices."""
    found = [i for i, item in enumerate(items) if isinstance(item, Traced) and item.dtype == BOOL]
    if len(found) != 1 or not isinstance(mask := items[found[0]]._now, (Tracer, Resident)):
        return None
    before, after, rank = items[: found[0]], items[found[0] + 1 :], len(mask.shape)
    if not all(item is Ellipsis or type(item) in (int, slice) for item in before + after):
        return None
    at_end = any(item is Ellipsis for item in before)
    start = len(x.shape) - len(after) - rank if at_end else len(before)
    if start < 0 or mask.shape != x.shape[start : start + rank]:
        return None
    rest = x.shape[start + rank :]
    chosen = st.reshape_to(mask, mask.shape + (1,) * len(rest))
    if len(items) > 1:
        if math.prod(part.shape) != 1:
            return None
        whole = _parse((*before, *[slice(None)] * rank, *after), x.shape)
        return select(chosen, whole.write(x, st.reshape_to(part, ())), x)
    if math.prod(part.shape[: max(len(part.shape) - len(rest), 0)]) == 1:
        # The same values go to every selected place, so their number need not be known.
        return select(chosen, fitted(part, rest), x)
    if known(mask) is not None:
        return None
    count, ranks = part.shape[-len(rest) - 1], selected_before(mask)
    selected = st.sum_(cast(mask, INDEX), axes=tuple(range(rank)))
    cause = f"cannot assign {count} values to the {{}} places that a mask selects"
    failure = Failure(ShapeError, cause, "give one value, or one for each place")
    require_none(scalar.not_equal(selected, count), failure, selected)
    return select(chosen, st.gather(fitted(part, (count, *rest)), ranks), x) if count else x


def selected_before(mask: Value) -> Value:
    """For each element that a mask selects, how many it has selected before, in C order."""
    counts = st.cumsum(st.reshape_to(cast(mask, INDEX), (math.prod(mask.shape),)), axis=0)
    return st.reshape_to(scalar.subtract(counts, 1), mask.shape)


def index_value(x: Value, index: Any) -> Value:
    return _parse(index, x.shape).read(x)


def flat_places(index: Any, shape: Shape) -> Value:
    return _parse(index, shape).places(shape)


def axis_index(axis: Any, rank: int) -> int:
    """An axis as a number from 0."""
    axis = as_integer(axis, "an axis")
    if not -rank <= axis < rank:
        raise IndexingError(
            f"axis {axis} is out of bounds for an array with {rank} axes",
            f"use an axis from {-rank} to {rank - 1}" if rank else "a scalar has no axes",
        )
    return int(axis % rank)


def unless_scalar(axis: Any, rank: int) -> Any:
    """None for axis 0 or -1 of a scalar, which NumPy's reductions and a few others allow."""
    return None if not rank and isinstance(axis, int | np.integer) and axis in (0, -1) else axis


def axis_indices(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all, as numbers from 0 in the order given."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(axis_index(a, rank) for a in (axes if np.iterable(axes) else (axes,)))
    if len(set(result)) < len(result):
        raise ShapeError(f"an axis is repeated in {axes}", "name each axis once")
    return result
