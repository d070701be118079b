"""The pseudoinverse and least squares. Unlike their SVD, they are smooth where its values tie."""

from __future__ import annotations

import numpy as np

from dualcast._backend.places import place_of
from dualcast._base.types import BOOL, ArrayType, Value, real_dtype
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.complexes import scaled
from dualcast._engine.ops.scalar import absolute, less, less_equal, stop_gradient
from dualcast._numpy.linalg.primitives.calls import Linearized
from dualcast._numpy.linalg.primitives.matrices import (
    MatrixCall,
    adjoint,
    as_column,
    as_matrix,
    as_row,
    largest,
    nowhere,
    product,
    undefined,
)
from dualcast._numpy.linalg.primitives.spectra import svd
from dualcast._numpy.linalg.primitives.ties import resolution, safe_reciprocal


class Pseudoinverse(MatrixCall):
    """``pinv(a, cutoff)``: the pseudoinverse, and which singular values it keeps.

    It keeps those above ``cutoff`` times the largest. The derivative holds that choice fixed.
    """

    def types(self, a: ArrayType, cutoff: ArrayType) -> list[ArrayType]:
        (*lead, m, n), dtype = a
        return [ArrayType((*lead, n, m), dtype), ArrayType((*lead, min(m, n)), BOOL)]

    def compute(self, a: Value, cutoff: Value) -> list[Value]:
        left, right, kept = _factors(a, cutoff)
        return [cast(product(left, right), a.dtype), kept]

    def linearize(self, a: Value, cutoff: Value) -> Linearized:
        x, kept = self(a, cutoff)
        return [x, kept], lambda da, _: [_tangent(a, x, kept, da), None]


class LeastSquares(Pseudoinverse):
    """``lstsq(a, cutoff, b)``: what ``pinv`` gives, and then its product with ``b``.

    Multiplying by the finished inverse would leave a residual that grows with the condition number.
    """

    def types(self, a: ArrayType, cutoff: ArrayType, *b: ArrayType) -> list[ArrayType]:
        solution = ArrayType((*a.shape[:-2], a.shape[-1], b[0].shape[-1]), a.dtype)
        return [*super().types(a, cutoff), solution]

    def compute(self, a: Value, cutoff: Value, *b: Value) -> list[Value]:
        left, right, kept = _factors(a, cutoff)
        x = product(left, product(right, cast(b[0], right.dtype)))
        return [cast(product(left, right), a.dtype), kept, cast(x, a.dtype)]

    def linearize(self, a: Value, cutoff: Value, *b: Value) -> Linearized:
        inverse, kept, x = self(a, cutoff, *b)

        def push(da: Value | None, _: None, db: Value | None) -> list[Value | None]:
            if da is None:
                return [None, None, product(inverse, db)]
            moved, dx = _tangent(a, inverse, kept, da), _of_solution(a, inverse, x, b[0], da)
            if not nowhere(deficient := as_matrix(largest(~kept))):
                dx = select(deficient, product(moved, b[0]), dx)
            return [moved, None, dx if db is None else dx + product(inverse, db)]

        return [inverse, kept, x], push


def _factors(a: Value, cutoff: Value) -> tuple[Value, Value, Value]:
    """Two matrices whose product is the pseudoinverse, and which singular values it keeps."""
    # NumPy's usual cutoffs suit the rounding of double precision, in which it always works.
    wide, place = np.promote_types(a.dtype, np.float64), place_of([a])
    wide = wide if place is None or real_dtype(wide) in place.dtypes(None) else a.dtype
    u, s, vh = svd(cast(a, wide), mode="reduced")
    kept = less(as_column(largest(s) * cast(cutoff, s.dtype)), s)
    return adjoint(vh) * cast(as_row(safe_reciprocal(s, ~kept)), wide), adjoint(u), kept


def _of_solution(a: Value, inverse: Value, x: Value, b: Value, da: Value) -> Value:
    """The solution's tangent at full rank. It is more accurate than the inverse's, times ``b``."""
    dx = -product(inverse, product(da, x))
    if a.shape[-2] > a.shape[-1]:
        pull = product(adjoint(da), b - product(a, x))
        return dx + product(inverse, product(adjoint(inverse), pull))
    if a.shape[-2] < a.shape[-1]:
        pull = product(adjoint(da), product(adjoint(inverse), x))
        return dx + pull - product(inverse, product(a, pull))
    return dx


def _tangent(a: Value, x: Value, kept: Value, da: Value) -> Value:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_tangent(adjoint(a), adjoint(x), kept, adjoint(da)))
    dx = -product(x, da, x)
    if a.shape[-2] > a.shape[-1]:
        outside = adjoint(da) - product(adjoint(da), a, x)
        dx = dx + product(x, adjoint(x), outside)
    deficient = as_matrix(largest(~kept))
    if nowhere(deficient):
        return dx
    # The select keeps the SVD's ties out of the higher derivatives of a matrix of full rank.
    return select(deficient, _truncated(select(deficient, a, stop_gradient(a)), kept, da), dx)


def _truncated(a: Value, kept: Value, da: Value) -> Value:
    """The tangent by divided differences of ``g``: ``1 / s`` where it is kept, and 0 elsewhere."""
    u, s, vh = svd(a, mode="reduced")
    g, moved = safe_reciprocal(s, ~kept), product(vh, adjoint(da))
    inner, both = product(moved, u), as_row(kept) & as_column(kept)
    gap, across = as_row(s) - as_column(s), as_row(kept) ^ as_column(kept)
    by_gap = safe_reciprocal(gap, ~across)
    by_sum = safe_reciprocal(as_row(s) + as_column(s), ~(both | across))
    falling = select(both, -as_row(g) * as_column(g), (as_row(g) - as_column(g)) * by_gap)
    rising = (as_row(g) + as_column(g)) * by_sum
    change = scaled(inner + adjoint(inner), falling / 2)
    change = product(change + scaled(inner - adjoint(inner), rising / 2), adjoint(u))
    if a.shape[-2] > a.shape[-1]:
        change = change + scaled(moved - product(inner, adjoint(u)), as_column(g * g))
    split = across & less_equal(absolute(gap), as_row(s) * resolution(s))  # tied across the cutoff
    return undefined(product(adjoint(vh), change), as_matrix(largest(largest(split))), da)


pinv, lstsq = Pseudoinverse("pinv"), LeastSquares("lstsq")
