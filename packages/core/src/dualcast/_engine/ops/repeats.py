"""Finds which writes of a ``put`` last, from its indices alone, whatever the array's size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import Shape, Value, broadcast_shapes
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.reductions import argsort, max_

#: Up to this many writes, comparing every pair is cheaper than a sort, and it fuses.
_FEW_TO_COMPARE = 32


def clamped(index: Value, length: int) -> Value:
    return s.minimum(s.maximum(index, 0), length - 1)


def index_shape(indices: Sequence[Value]) -> Shape:
    return broadcast_shapes([index.shape for index in indices], "indexing")


def row_numbers(indices: Sequence[Value], lengths: Shape) -> Value:
    """A vector of the rows that some indices name, if the axes that they index were joined."""
    place, given = clamped(indices[0], lengths[0]), index_shape(indices)
    for index, length in zip(indices[1:], lengths[1:]):
        place = add(s.multiply(place, length), clamped(index, length))
    return st.reshape_to(st.broadcast_to(place, given), (math.prod(given),))


def _is_last(places: Value) -> Value:
    """For each element of a vector, whether no later one equals it."""
    (count,) = places.shape
    if count <= _FEW_TO_COMPARE:
        turns = st.iota(size=count)
        same = s.equal(st.reshape_to(places, (count, 1)), places)
        return s.equal(max_(select(same, turns, -1), axes=(1,)), turns)
    order = argsort(places, axis=0)  # which is stable
    ordered, turns = st.gather(places, order), st.iota(size=count)
    ends_run = s.not_equal(ordered, st.gather(ordered, add(turns, 1))) | s.equal(turns, count - 1)
    return st.put(st.broadcast_to(np.False_, (count,)), ends_run, order, unique=True)


def _of_last_writes(ct: Value, indices: Sequence[Value], lengths: Shape) -> Value:
    given = index_shape(indices)
    if math.prod(given) <= 1:
        return ct
    is_last = _is_last(row_numbers(indices, lengths))
    return select(st.reshape_to(is_last, given + (1,) * (len(ct.shape) - len(given))), ct, -0.0)


st.put.of_last_writes = _of_last_writes
