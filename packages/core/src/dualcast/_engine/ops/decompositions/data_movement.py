"""The primitives that move and add up elements, from slices, gathers and ``concat``."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import ArrayType, Formula, Shape, Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.decompositions.table import composes
from dualcast._engine.ops.reductions import argsort
from dualcast._engine.ops.repeats import clamped, index_shape, on_device, row_numbers

#: Up to this many overlapping windows, a fold is written out term by term.
_FEW_TERMS = 8
#: Up to this many writes, a put is a select for each.
_FEW_WRITES = 8


def positions(shape: Shape, axis: int) -> Value:
    """The indices along one axis, shaped to broadcast with an array of this shape."""
    return st.reshape_to(st.iota(size=shape[axis]), (shape[axis], *[1] * (len(shape) - axis - 1)))


def _filled(shape: Shape, value: Value) -> Value:
    """A new array, where a broadcast would be a view of one element."""
    return s.multiply(st.broadcast_to(value, shape), 1)


@composes(st.windows)
def _windows(x: Value, axis: int, size: int) -> Value:
    shape = (x.shape[axis] - size + 1, size)
    runs = st.gather(st.move_axis(x, axis, 0), add(positions(shape, 0), positions(shape, 1)))
    return st.move_axis(st.move_axis(runs, 1, len(x.shape)), 0, axis)


@composes(st.update)
def _update(x: Value, part: Value, key: st.Key) -> Value:
    if 0 in part.shape:
        return select(np.True_, x, x)
    runs = [item if isinstance(item, range) else range(item, item + 1) for item in key]
    part, inside = st.reshape_to(part, tuple(map(len, runs))), np.True_
    for axis, run in enumerate(runs):
        if run == range(x.shape[axis]):
            continue
        distance = s.subtract(st.iota(size=x.shape[axis]), run.start)
        source = s.minimum(s.maximum(s.floor_divide(distance, run.step), 0), len(run) - 1)
        if len(run) > 1:
            part = st.move_axis(st.gather(st.move_axis(part, axis, 0), source), 0, axis)
        hit = s.equal(s.multiply(source, run.step), distance)
        hit = st.reshape_to(hit, (*hit.shape, *[1] * (len(runs) - axis - 1)))
        inside = s.bitwise_and(inside, hit)
    return select(inside, part, x)


@composes(st.fold)
def _fold(x: Value, axis: int) -> Value:
    """Sums along the antidiagonals of two axes. Each output has its own, so nothing races."""
    last = len(x.shape) - 1
    if 0 in x.shape:
        return _filled(st.fold.infer([x], {"axis": axis})[0].shape, x.dtype.type(-0.0))
    if x.shape[axis] < x.shape[last]:  # the result is symmetric in the two axes
        x = st.transpose(x, axes=tuple({axis: last, last: axis}.get(a, a) for a in range(last + 1)))
    return _fold_by_terms(x, axis) if x.shape[last] <= _FEW_TERMS else _fold_by_shearing(x, axis)


def _fold_by_terms(x: Value, axis: int) -> Value:
    """Sums of plain slices, which fuse into one pass: the middle at once, the ends one by one."""
    count, size = x.shape[axis], x.shape[-1]
    columns = [st.slice_axis(x, len(x.shape) - 1, k) for k in range(size)]

    def outputs(start: int, stop: int) -> Value:
        offsets = [k for k in range(size) if k <= start and stop - k <= count]
        terms = [st.slice_axis(columns[k], axis, range(start - k, stop - k)) for k in offsets]
        return functools.reduce(add, terms)

    before = [outputs(i, i + 1) for i in range(size - 1)]
    after = [outputs(i, i + 1) for i in range(count, count + size - 1)]
    return st.concat(*before, outputs(size - 1, count), *after, axis=axis)


def _fold_by_shearing(x: Value, axis: int) -> Value:
    """Pads the rows and reshapes them to be one shorter, which shifts each by one more place."""
    count, size = x.shape[axis], x.shape[-1]
    rows = st.move_axis(x, len(x.shape) - 1, axis)
    padding = st.zeros(ArrayType(st.replaced(rows.shape, axis + 1, size), x.dtype))
    rows = st.concat(rows, padding, axis=axis + 1)
    lead, rest, length = rows.shape[:axis], rows.shape[axis + 2 :], count + size - 1
    line = st.reshape_to(rows, (*lead, size * (length + 1), *rest))
    line = st.slice_axis(line, axis, range(size * length))
    return st.sum_(st.reshape_to(line, (*lead, size, length, *rest)), axes=(axis,))


def running(
    x: Value, axis: int, combine: Formula, groups: Value | None = None, longest: int | None = None
) -> Value:
    """Running totals by doubling, so that rounding errors grow as they do in a pairwise sum.

    With ``groups``, a vector along the first axis, the total starts again wherever that changes.
    ``longest`` bounds the length of a group.
    """
    length, reach = x.shape[axis], 1
    if groups is not None:
        groups = st.padded(groups, len(x.shape) - 1)
    while reach < (longest or length):
        early, late = range(length - reach), range(reach, length)
        own = st.slice_axis(x, axis, late)
        total = combine(st.slice_axis(x, axis, early), own)
        if groups is not None:
            together = s.equal(*[st.slice_axis(groups, axis, run) for run in (early, late)])
            total = select(together, total, own)
        x, reach = st.concat(st.slice_axis(x, axis, range(reach)), total, axis=axis), 2 * reach
    return x


@composes(st.cumsum)
def _cumsum(x: Value, axis: int) -> Value:
    return running(x, axis, add) if x.shape[axis] > 1 else st.concat(x, axis=axis)


def _last_at_most(ascending: Value, targets: Value) -> Value:
    """By bisection, the last position whose value is at most the target; 0 if there is none."""
    found = np.int64(0)
    for bit in reversed(range((ascending.shape[0] - 1).bit_length())):
        further = add(found, 1 << bit)  # past the end, gather reads the last value
        found = select(s.less_equal(st.gather(ascending, further), targets), further, found)
    return found


@composes(st.scatter)
def _scatter(x: Value, *indices: Value, shape: Shape, combine: str) -> Value:
    """Sorts the values by place and totals each run. Every output then looks up its own run."""
    lead, rest = shape[: len(indices)], shape[len(indices) :]
    given = index_shape(indices)
    count, width = math.prod(given), math.prod(rest)
    start, merge = (-0.0, add) if combine == "add" else (-1, s.maximum)
    if not count or 0 in shape:
        return _filled(shape, x.dtype.type(start))
    places = row_numbers(indices, lead)
    values = st.reshape_to(st.broadcast_to(x, given + rest), (count, width))
    if count > 1:
        order = argsort(places, axis=0)
        places, values = st.gather(places, order), st.gather(values, order)
    totals = running(values, 0, merge, places)
    targets = st.iota(size=math.prod(lead))
    last = _last_at_most(places, targets)
    hit = st.reshape_to(s.equal(st.gather(places, last), targets), (*targets.shape, 1))
    found = st.gather(totals, last)
    found = found if combine == "add" else s.maximum(found, start)
    return st.reshape_to(select(hit, found, start), shape)


@composes(st.put)
def put_by_selection(x: Value, part: Value, *indices: Value, unique: bool) -> Value:
    """Each element of the result selects its own value. For a few writes that is elementwise."""
    lead, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    given = index_shape(indices)
    count = math.prod(given)
    if not count or 0 in x.shape:
        return select(np.True_, x, x)
    if count <= _FEW_WRITES:
        for turn in np.ndindex(*given):
            x = select(_named(x.shape, [_item(i, turn) for i in indices]), _row(part, turn), x)
        return x
    turns, places = st.iota(size=count), row_numbers(on_device(indices, lead), lead)
    winners = st.scatter(turns, places, shape=(math.prod(lead),), combine="max")
    is_kept = s.less(st.reshape_to(winners, lead + (1,) * len(rest)), 0)
    rows = st.reshape_to(part, (count, *rest))
    return select(is_kept, x, st.gather(rows, st.reshape_to(winners, lead)))


def _named(shape: Shape, scalars: Sequence[Value]) -> Value:
    """Which elements of an array are in the row that some scalar indices name."""
    hits = [s.equal(positions(shape, a), clamped(i, shape[a])) for a, i in enumerate(scalars)]
    return functools.reduce(s.bitwise_and, hits)


def _row(x: Value, position: Shape) -> Value:
    """``x[position]``. A gather clamps, and so also reads along an axis that is broadcast."""
    return st.gather(x, *map(np.int64, position)) if position else x


def _item(index: Value, turn: Shape) -> Value:
    return _row(index, turn[len(turn) - len(index.shape) :])
