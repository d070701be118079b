"""What each primitive means, in plain NumPy, and how close a backend must come to that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._conformance.case import Array
from dualcast._ir.primitive import Params


class Expected(NamedTuple):
    value: Array
    #: The error allowed in each element.
    allowed: Array = 0
    #: Whether a zero must have the right sign.
    signed_zeros: bool = True


def _as_slices(key: Sequence[int | range]) -> tuple[Any, ...]:
    return np.ix_(*[np.array(item, int, ndmin=1) for item in key])


def _slice(x: Array, key: Sequence[int | range]) -> Array:
    return x[_as_slices(key)].reshape([len(item) for item in key if isinstance(item, range)])


def _update(x: Array, part: Array, key: Sequence[int | range]) -> Array:
    result = x.copy()
    result[_as_slices(key)] = part.reshape(result[_as_slices(key)].shape)
    return result


def _clamped(indices: Sequence[Array], shape: Sequence[int]) -> tuple[Array, ...]:
    return tuple(np.clip(index, 0, length - 1) for index, length in zip(indices, shape))


def _gather(x: Array, *indices: Array) -> Array:
    if 0 in x.shape[: len(indices)]:
        return np.zeros(np.broadcast(*indices).shape + x.shape[len(indices) :], x.dtype)
    return x[_clamped(indices, x.shape)]


def _scatter(x: Array, *indices: Array, shape: tuple[int, ...], combine: str) -> Array:
    result = np.full(shape, -0.0 if combine == "add" else -1, x.dtype)
    if result.size:
        (np.add if combine == "add" else np.maximum).at(result, _clamped(indices, shape), x)
    return result


def _put(x: Array, part: Array, *indices: Array, unique: bool) -> Array:
    result, places = x.copy(), np.broadcast_arrays(*_clamped(indices, x.shape))
    for turn in np.ndindex(*places[0].shape) if x.size else ():
        result[tuple(place[turn] for place in places)] = part[turn]
    return result


def _fold(x: Array, axis: int) -> Array:
    runs = np.moveaxis(x, (axis, -1), (0, 1))
    result = np.full((len(runs) + x.shape[-1] - 1, *runs.shape[2:]), -0.0, x.dtype)
    for start, run in enumerate(runs):
        result[start : start + len(run)] += run
    return np.moveaxis(result, 0, axis)


def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    return np.add.reduce(x, axes, x.dtype, initial=x.dtype.type(-0.0 if x.size else 0))


def _scale(a: Array, b: Array) -> Array:
    unselected = ((a == 0) & np.signbit(a)) | ((b == 0) & np.signbit(b))
    return np.where(unselected, a.dtype.type(-0.0), a * b + 0)


def _from_math(function: Callable[[float], float], at_pole: float) -> Callable[[Array], Array]:
    """With C's results in place of Python's exceptions."""

    def element(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.copysign(math.inf, x) if x == 0 and function is math.gamma else at_pole

    return lambda x: np.vectorize(element, otypes=[float])(x.astype(float))


#: A primitive that is not in this table is NumPy's function of that name.
_MEANINGS: dict[str, Callable[..., Array]] = {
    "scale": _scale,
    "select": np.where,
    "convert": lambda x, dtype: x.astype(dtype),
    "stop_gradient": lambda x: x,
    "logistic": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": _from_math(math.erf, math.nan),
    "erfc": _from_math(math.erfc, math.nan),
    "lgamma": _from_math(math.lgamma, math.inf),
    "gamma": _from_math(math.gamma, math.nan),
    "iota": lambda size: np.arange(size, dtype=np.int64),
    "broadcast": np.broadcast_to,
    "windows": lambda x, axis, size: np.lib.stride_tricks.sliding_window_view(x, size, axis),
    "slice": _slice,
    "update": _update,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "gather": _gather,
    "scatter": _scatter,
    "put": _put,
    "fold": _fold,
    "sum": _sum,
    "cumsum": lambda x, axis: np.cumsum(x, axis, x.dtype),
    "max": lambda x, axes: x.max(axes),
    "min": lambda x, axes: x.min(axes),
    "argmax": lambda x, axis: x.argmax(axis).astype(np.int64),
    "argmin": lambda x, axis: x.argmin(axis).astype(np.int64),
    "argsort": lambda x, axis: x.argsort(axis, kind="stable").astype(np.int64),
}

#: The error allowed, in ULP. Other elementwise primitives are exact.
ULPS = {
    **dict.fromkeys(["divide", "sqrt"], 3),  # as OpenCL allows
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp"], 8),
    **dict.fromkeys(["sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot"], 8),
    **dict.fromkeys(["tanh", "arcsinh", "arccosh", "arctanh", "logistic"], 8),
    **dict.fromkeys(["cbrt", "power", "erf", "erfc"], 16),
    **dict.fromkeys(["sinh", "cosh"], 32),  # libraries take exp(x - log 2), lest it overflow
    **dict.fromkeys(["lgamma", "gamma"], 32),  # Python's own are some 10 ULP out
}
#: Sums may be in any order. Their error is relative to the sum of the terms' magnitudes.
_SUMS, _SUM_ULPS = {"sum", "cumsum", "scatter", "fold", "matmul"}, 8
#: These cancel near their zeros, so their error is relative to at least 1.
_CANCELLING = {"logaddexp", "lgamma"}
_EITHER_ZERO = {"maximum", "minimum", "max", "min", "matmul", *_CANCELLING}


def expected_of(name: str, args: Sequence[Array], params: Params) -> Expected:
    function, signed = _MEANINGS.get(name) or getattr(np, name), name not in _EITHER_ZERO
    if not args or args[0].dtype.kind != "f" or not (name in ULPS or name in _SUMS):
        return Expected(np.asarray(function(*args, **params)), 0, signed)
    dtype = args[0].dtype
    wider = np.longdouble if dtype.itemsize == 8 else np.float64
    wide = [x.astype(wider) if x.dtype == dtype else x for x in args]
    value = np.asarray(function(*wide, **params))
    if name in _SUMS:
        sizes = [np.nan_to_num(abs(x), posinf=0) if x.dtype == wider else x for x in wide]
        size, ulps = function(*sizes, **params), _SUM_ULPS
    else:
        least = 1 if name in _CANCELLING else np.finfo(dtype).smallest_normal
        size, ulps = np.maximum(np.abs(value), least), ULPS[name]
    return Expected(value.astype(dtype), ulps * float(np.finfo(dtype).eps) * size, signed)
