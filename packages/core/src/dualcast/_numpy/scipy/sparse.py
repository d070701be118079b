"""A constant ``scipy.sparse`` matrix times a traced array."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from dualcast._backend.places import here
from dualcast._base.errors import NoRuleError
from dualcast._base.libraries import module_of
from dualcast._base.types import Value, is_inexact
from dualcast._engine.boundary import as_result
from dualcast._engine.levels import Tracer
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.reductions import matmul_mismatch
from dualcast._engine.ops.structure import move_axis, slice_axis
from dualcast._engine.placement import placing
from dualcast._engine.stage import folded
from dualcast._numpy.linalg.primitives.sparse import by_indexing, by_scipy
from dualcast._numpy.promotion import value_of

_OPERATORS: dict[np.ufunc, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.matmul: operator.matmul,
}


def _no_rule(what: str) -> NoRuleError:
    return NoRuleError(
        f"{what} has no rule: only the product of a constant matrix and a traced array has",
        "write s * (A @ x), not (s * A) @ x; for anything else use A.toarray()",
    )


def for_scipy(value: Value | None) -> np.ndarray[Any, Any] | None:
    """What ``__array__`` returns when SciPy's sparse product calls it, and otherwise None.

    In ``A @ x``, SciPy first converts ``x``. It leaves the product to ``x.__rmatmul__`` only if
    that gives an array of one object, as it does for types that NumPy does not know. Should it
    ever ask from another function, the conversion is refused as usual.
    """
    caller = sys._getframe(1).f_back
    if caller is None or not module_of(caller).startswith("scipy.sparse._"):
        return None
    name = caller.f_code.co_name
    if name == "dot":  # COO's, which refuses an object, and then applies @
        return np.empty(0)
    if name in ("_matmul_dispatch", "_mul_dispatch"):
        return np.empty((), object)
    if value is not None and isinstance(folded(value), Tracer) and is_inexact(value):
        raise _no_rule("this use of a traced value in scipy.sparse")
    return None


@placing
def sparse_operator(ufunc: np.ufunc, x: Any, matrix: Any, matrix_first: bool) -> Any:
    """An operator between an array and a sparse matrix."""
    value = value_of(x)
    star = ufunc is np.multiply and sys.modules["scipy.sparse"].isspmatrix(matrix)
    if not (ufunc is np.matmul or star) or not value.shape or matrix.ndim > 2:
        if isinstance(value, (np.ndarray, np.generic)) and ufunc in _OPERATORS:  # a constant
            plain = value.item() if x._weak else value
            return _OPERATORS[ufunc](*[matrix, plain][:: 1 if matrix_first else -1])
        raise _no_rule(f"{ufunc.__name__} of a traced {value.shape} and a sparse {matrix.shape}")
    # The axis of each that the product sums over.
    axis = max(len(value.shape) - 2, 0) if matrix_first else len(value.shape) - 1
    if value.shape[axis] != matrix.shape[-1 if matrix_first else 0]:
        raise matmul_mismatch(*[matrix.shape, value.shape][:: 1 if matrix_first else -1])
    if matrix.ndim == 1:
        row = _product(matrix.reshape(1, matrix.shape[0]), value, axis)
        return as_result(slice_axis(row, axis, 0))
    return as_result(_product(matrix if matrix_first else matrix.T, value, axis), fresh=True)


def _product(matrix: Any, x: Value, axis: int) -> Value:
    """The matrix applied to each vector along an axis."""
    dtype = np.result_type(matrix.dtype, x.dtype)
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # as SciPy, which lacks it
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    x = move_axis(cast(x, dtype), axis, 0)
    multiply = by_scipy if here.get() is None and is_inexact(x) else by_indexing
    return move_axis(multiply(matrix, x), 0, axis)
