"""Finds which writes of a ``put`` last, from its indices alone, whatever the array's size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualcast._backend.places import here
from dualcast._base.types import INDEX, Shape, Value, broadcast_shapes
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.ops.reductions import argsort, max_

#: Up to this many writes, comparing every pair is cheaper than a sort, and it fuses.
_FEW_TO_COMPARE = 32
#: With at most this many rows for each write, a table of all rows is cheaper than a sort.
_DENSE = 16


def clamped(index: Value, length: int) -> Value:
    return s.minimum(s.maximum(index, 0), length - 1)


def on_device(indices: Sequence[Value], lengths: Shape) -> list[Value]:
    """Indices for arithmetic on the current device. Only ``gather`` takes them from the host."""
    if here.get() is None:
        return list(indices)
    return [
        index if isinstance(index, np.generic) else st.gather(st.iota(size=length), index)
        for index, length in zip(indices, lengths)
    ]


def index_shape(indices: Sequence[Value]) -> Shape:
    return broadcast_shapes([index.shape for index in indices], "indexing")


def row_numbers(indices: Sequence[Value], lengths: Shape) -> Value:
    """A vector of the rows that some indices name, if the axes that they index were joined."""
    place, given = clamped(indices[0], lengths[0]), index_shape(indices)
    for index, length in zip(indices[1:], lengths[1:]):
        place = add(s.multiply(place, length), clamped(index, length))
    return st.reshape_to(st.broadcast_to(place, given), (math.prod(given),))


def last_writes(indices: Sequence[Value], lengths: Shape) -> Value:
    """For each position of some indices in C order, the last position that names the same row."""
    places = row_numbers(on_device(indices, lengths), lengths)
    count, rows = places.shape[0], math.prod(lengths[: len(indices)])
    turns = st.iota(size=count)
    if count <= _FEW_TO_COMPARE:
        same = s.equal(st.reshape_to(places, (count, 1)), places)
        return max_(select(same, turns, -1), axes=(1,))
    if rows > _DENSE * count:
        places, rows = _ranks(places), count
    return st.gather(st.scatter(turns, places, shape=(rows,), combine="max"), places)


def _ranks(places: Value) -> Value:
    """For each element of a vector, how many distinct ones are less."""
    order = argsort(places, axis=0)
    ordered = st.gather(places, order)
    before = st.gather(ordered, s.subtract(st.iota(size=places.shape[0]), 1))
    ranks = st.cumsum(cast(s.not_equal(ordered, before), INDEX), axis=0)
    return st.put(places, ranks, order, unique=True)


def _of_last_writes(ct: Value, indices: Sequence[Value], lengths: Shape) -> Value:
    given = index_shape(indices)
    if math.prod(given) <= 1 or 0 in lengths:
        return ct
    is_last = s.equal(last_writes(indices, lengths), st.iota(size=math.prod(given)))
    return select(st.reshape_to(is_last, given + (1,) * (len(ct.shape) - len(given))), ct, -0.0)


st.put.of_last_writes = _of_last_writes
