"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._base.types import Value, real_dtype
from dualcast._engine.handles import handle
from dualcast._engine.levels import known
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.reductions import any_
from dualcast._engine.ops.scalar import equal, less, stop_gradient
from dualcast._engine.ops.structure import broadcast_to, reshape_to, transpose, without
from dualcast._numpy.dispatch import implements
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.linalg.decompositions import singular_values
from dualcast._numpy.linalg.operands import (
    floating,
    matrices,
    named,
    require_matrices,
    result,
    squared_magnitude,
)
from dualcast._numpy.linalg.primitives import determinants, pseudoinverse, spectra, systems
from dualcast._numpy.linalg.primitives.library import LinAlgError
from dualcast._numpy.linalg.primitives.matrices import (
    as_column,
    columns,
    epsilon,
    largest,
    product,
    summed,
)
from dualcast._numpy.linalg.primitives.matrices import hermitian as completed
from dualcast._numpy.promotion import as_dtype, as_integer, flattened, operand, truth, value_of

_ABSENT: Any = object()
_DOUBLE_EPSILON = float(np.finfo(np.float64).eps)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = floating(a, b)
    require_matrices(a, square=True)
    if b.shape[-2:][:1] != a.shape[-1:]:
        raise ShapeError(
            f"solve cannot take a right-hand side of shape {b.shape} for a matrix of {a.shape}",
            "give b the shape (n,) or (..., n, k); for a stack of vectors, write "
            "np.linalg.solve(a, b[..., None])[..., 0]",
        )
    if len(b.shape) > 1:
        return result(systems.solution(a, b))
    return result(reshape_to(systems.solution(a, as_column(b)), a.shape[:-1]))


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return result(*systems.inv(matrices(a, square=True)))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return result(*determinants.det(matrices(a, square=True)))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return named(np.linalg.slogdet, determinants.slogdet(matrices(a, square=True)))


def _as_square(a: Value, split: int) -> Value:
    rows, others = math.prod(a.shape[:split]), math.prod(a.shape[split:])
    if rows != others:
        raise LinAlgError(
            f"a tensor of shape {a.shape} is not square when it is split before axis {split}",
            "the lengths before that axis and from it must have equal products",
        )
    return handle(reshape_to(a, (rows, rows)))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = floating(a, b)
    if axes is not None:
        last = axis_indices(axes, len(a.shape))
        a = transpose(a, axes=without(tuple(range(len(a.shape))), last) + last)
    x = solve(_as_square(a, len(b.shape)), handle(flattened(b)))
    return x.reshape(a.shape[len(b.shape) :])


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    if as_integer(ind, "ind") <= 0:
        raise ArgumentError(f"ind={ind} is invalid", "give the number of leading axes, from 1")
    a = value_of(a)
    return inv(_as_square(a, ind)).reshape(a.shape[ind:] + a.shape[:ind])


def _threshold(given: Any, a: Value) -> Value:
    """A tolerance, as a real number for each matrix. Results are piecewise constant in it."""
    return stop_gradient(as_dtype(operand(given), real_dtype(a.dtype)))


def _require_one(**options: bool) -> None:
    if all(options.values()):
        raise ArgumentError(f"{' and '.join(options)} cannot both be set", "leave one out")


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _ABSENT) -> Any:
    _require_one(rcond=rcond is not None, rtol=rtol is not _ABSENT)
    a = matrices(a, square=hermitian)
    if rcond is None:
        usual = 1e-15 if rtol is _ABSENT else max(a.shape[-2:]) * epsilon(a)
        rcond = usual if rtol is _ABSENT or rtol is None else rtol
    cutoff = broadcast_to(_threshold(rcond, a), a.shape[:-2])
    return result(pseudoinverse.pinv(completed(a) if hermitian else a, cutoff)[0])


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, given = floating(a, b)
    b = as_column(given) if len(given.shape) == 1 else given
    (m, n), (height, _) = (require_matrices(x, stacked=False).shape for x in (a, b))
    if m != height:
        raise LinAlgError(
            f"Incompatible dimensions: a has shape {a.shape} and b has {given.shape}",
            "give b one row for each row of a",
        )
    cutoff = _threshold(_DOUBLE_EPSILON * max(m, n) if rcond is None else rcond, a)
    cutoff = select(less(0, cutoff) & less(cutoff, 1), cutoff, _DOUBLE_EPSILON / 2)  # as LAPACK
    _, kept, x = pseudoinverse.lstsq(a, cutoff, b)
    rank = summed(cast(kept, np.dtype(np.int32)), -1)
    outs = reshape_to(x, (n, *given.shape[1:])), _residuals(a, x, b, equal(rank, n)), rank
    return *map(result, outs), result(*spectra.svd(a, mode="values"))


def _residuals(a: Value, x: Value, b: Value, full_rank: Value) -> Value:
    """Empty for a deficient rank, as in NumPy; NaN under jit and vmap, where shapes are fixed."""
    misses = product(a, x) - b
    squares, decided = summed(squared_magnitude(misses), -2), known(full_rank)
    if a.shape[0] <= a.shape[1] or (decided is not None and not decided):
        return columns(squares, range(0))
    return squares * select(full_rank, squares.dtype.type(1), np.nan)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    _require_one(tol=tol is not None, rtol=rtol is not None)
    if len(value_of(A).shape) < 2:
        return result(cast(any_(truth(value_of(A))), np.dtype(np.int64)))
    a = stop_gradient(matrices(A))
    s = singular_values(a, hermitian)
    if tol is None:
        share = _threshold(max(a.shape[-2:]) * epsilon(a) if rtol is None else rtol, a)
        tol = handle(largest(s) * share)
    return result(summed(cast(less(as_column(_threshold(tol, a)), s), np.dtype(np.int64)), -1))
