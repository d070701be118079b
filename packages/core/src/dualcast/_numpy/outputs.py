"""Stores a result in an existing array, as ``out=`` and ``+=`` do."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError, TracingError
from dualcast._base.types import broadcast_shapes
from dualcast._engine.boundary import lower
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import Tracer
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.structure import broadcast_to
from dualcast._engine.snapshots import private
from dualcast._numpy.conversion_errors import labelled_refusal
from dualcast._numpy.promotion import mask_of, value_of


def store_into(target: Any, result: Any, what: str, where: Any = True) -> Any:
    """Write ``result`` to the elements of ``target`` that ``where`` selects, and return it."""
    value = lower(result)
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise DTypeError(
            f"{what} cannot store {value.dtype} values in an array of {target.dtype}",
            "make the array with a float dtype, or write x = x + y",
        )
    if where is not True:
        old = lower(target)
        value = select(mask_of(where), cast(value, old.dtype), old)
    if broadcast_shapes([value.shape, target.shape], what) != target.shape:
        raise ShapeError(
            f"{what} cannot store a result of shape {value.shape} in an array of {target.shape}",
            "write x = x + y, which may change the shape",
        )
    if isinstance(target, Traced):
        target._assign(broadcast_to(private(cast(value, target.dtype)), target.shape))
    elif isinstance(value, Tracer):
        raise labelled_refusal() or TracingError(
            "a plain ndarray cannot be updated in place (a += t, or out=a) with a traced value: "
            "the derivative would be lost",
            "write a = a + t, or make the array with dualcast.numpy (import dualcast.numpy as np, "
            "then np.zeros(n) or np.array(a))",
        )
    else:
        np.copyto(target, value)
    return target


#: The reductions that NumPy computes in the dtype of ``out``, if that is the wider one.
WIDENED_BY_OUT: set[Any] = {
    *(np.sum, np.prod, np.cumsum, np.cumprod, np.cumulative_sum, np.cumulative_prod, np.trace),
    *(np.mean, np.var, np.std, np.median, np.ptp),
    *(np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean, np.nanvar, np.nanstd),
}


def widened_for(out: Any, array: Any) -> Any:
    """``array`` cast up to the dtype of ``out``, so that a reduction accumulates in that."""
    value = value_of(array)
    dtype = np.promote_types(value.dtype, getattr(out, "dtype", value.dtype))
    if dtype == value.dtype or dtype.kind != out.dtype.kind:
        return array
    return handle(cast(value, dtype))


def returned_in(out: Any, result: Any, name: str) -> Any:
    """Store a function's result in ``out``, which unlike a ufunc's must have the same shape."""
    if out is None:
        return result
    if isinstance(result, tuple):
        if not isinstance(out, tuple) or len(out) != len(result):
            raise ArgumentError(
                f"{name} has {len(result)} results", "give out= a tuple with an array for each"
            )
        return tuple(returned_in(*pair, name) for pair in zip(out, result))
    if np.shape(out) != result.shape:
        raise ShapeError(
            f"{name} gives shape {result.shape}, and out= has shape {np.shape(out)}",
            "give out= the result's shape",
        )
    return store_into(out, result, f"{name}(out=)")
