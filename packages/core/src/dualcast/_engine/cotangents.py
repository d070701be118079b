"""Adds the cotangent of a read to that of the whole array, at the cost of what was read."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualcast._base.types import Value
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.repeats import index_shape, last_writes


def added_to_slice(total: Value, ct: Value, key: st.Key) -> Value:
    """``total + update(zeros, ct, key)``."""
    return st.update(total, add(st.slice_(total, key=key), ct), key=key)


def added_at(total: Value, ct: Value, indices: Sequence[Value]) -> Value:
    """``total + scatter(ct, *indices)``."""
    count, shape = math.prod(index_shape(indices)), ct.shape
    if count > 1:  # the last of each set of repeats gets their sum, and it is the write that wins
        rows = st.reshape_to(ct, (count, *total.shape[len(indices) :]))
        ct = st.scatter(rows, last_writes(indices, total.shape), shape=rows.shape, combine="add")
    part = add(st.gather(total, *indices), st.reshape_to(ct, shape))
    return st.put(total, part, *indices, unique=count <= 1)
