"""What ``numpy.linalg`` accepts as matrices, and how it gives its results."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError
from dualcast._base.types import Value
from dualcast._engine.boundary import as_result
from dualcast._engine.complex_pairs import flat_parts
from dualcast._engine.ops.chain import add, cast
from dualcast._engine.ops.scalar import square
from dualcast._numpy.linalg.primitives.library import LinAlgError
from dualcast._numpy.promotion import value_of


def floating(*items: Any) -> list[Value]:
    """Values in one of LAPACK's four dtypes. Integers count as float64."""
    values = [*map(value_of, items)]
    dtypes = [x.dtype if x.dtype.kind in "fc" else np.dtype(np.float64) for x in values]
    for dtype in dtypes:
        if dtype.char not in "fdFD":
            raise DTypeError(
                f"array type {dtype} is unsupported in linalg",
                "convert it with .astype(np.float32) or .astype(np.float64)",
            )
    return [cast(x, np.result_type(*dtypes)) for x in values]


def require_matrices(a: Value, *, square: bool = False, stacked: bool = True) -> Value:
    if len(a.shape) < 2 or (len(a.shape) > 2 and not stacked):
        raise LinAlgError(
            f"{len(a.shape)}-dimensional array given. Array must be "
            f"{'at least ' * stacked}two-dimensional",
            "make it a matrix, with a[:, None] or np.diag(a)"
            if len(a.shape) < 2
            else "map over the stack with dc.vmap",
        )
    if square and a.shape[-2] != a.shape[-1]:
        raise LinAlgError(
            f"Last 2 dimensions of the array must be square, and its shape is {a.shape}",
            "for other matrices there are np.linalg.lstsq, pinv, svd and qr",
        )
    return a


def matrices(a: Any, *, square: bool = False) -> Value:
    return require_matrices(floating(a)[0], square=square)


def squared_magnitude(x: Value) -> Value:
    return functools.reduce(add, map(square, flat_parts([x])))


def result(value: Value) -> Any:
    """What the user gets for a value that nobody else holds."""
    return as_result(value, fresh=True)


def named(function: Any, values: Iterable[Value]) -> Any:
    """Results in the named tuple that a function of NumPy's gives, which has no public name."""
    return type(function(np.ones((1, 1))))(*map(result, values))
