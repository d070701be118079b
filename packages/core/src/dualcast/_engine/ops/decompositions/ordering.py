"""Extremes, their positions and sorting, from comparisons."""

from __future__ import annotations

import functools
import math

import numpy as np

from dualcast._base.types import DType, Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.decompositions.data_movement import positions
from dualcast._engine.ops.decompositions.table import composes
from dualcast._engine.ops.reductions import Extreme, argmax, argmin, argsort, max_, min_


@composes(min_)
def _min(x: Value, axes: tuple[int, ...]) -> Value:
    reverse = s.negative if x.dtype.kind == "f" else s.invert
    return reverse(max_(reverse(x), axes=axes))


def _first_extreme(extreme: Extreme, x: Value, axis: int) -> Value:
    """A NaN counts as the extreme, as in NumPy."""
    hit = s.equal(x, st.reshape_to(extreme(x, axes=(axis,)), st.kept(x.shape, [axis])))
    if x.dtype.kind == "f":
        hit = s.bitwise_or(hit, s.isnan(x))
    return min_(select(hit, positions(x.shape, axis), x.shape[axis]), axes=(axis,))


composes(argmax)(functools.partial(_first_extreme, max_))
composes(argmin)(functools.partial(_first_extreme, min_))


def _last_in_order(dtype: DType) -> Value:
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max)
    return dtype.type(math.nan)  # as a boolean, it is True


def _precedes(a: Value, at_a: Value, b: Value, at_b: Value) -> Value:
    """The total order of a stable sort: by value with NaN last, then by position."""
    below, above = s.less(a, b), s.less(b, a)
    if a.dtype.kind == "f":
        below = s.bitwise_or(below, s.less(s.isnan(a), s.isnan(b)))
        above = s.bitwise_or(above, s.less(s.isnan(b), s.isnan(a)))
    return s.bitwise_or(below, s.bitwise_and(s.invert(above), s.less(at_a, at_b)))


def _exchanged(keys: Value, order: Value, half: int, mirrored: bool) -> list[Value]:
    """In each block, the smaller of each pair from its two halves goes into the first half."""
    second = range(half, 2 * half)
    blocks = [st.reshape_to(x, (math.prod(x.shape) // (2 * half), 2 * half)) for x in (keys, order)]
    low = [st.slice_axis(x, 1, range(half)) for x in blocks]
    high = [st.slice_axis(x, 1, second[::-1] if mirrored else second) for x in blocks]
    keep = _precedes(low[0], low[1], high[0], high[1])
    return [st.concat(select(keep, a, b), select(keep, b, a), axis=1) for a, b in zip(low, high)]


@composes(argsort)
def _argsort(x: Value, axis: int) -> Value:
    """Batcher's bitonic network, on rows that are padded to a power of two."""
    if 0 in x.shape or x.shape[axis] == 1:
        return s.multiply(st.broadcast_to(np.int64(0), x.shape), 1)
    last, length = len(x.shape) - 1, x.shape[axis]
    keys, levels = st.move_axis(x, axis, last), (length - 1).bit_length()
    shape = st.replaced(keys.shape, last, 1 << levels)
    padding = st.replaced(shape, last, shape[last] - length)
    keys = st.concat(keys, st.broadcast_to(_last_in_order(x.dtype), padding), axis=last)
    order = st.broadcast_to(positions(shape, last), shape)
    for level in range(levels):
        for step in range(level, -1, -1):
            keys, order = _exchanged(keys, order, 1 << step, mirrored=step == level)
    order = st.slice_axis(st.reshape_to(order, shape), last, range(length))
    return st.concat(st.move_axis(order, last, axis), axis=axis)  # a copy without the padding
