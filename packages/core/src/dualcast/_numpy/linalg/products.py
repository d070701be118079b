"""The products of ``numpy.linalg``, and its spellings of functions in ``numpy`` itself."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._engine.boundary import as_result
from dualcast._engine.ops.structure import broadcast_to
from dualcast._numpy.dispatch import implements
from dualcast._numpy.linalg.operands import require_matrices
from dualcast._numpy.linalg.primitives.matrices import identity
from dualcast._numpy.linalg.systems import inv
from dualcast._numpy.promotion import operand, value_of
from dualcast._numpy.views import as_handle


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(operand(x1), operand(x2))


@implements(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(operand(x1), operand(x2), axes)


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(operand(x), offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.sum(diagonal(x, offset=offset), -1, dtype)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    shapes = [value_of(x).shape for x in (x1, x2)]
    if any(len(shape) != 1 for shape in shapes):
        raise ShapeError(
            f"linalg.outer takes two vectors, not shapes {shapes[0]} and {shapes[1]}",
            "use np.outer, which flattens its arguments",
        )
    return np.outer(operand(x1), operand(x2))


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    lengths = [np.size(as_handle(x), axis) for x in (x1, x2)]
    if lengths != [3, 3]:
        raise ShapeError(
            f"linalg.cross needs vectors of length 3, not {lengths[0]} and {lengths[1]}",
            "in the plane, write a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]",
        )
    return np.cross(operand(x1), operand(x2), axis=axis)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    value = require_matrices(value_of(a), square=True)
    try:
        n = operator.index(n)
    except TypeError:
        raise DTypeError(
            "the exponent of matrix_power must be a known integer",
            "for other powers of a symmetric matrix, go through np.linalg.eigh",
        ) from None
    if n == 0:
        return as_result(broadcast_to(identity(value), value.shape))
    square: Any = inv(a) if n < 0 else as_handle(a)
    power = None
    for place, digit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if place else square
        if digit == "1":
            power = square if power is None else power @ square
    return power


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    if len(arrays) < 2:
        raise ArgumentError("multi_dot expects at least two arrays", "use a single array as it is")
    first, *middle, last = chain = [*map(operand, arrays)]
    if not middle:
        return np.dot(first, last)
    shapes = [(1, *x.shape) if np.ndim(x) == 1 else np.shape(x) for x in (first, last.T)]
    for x in chain[np.ndim(first) == 1 : len(chain) - (np.ndim(last) == 1)]:
        require_matrices(value_of(x), stacked=False)
    sizes = [shapes[0][0], *(x.shape[0] for x in chain[1:]), shapes[1][0]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The fewest multiplications for a part of the chain, and where to split it for that."""
        ends = sizes[start] * sizes[stop]
        costs = [
            (cheapest(start, k)[0] + cheapest(k, stop)[0] + ends * sizes[k], k)
            for k in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    def multiplied(start: int, stop: int) -> Any:
        split = cheapest(start, stop)[1]
        return (
            chain[start] if split == start else multiplied(start, split) @ multiplied(split, stop)
        )

    return multiplied(0, len(chain))
