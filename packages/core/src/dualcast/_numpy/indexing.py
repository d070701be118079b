"""Indexing and assignment, basic and advanced."""

from __future__ import annotations

import math
import operator
import sys
from types import FrameType
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, at, here, on_host, placed
from dualcast._base.bytecode.frames import is_assigning_item
from dualcast._base.errors import IndexingError, ShapeError, TracingError, UnknownValueError
from dualcast._base.tracebacks import shorten
from dualcast._base.types import BOOL, INDEX, Shape, Value, broadcast_shapes
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, View
from dualcast._engine.in_place import detached
from dualcast._engine.levels import Tracer, concrete, known, staging
from dualcast._engine.ops import scalar
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.placement import placing
from dualcast._engine.snapshots import private
from dualcast._numpy.promotion import as_dtype, as_integer, holds_traced, operand, value_of
from dualcast._numpy.selection import Selection, fitted, updated
from dualcast._numpy.windows import window

_INTEGERS = frozenset({int, np.int32, np.int64})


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


def _parse(index: Any, shape: Shape) -> Selection:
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
    axes: list[int | None] = []
    arrays: dict[int, Value] = {}
    windows: dict[int, Value] = {}
    for item in items if ellipses else [*items, Ellipsis]:
        axis = len(key)
        spanned = shape[axis : axis + (spare if item is Ellipsis else _axes_used(item))]
        if type(item) is slice:
            run = _run(item, shape[axis])
            if run is None:
                windows[len(lengths)] = window(item, axis, shape[axis])
            key.append(range(shape[axis]) if run is None else run)
            axes.append(len(lengths))
            lengths.append(windows[len(lengths)].shape[0] if run is None else len(run))
        elif type(item) is int and not advanced:
            key.append(_position(item, axis, shape[axis]))
            axes.append(None)
        else:
            if item is not None and item is not Ellipsis:
                arrays.update(
                    enumerate(_index_arrays(item, axis, spanned, unchecked), len(lengths))
                )
            key += map(range, spanned)
            axes += range(len(lengths), len(lengths) + len(spanned))
            lengths += spanned if spanned or item is Ellipsis else [1]
    if not arrays:
        return Selection(tuple(key), tuple(lengths), tuple(axes), arrays, 0, windows, ())
    position = _block_position(items, arrays)
    on_this_host = [array for array in arrays.values() if type(array) is np.ndarray]
    arrays = {axis: placed(array) for axis, array in arrays.items()}
    return Selection(
        tuple(key), tuple(lengths), tuple(axes), arrays, position, windows, on_this_host
    )


def _run(item: slice, length: int) -> range | None:
    """The positions that a slice takes. None if a bound has no single known value."""
    try:
        return range(length)[item]
    except UnknownValueError:
        return None


def _block_position(items: list[Any], arrays: dict[int, Value]) -> int:
    """NumPy leaves the arrays' axes in place if they are adjacent, and else puts them first."""
    try:
        broadcast_shapes([array.shape for array in arrays.values()], "indexing")
    except ShapeError as mismatch:
        raise IndexingError(mismatch.cause, "for every combination, index with np.ix_") from None
    places = [i for i, item in enumerate(items) if type(item) is int or _is_array(item)]
    return min(arrays) if places[-1] - places[0] < len(places) else 0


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


def _in_owner(x: Traced, key: st.Key) -> tuple[Traced, st.Key]:
    """The same elements as a slice of the owner, so that eagerly ``x[i][j]`` touches no row."""
    if x._key is None or staging.get() is not None:
        return x, key
    items = iter(st.as_index(key))
    return x._root(), tuple([run[next(items)] if type(run) is range else run for run in x._key])


def getitem(x: Traced, index: Any) -> Any:
    try:
        if (key := _element_key(index, x.shape)) is None:
            return _get_selection(x, index)
        if x._key is not None:
            x, key = _in_owner(x, key)
        element = st.slice_(x._now, key=key)
        # Under vmap even an element is a view.
        return as_result(element if x._readers is None else detached(element))
    except Exception as error:
        shorten(error)
        raise


@placing
def _get_selection(x: Traced, index: Any) -> Any:
    items = index if isinstance(index, tuple) else (index,)
    selection = _parse(index, x.shape)
    is_element = len(selection.shape) == len(selection.arrays) and not any(
        item is Ellipsis for item in items
    )
    # A traced integer scalar indexes as an int does, and so gives a view.
    is_basic = all(a.shape == () for a in selection.arrays.values()) and not any(
        isinstance(item, np.ndarray) for item in items
    )
    if is_element or not is_basic:
        return as_result(selection.read(x._now))
    view = _view(x, selection)
    view._origin = x, _identities(items)
    return view


def _view(x: Traced, selection: Selection) -> View:
    new_axes = len(selection.shape) + selection.axes.count(None) - len(x.shape)
    is_slice = selection.is_static and not new_axes
    if is_slice and x._key is not None:
        x, key = _in_owner(x, selection.key)
        selection = selection._replace(key=key)
    view = x._view_type(x, selection.read, selection.write)
    if is_slice and selection.key and not isinstance(x, View):
        view._key = selection.key
    return view


def _identities(items: tuple[Any, ...]) -> list[Any] | None:
    """What a basic index is made of just now. None if a part of it might change unseen."""
    found: list[Any] = []
    for item in items:
        for part in (slice, item.start, item.stop, item.step) if type(item) is slice else (item,):
            if type(part) in _INTEGERS or part is None or part is slice or part is Ellipsis:
                found.append(part)
            elif isinstance(part, Traced):
                found.append(part._now)
            else:
                return None
    return found


def _is_same_index(then: list[Any] | None, items: tuple[Any, ...]) -> bool:
    now = _identities(items)
    if then is None or now is None or len(then) != len(now):
        return False
    return all(map(operator.is_, then, now))


@placing
def setitem(x: Traced, index: Any, new: Any) -> None:
    items = index if isinstance(index, tuple) else (index,)
    if isinstance(new, View) and new._origin is not None and new._origin[0] is x:
        if type(index) is int:
            _refuse_shuffle(sys._getframe(2))
        if _is_same_index(new._origin[1], items):  # as when Python ends x[index] += v
            return x._require_writable()
    part = private(as_dtype(operand(new), x.dtype))
    if not part.shape and (key := _element_key(index, x.shape)) is not None:
        return _set_slice(x, key, part)
    masked = _write_through_mask(x, items, part)
    if masked is not None:
        return x._assign(masked)
    selection = _parse(index, x.shape)
    if x._key is not None and selection.is_static:
        part = st.reshape_to(fitted(part, selection.shape), st.key_shape(selection.key))
        return _set_slice(x, selection.key, part)
    return x._assign_part(selection.write, part)


def _set_slice(x: Traced, key: st.Key, part: Value) -> None:
    x, key = _in_owner(x, key)
    x._assign_part(lambda value, part: updated(value, part, key), part)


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


def _write_through_mask(array: Traced, items: tuple[Any, ...], part: Value) -> Value | None:
    """Assign by one mask and slices, without needing the mask's values. None for other indices."""
    found = [i for i, item in enumerate(items) if isinstance(item, Traced) and item.dtype == BOOL]
    if len(found) != 1 or not isinstance(mask := items[found[0]]._now, (Tracer, Resident)):
        return None
    x = array._now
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
