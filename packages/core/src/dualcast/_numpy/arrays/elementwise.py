"""NumPy's elementwise functions that are not ufuncs, and its comparisons of whole arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._base.types import is_complex
from dualcast._engine.boundary import as_result
from dualcast._engine.complex_pairs import partwise
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops.chain import select
from dualcast._numpy.arrays.creation import as_array
from dualcast._numpy.dispatch import call_on_plain_arrays, implements
from dualcast._numpy.outputs import store_into
from dualcast._numpy.promotion import (
    as_dtype,
    inexact_handle,
    mask_of,
    operand,
    refuse_where,
    result_dtype,
    truth,
    value_of,
)
from dualcast._numpy.views import as_handle, as_lengths, as_order, broadcast_arrays

#: Bounds of these types leave a float array's dtype as it is.
_KEEP_FLOATS = frozenset({int, float, type(None)})


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return call_on_plain_arrays(np.nonzero, [condition], {})
    if x is None or y is None:
        raise ArgumentError("where got only one of its two choices", "write np.where(c, x, y)")
    choices = [operand(x), operand(y)]
    dtype = result_dtype(choices)
    values = [as_dtype(choice, dtype) for choice in choices]
    return as_array(select(truth(value_of(condition)), *values), fresh=True)


@implements(np.select)
def select_(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(
            f"select got {len(condlist)} conditions and {len(choicelist)} choices",
            "give one choice for each condition",
        )
    choices = [operand(choice) for choice in (*choicelist, default)]
    dtype = result_dtype(choices)
    result = as_dtype(choices.pop(), dtype)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = select(mask_of(condition), as_dtype(choice, dtype), result)
    return as_array(result, fresh=True)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = inexact_handle(x) * np.pi
    # Near 0 the derivative of sin(x) / x suffers cancellation, so the Taylor series is used.
    near = abs(angle) < 0.5
    far, small = where(near, 1, angle), where(near, angle, 0)
    series: Any = 1
    for k in range(16, 0, -2):
        series = 1 - series * small * small / (k * (k + 1))
    return where(near, series, np.sin(far) / far)[()]


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ArgumentError("clip got its bounds twice", "give a_min and a_max, or min and max")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = handle(value_of(a))
    if x.dtype.kind in "iu":  # NumPy ignores a Python int bound outside the dtype's range
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if x.dtype.kind != "f" or not _KEEP_FLOATS.issuperset((type(low), type(high))):
        # All three promote together: two at a time, a mask and an int would make an int64 first.
        low, high = (None if bound is None else operand(bound) for bound in (low, high))
        x = handle(as_dtype(x, result_dtype([y for y in (x, low, high) if y is not None])))
    result = x.copy() if low is None else np.maximum(x, low)
    return result if high is None else np.minimum(result, high)


def _on_each_part(function: Callable[[Traced], Any], z: Traced) -> Any:
    return as_result(partwise(lambda part: value_of(function(handle(part))), z._now), fresh=True)


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    x = as_handle(a)
    if is_complex(x):
        return _on_each_part(lambda part: round_(part, decimals), x)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x.copy()
    if decimals == 0:
        return np.rint(x)
    factor = 10.0 ** abs(decimals)
    rounded = np.rint(x * factor) / factor if decimals > 0 else np.rint(x / factor) * factor
    return rounded.astype(x.dtype, copy=False)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy and np.ndim(x) and not isinstance(x, (list, tuple)):
        return store_into(x, nan_to_num(x, True, nan, posinf, neginf), "nan_to_num(copy=False)")
    x = as_handle(x)
    if is_complex(x):
        return _on_each_part(lambda p: nan_to_num(p, nan=nan, posinf=posinf, neginf=neginf), x)
    if x.dtype.kind != "f":
        return x.copy()
    limits = np.finfo(x.dtype)
    result = where(np.isnan(x), nan, x)
    result = where(x == np.inf, limits.max if posinf is None else posinf, result)
    result = where(x == -np.inf, limits.min if neginf is None else neginf, result).astype(x.dtype)
    return result if x.shape else result[()]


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


implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
implements(np.isreal)(lambda x: np.imag(as_handle(x)) == 0)
implements(np.iscomplex)(lambda x: np.imag(as_handle(x)) != 0)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operand(a), operand(b) * 1.0
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return as_result(value_of(np.all(isclose(a, b, rtol, atol, equal_nan))), weak=True)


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
