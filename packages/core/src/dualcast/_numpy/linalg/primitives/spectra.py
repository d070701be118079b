"""Eigenvalues, singular values and their vectors.

A vector whose value ties with another has no derivative, and gets NaN. The others keep theirs.
"""

from __future__ import annotations

import numpy as np

from dualcast._base.types import ArrayType, Value, is_complex, real_dtype
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.complexes import conj, real, scaled
from dualcast._engine.ops.scalar import absolute, less_equal, sqrt, stop_gradient
from dualcast._engine.ops.structure import concat, zeros
from dualcast._numpy.linalg.primitives import phases
from dualcast._numpy.linalg.primitives.calls import Linearized
from dualcast._numpy.linalg.primitives.library import library
from dualcast._numpy.linalg.primitives.matrices import (
    MatrixCall,
    adjoint,
    as_column,
    as_matrix,
    as_row,
    columns,
    epsilon,
    largest,
    nowhere,
    product,
    rows,
    summed,
    undefined,
)
from dualcast._numpy.linalg.primitives.ties import gaps, negligible, safe_reciprocal, tie_averaged


def _anchor(v: Value, last: bool = False) -> Value:
    """The row in which LAPACK's complex vectors are real."""
    n = v.shape[-2]
    return rows(v, range(n)[-1:] if last else range(n)[:1])


class HermitianEigen(MatrixCall):
    """``eigh(a, vectors=, upper=)`` of a whole Hermitian matrix: sorted values, then any vectors.

    ``upper`` only makes NumPy choose the vectors' signs as it does with ``UPLO="U"``.
    """

    def types(self, a: ArrayType, vectors: bool, upper: bool) -> list[ArrayType]:
        values = ArrayType(a.shape[:-1], real_dtype(a.dtype))
        return [values, a] if vectors else [values]

    def compute(self, a: Value, vectors: bool, upper: bool) -> list[Value]:
        if not vectors:
            return library("linalg.eigvalsh", a, UPLO="LU"[upper])
        w, v = library("linalg.eigh", a, UPLO="LU"[upper])
        return [w, v * phases.to_real(_anchor(v, upper)) if phases.unaligned(v) else v]

    def linearize(self, a: Value, vectors: bool, upper: bool) -> Linearized:
        w, v = self(a, vectors=True, upper=upper)

        def push(da: Value) -> list[Value]:
            moved = product(da, v)
            dw = tie_averaged(real(summed(scaled(moved, conj(v)), -2)), w)
            if not vectors:
                return [dw]
            factors, tied = gaps(w)
            dv = product(v, scaled(product(adjoint(v), moved), factors))
            if is_complex(a):
                dv = dv + phases.correction(v, _anchor(v, upper), _anchor(dv, upper))
            return [dw, undefined(dv, as_row(tied), da)]

        return [w, v] if vectors else [w], push


def with_further_columns(
    tangent: Value, basis: Value, moved: Value, deficient: Value, da: Value
) -> Value:
    """The tangent of a square ``basis``, from that of its first columns.

    Only the span of the other columns is defined, so theirs is NaN unless that is a real line. Its
    vector turns to stay orthogonal to the first columns, which leave their span as ``moved`` does.
    """
    m, n = tangent.shape[-2:]
    if m == n + 1 and not is_complex(basis):
        along = product(adjoint(moved), columns(basis, range(n, m)))
        further = undefined(-product(columns(basis, range(n)), along), as_matrix(deficient), da)
    else:
        further = undefined(zeros(ArrayType((*basis.shape[:-1], m - n), basis.dtype)), np.True_, da)
    return concat(tangent, further, axis=len(basis.shape) - 1)


class SingularValues(MatrixCall):
    """``svd(a, mode=)``: ``u, s, vh`` if "reduced" or "complete", and ``s`` if "values"."""

    def types(self, a: ArrayType, mode: str) -> list[ArrayType]:
        (*lead, m, n), dtype = a
        s = ArrayType((*lead, min(m, n)), real_dtype(dtype))
        left, right = (m, n) if mode == "complete" else (min(m, n),) * 2
        u, vh = ArrayType((*lead, m, left), dtype), ArrayType((*lead, right, n), dtype)
        return [s] if mode == "values" else [u, s, vh]

    def compute(self, a: Value, mode: str) -> list[Value]:
        if mode == "values":
            return library("linalg.svdvals", a)
        u, s, vh = library("linalg.svd", a, full_matrices=mode == "complete")
        if phases.unaligned(u):
            turn = phases.to_real(_anchor(adjoint(vh) if a.shape[-2] >= a.shape[-1] else u))
            u, vh = phases.rotated(u, turn), adjoint(phases.rotated(adjoint(vh), turn))
        return [u, s, vh]

    def linearize(self, a: Value, mode: str) -> Linearized:
        u, s, vh = self(a, mode="reduced" if mode == "values" else mode)

        def push(da: Value) -> list[Value]:
            if a.shape[-2] >= a.shape[-1]:
                return _of_tall(a, u, s, adjoint(vh), da, mode, is_adjoint=False)
            return _of_tall(adjoint(a), adjoint(vh), s, u, adjoint(da), mode, is_adjoint=True)

        return [s] if mode == "values" else [u, s, vh], push


def _of_tall(
    a: Value, basis: Value, s: Value, v: Value, da: Value, mode: str, is_adjoint: bool
) -> list[Value]:
    """The tangents of the outputs of the SVD of ``a``, or with ``is_adjoint`` of its adjoint."""
    m, n = a.shape[-2:]
    u, moved = columns(basis, range(n)), product(da, v)
    ds, is_zero = tie_averaged(real(summed(scaled(moved, conj(u)), -2)), s), negligible(s, s)
    if mode == "values":
        return [_flat_at_zero(ds, is_zero, a, u, s, v)]
    inner, (factors, tied) = product(adjoint(u), moved), gaps(s)
    # A real square matrix's one zero value passes smoothly through 0, together with its vectors.
    loose = tied if m == n and not is_complex(a) else tied | is_zero
    ds = _flat_at_zero(ds, is_zero & loose, a, u, s, v)
    sums = as_row(s) + as_column(s)
    stretch = scaled(inner + adjoint(inner), factors / 2)
    twist = scaled(inner - adjoint(inner), safe_reciprocal(2 * sums, negligible(sums, s)))
    du, dv = product(u, stretch + twist), product(v, stretch - twist)
    if m > n:
        du = du + scaled(moved - product(u, inner), as_row(safe_reciprocal(s, is_zero)))
    if is_complex(a):
        anchors = _anchor(v), _anchor(dv)
        du, dv = du + phases.correction(u, *anchors), dv + phases.correction(v, *anchors)
    du = undefined(du, as_row(loose), da)
    dv = undefined(dv, as_row(tied), da)
    if mode == "complete" and m > n:
        moved = scaled(moved, as_row(safe_reciprocal(s, is_zero)))
        du = with_further_columns(du, basis, moved, largest(is_zero), da)
    return [dv, ds, adjoint(du)] if is_adjoint else [du, ds, adjoint(dv)]


def _flat_at_zero(ds: Value, among: Value, a: Value, u: Value, s: Value, v: Value) -> Value:
    """Slope 0, as ``abs`` has, for those values that rounding the matrix's entries could make 0."""
    if nowhere(among):
        return ds
    rounding = summed(absolute(u) * product(absolute(a), absolute(v)), -2) * (4 * epsilon(s))
    # This 0 has an infinite slope, so a second derivative is NaN rather than short of a term.
    zero = sqrt(s - stop_gradient(s))
    return scaled(ds, select(among & less_equal(s, rounding), zero, 1.0))


eigh, svd = HermitianEigen("eigh"), SingularValues("svd")
