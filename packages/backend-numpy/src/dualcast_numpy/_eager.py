"""The primitives, one NumPy call at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast.extend import Key, as_index
from dualcast_numpy import _pool

Array: TypeAlias = Any  # an ndarray or a NumPy scalar


def _is_negative_zero(x: Array) -> Array:
    if x.itemsize > 8:
        return (x == 0) & np.signbit(x)
    return x.view(f"u{x.itemsize}") == 1 << (8 * x.itemsize - 1)


def _scale(a: Array, b: Array) -> Array:
    product = np.asarray(a * b)
    product += 0.0
    for factor in (a, b):
        unselected = _is_negative_zero(factor)
        if unselected.any():
            product = np.where(unselected, product.dtype.type(-0.0), product)
    return product[()]


def _select(condition: Array, a: Array, b: Array) -> Array:
    chosen: Array = np.where(condition, a, b)
    return chosen[()]


def _logistic(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _from_math(function: Callable[[float], float], pole: Callable[[float], float]) -> Any:
    """A function that NumPy lacks, with C's results in place of Python's exceptions."""

    def element(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.copysign(math.inf, pole(math.copysign(0.0, x)))
        except ValueError:
            return pole(x)

    def apply(x: Array) -> Array:
        values = np.fromiter(map(element, x.ravel().tolist()), np.float64, x.size)
        return values.astype(x.dtype).reshape(x.shape)[()]

    return apply


def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype.kind != "f":
        return np.add.reduce(x, axes, x.dtype)
    # NumPy adds pairwise only along contiguous trailing axes. Elsewhere a long sum would drift.
    pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
    if pairwise or x.itemsize >= 8 or math.prod(x.shape[axis] for axis in axes) <= 64:
        return np.add.reduce(x, axes, initial=-0.0 if x.size else 0.0)
    return np.add.reduce(x, axes, np.float64, initial=-0.0).astype(x.dtype)


def _update(x: Array, part: Array, key: Key) -> Array:
    result = np.array(x, order="C")
    result[as_index(key)] = part
    return result


def _clamped(indices: Sequence[Array], shape: Sequence[int]) -> tuple[Array, ...]:
    return tuple(np.minimum(np.maximum(i, 0), n - 1) for i, n in zip(indices, shape))


def _gather(x: Array, *indices: Array) -> Array:
    lead, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    if 0 in lead:  # only elements that are masked off, or that fail their check, get here
        return np.zeros(np.broadcast_shapes(*(i.shape for i in indices)) + rest, x.dtype)
    found = x[_clamped(indices, lead)]
    return found.copy() if rest and found.ndim == len(rest) else found  # scalar indices give a view


def flat_targets(indices: Sequence[Array], shape: Sequence[int]) -> Array:
    """The number of the row that each entry of a scatter goes to."""
    return np.asarray(np.ravel_multi_index(tuple(indices), shape[: len(indices)], mode="clip"))


def _scatter(x: Array, *indices: Array, shape: tuple[int, ...], combine: str) -> Array:
    result = _pool.empty(shape, x.dtype)
    if not result.size:
        return result
    rest, targets = shape[len(indices) :], flat_targets(indices, shape)
    x, targets = np.broadcast_to(x, targets.shape + rest).reshape(-1, *rest), targets.ravel()
    ufunc, start = (np.add, -0.0) if combine == "add" else (np.maximum, -1)
    if combine == "add" and (targets[1:] > targets[:-1]).all():  # as in x[arange(n), labels]
        result[...] = start
        result.reshape(-1, *rest)[targets] = x
        return result
    wide = np.promote_types(x.dtype, np.float64) if x.dtype.kind == "f" else x.dtype
    totals = result if wide == x.dtype else _pool.empty(shape, wide)
    totals[...] = start
    ufunc.at(totals.reshape(-1, *rest), targets, x.astype(wide, copy=False))
    result[...] = totals
    return result


def _put(x: Array, part: Array, *indices: Array, unique: bool) -> Array:
    result = np.array(x, order="C")
    if result.size:
        # NumPy writes in the order of the operands' memory, so they are made dense vectors.
        rest, targets = x.shape[len(indices) :], flat_targets(indices, x.shape).ravel()
        result.reshape(-1, *rest)[targets] = np.ascontiguousarray(part).reshape(-1, *rest)
    return result


def _fold(x: Array, axis: int) -> Array:
    count, size = x.shape[axis], x.shape[-1]
    result = np.full((*x.shape[:axis], count + size - 1, *x.shape[axis + 1 : -1]), -0.0, x.dtype)
    for offset in range(size):
        result[(slice(None),) * axis + (slice(offset, offset + count),)] += x[..., offset]
    return result


def _matmul(a: Array, b: Array) -> Array:
    # NumPy leaves BLAS for a far slower loop when an operand repeats its elements.
    a, b = (np.ascontiguousarray(x) if 0 in x.strides[-2:] else x for x in (a, b))
    return np.matmul(a, b)


#: The functions that NumPy lacks. They take a Python call for each element.
FROM_MATH = {
    "erf": _from_math(math.erf, lambda x: math.nan),
    "erfc": _from_math(math.erfc, lambda x: math.nan),
    "lgamma": _from_math(math.lgamma, lambda x: math.inf),
    "gamma": _from_math(math.gamma, lambda x: math.copysign(math.inf, x) if x == 0 else math.nan),
}

_OPS: dict[str, Callable[..., Array]] = {
    "scale": _scale,
    "select": _select,
    "convert": lambda x, dtype: x.astype(dtype),
    "stop_gradient": lambda x: x,
    "logistic": _logistic,
    **FROM_MATH,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": lambda x, key: x[as_index(key)],
    "update": _update,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "gather": _gather,
    "scatter": _scatter,
    "put": _put,
    "windows": lambda x, axis, size: np.lib.stride_tricks.sliding_window_view(x, size, axis),
    "fold": _fold,
    "iota": lambda size: np.arange(size, dtype=np.int64),
    "sum": _sum,
    "cumsum": lambda x, axis: np.cumsum(x, axis, x.dtype),
    "max": lambda x, axes: np.maximum.reduce(x, axes),
    "min": lambda x, axes: np.minimum.reduce(x, axes),
    "argmax": lambda x, axis: np.argmax(x, axis),
    "argmin": lambda x, axis: np.argmin(x, axis),
    "argsort": lambda x, axis: np.argsort(x, axis, kind="stable"),
    "matmul": _matmul,
}


def find_op(name: str) -> Callable[..., Array] | None:
    """Every elementwise primitive that is not in the table is NumPy's ufunc of that name."""
    own = getattr(np, name, None)
    return _OPS.get(name, own if isinstance(own, np.ufunc) else None)
