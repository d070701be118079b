"""A parsed index, and the primitives that read and write the elements that it selects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._base.types import INDEX, Shape, Value
from dualcast._engine.in_place import is_small_part
from dualcast._engine.levels import staging
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.repeats import index_shape, on_device
from dualcast._engine.placement import placing

#: Below this many elements, an index for each costs less than two transposes do.
_LARGE = 1 << 12


class Selection(NamedTuple):
    """In effect first a slice, then a reshape to ``shape`` for new axes, and then a gather."""

    key: st.Key
    shape: Shape
    #: For each axis of the array, its axis in ``shape``. None if an int of the key drops it.
    axes: tuple[int | None, ...]
    #: The index arrays, in range, by the axis of ``shape`` that they index.
    arrays: dict[int, Value]
    #: Where the index arrays' own axes go in the result.
    position: int
    #: The positions of the slices with traced bounds, by their axis. The key takes those whole.
    windows: dict[int, Value]
    #: The index arrays that are known, as they are on the host.
    known: Sequence[Value]

    @property
    def is_static(self) -> bool:
        return not (self.arrays or self.windows)

    def _others(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.arrays]

    def _block(self) -> Shape:
        return index_shape([*self.arrays.values()]) if self.arrays else ()

    def result_shape(self) -> Shape:
        lengths = st.without(self.shape, [*self.arrays])
        return (*lengths[: self.position], *self._block(), *lengths[self.position :])

    def _result_order(self) -> tuple[int, ...]:
        """The result's axes, among those of a gather that has the index arrays' axes first."""
        count = len(self._block())
        axes, middle = range(count + len(self._others())), count + self.position
        return (*axes[count:middle], *axes[:count], *axes[middle:])

    def _sliced(self, x: Value) -> Value:
        is_whole = self.key == tuple(map(range, x.shape))
        return st.reshape_to(x if is_whole else st.slice_(x, key=self.key), self.shape)

    def _is_dense(self, shape: Shape) -> bool:
        """Whether index arrays select so much of a large array that it pays to move whole rows."""
        if self.windows or not self._block() or math.prod(shape) < _LARGE:
            return False
        return not is_small_part(math.prod(self.result_shape()), math.prod(shape))

    def read(self, x: Value) -> Value:
        if not (self.arrays or self.windows):
            return self._sliced(x)
        if self._reads_directly(x.shape):
            indices = self._indices(x.shape, self._count_indexed(x.shape))
            return self._as_result(st.gather(x, *indices))
        rows = _permuted(self._sliced(x), (*self.arrays, *self._others()))
        return _permuted(st.gather(rows, *self.arrays.values()), self._result_order())

    def _reads_directly(self, shape: Shape) -> bool:
        """With a slice or a transpose before the gather, its cotangent costs the whole array."""
        if self.windows or not self._block():
            return True
        if staging.get() is not None or not set(self.arrays) <= set(self.axes):
            return False
        return is_small_part(math.prod(self.result_shape()), math.prod(shape))

    @placing  # a view is written to long after it was made
    def write(self, x: Value, part: Value) -> Value:
        part = fitted(part, self.shape if self.is_static else self.result_shape())
        if self.is_static:
            return updated(x, st.reshape_to(part, st.key_shape(self.key)), self.key)
        if 0 in part.shape:
            return x
        if not (count := self._count_indexed(x.shape)):  # as in x[True]
            return st.reshape_to(part, x.shape)
        unique = _are_distinct(self.known, self._block())
        if count > len(self.arrays) and self._is_dense(x.shape):
            return self._write_transposed(x, part, unique)
        indices = self._indices(x.shape, count)
        part = st.reshape_to(part, index_shape(indices) + x.shape[count:])
        return st.put(x, part, *indices, unique=unique)

    def _write_transposed(self, x: Value, part: Value, unique: bool) -> Value:
        """The inverse of ``read``, which needs no index for each element of the sliced axes."""
        order = (*self.arrays, *self._others())
        rows = _permuted(self._sliced(x), order)
        part = _permuted(part, st.inverse(self._result_order()))
        rows = _permuted(
            st.put(rows, part, *self.arrays.values(), unique=unique), st.inverse(order)
        )
        return updated(x, st.reshape_to(rows, st.key_shape(self.key)), self.key)

    def places(self, shape: Shape) -> Value:
        """For each selected element, its position in the flattened array."""
        first, *others = on_device(self._indices(shape, len(shape)), shape) or [INDEX.type(0)]
        for index, length in zip(others, shape[1:]):
            first = add(s.multiply(first, length), index)
        return self._as_result(first)

    def _as_result(self, picked: Value) -> Value:
        """Adds the new axes. That of the index ``False`` is empty."""
        if 0 in (shape := self.result_shape()) and 0 not in picked.shape:
            return st.broadcast_to(picked.dtype.type(0), shape)
        return st.reshape_to(picked, shape)

    def _count_indexed(self, shape: Shape) -> int:
        """The number of axes before those at the end that are taken whole."""
        for count in range(len(shape), 0, -1):
            axis, is_whole = self.axes[count - 1], self.key[count - 1] == range(shape[count - 1])
            if axis in self.arrays or axis in self.windows or not is_whole:
                return count
        return 0

    def _indices(self, shape: Shape, count: int) -> list[Value]:
        """Indices for the array's first axes. They broadcast to the result's, unit axes apart."""
        others = self._others()
        layout = [*others[: self.position], *[None] * len(self._block()), *others[self.position :]]
        layout = [axis for axis in layout if axis is None or axis in self.axes[:count]]
        after_block = layout[::-1].index(None) if None in layout else 0
        indices = []
        for item, axis in zip(self.key[:count], self.axes):
            if axis is None or isinstance(item, int):
                indices.append(INDEX.type(item))  # type: ignore[arg-type]
            elif axis in self.arrays:
                indices.append(_before_axes(self.arrays[axis], after_block))
            else:
                run = self.windows[axis] if axis in self.windows else positions_of(item)
                indices.append(_before_axes(run, layout[::-1].index(axis)))
        return indices


def _before_axes(index: Value, count: int) -> Value:
    return st.reshape_to(index, index.shape + (1,) * count) if index.shape else index


def positions_of(run: range) -> Value:
    positions = st.iota(size=len(run))
    positions = positions if run.step == 1 else s.multiply(positions, run.step)
    return add(positions, run.start) if run.start else positions


def _are_distinct(known: Sequence[Value], shape: Shape) -> bool:
    """Whether indices of this shape are sure not to repeat, given some of their arrays."""
    if math.prod(shape) <= 1 or not known:
        return math.prod(shape) <= 1
    lengths = [int(index.max()) + 1 for index in known]
    places = np.broadcast_to(np.ravel_multi_index(tuple(known), lengths), shape).ravel()
    return bool((np.diff(places) > 0).all() or np.diff(np.sort(places)).all())


def updated(x: Value, part: Value, key: st.Key) -> Value:
    is_whole = part.shape == x.shape and key == tuple(map(range, x.shape))
    return part if is_whole else st.update(x, part, key=key)


def unravelled(places: Value, shape: Shape) -> list[Value]:
    """An index for each axis, from positions in the flattened array."""
    indices = []
    for length in shape[:0:-1]:
        indices.append(s.remainder(places, length))
        places = s.floor_divide(places, length)
    return [places, *indices[::-1]]


def overwritten(x: Value, places: Value, part: Value, *, unique: bool = False) -> Value:
    """``x`` with ``part`` at some positions of the flattened array. The last of repeats wins."""
    part = fitted(part, places.shape)
    if 0 in places.shape:
        return x
    unique = unique or _are_distinct([places] if type(places) is np.ndarray else [], places.shape)
    result = st.put(
        st.reshape_to(x, x.shape or (1,)), part, *unravelled(places, x.shape), unique=unique
    )
    return st.reshape_to(result, x.shape)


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
