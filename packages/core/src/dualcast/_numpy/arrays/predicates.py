"""Functions that only ask something about an array, and give booleans or indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._engine.boundary import as_result
from dualcast._numpy.dispatch import implements
from dualcast._numpy.promotion import refuse_where, value_of
from dualcast._numpy.views import as_handle, as_lengths, as_order, broadcast_arrays, constant

implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
implements(np.isreal)(lambda x: np.imag(as_handle(x)) == 0)
implements(np.iscomplex)(lambda x: np.imag(as_handle(x)) != 0)


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_handle(a1), as_handle(a2)
    if a.shape != b.shape:
        return False
    equal = np.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)
    return as_result(value_of(equal), weak=True)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    try:
        return array_equal(*broadcast_arrays(a1, a2))
    except ShapeError:
        return False


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    order = as_order(order, ("C", "F"))
    places, lengths = as_handle(indices), as_lengths(shape)
    cause = f"the index {{}} is out of bounds for shape {lengths}"
    outside = (places < 0) | (places >= math.prod(lengths))
    refuse_where(outside, cause, "pass positions in the flattened array", places._now)
    places = places.astype(np.intp, casting="same_kind")
    faster = [lengths[i + 1 :] if order == "C" else lengths[:i] for i in range(len(lengths))]
    return tuple(places // math.prod(rest) % n for rest, n in zip(faster, lengths))


def _indices_from(function: Any, arr: Any, *offset: int) -> tuple[Any, ...]:
    found = function(np.broadcast_to(0, as_handle(arr).shape), *offset)
    return tuple(as_result(constant(x)._now) for x in found)


implements(np.diag_indices_from)(lambda arr: _indices_from(np.diag_indices_from, arr))
implements(np.tril_indices_from)(lambda arr, k=0: _indices_from(np.tril_indices_from, arr, k))
implements(np.triu_indices_from)(lambda arr, k=0: _indices_from(np.triu_indices_from, arr, k))
implements(np.fix)(lambda x: np.trunc(x))
