"""The triangular factorisations, Cholesky's and QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualcast._base.types import ArrayType, Value
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import absolute, less_equal
from dualcast._engine.ops.structure import concat, zeros
from dualcast._numpy.linalg.primitives.calls import Linearized, Reversed
from dualcast._numpy.linalg.primitives.determinants import inverse_unless
from dualcast._numpy.linalg.primitives.matrices import (
    MatrixCall,
    adjoint,
    as_matrix,
    below_diagonal,
    columns,
    diagonal,
    largest,
    masked_tangent,
    on_diagonal,
    product,
    rows,
    undefined,
)
from dualcast._numpy.linalg.primitives.spectra import with_further_columns
from dualcast._numpy.linalg.primitives.systems import inv
from dualcast._numpy.linalg.primitives.ties import resolution


def _lower_half(x: Value) -> Value:
    """The lower triangle with half the diagonal, which its adjoint completes."""
    return select(below_diagonal(x), x, masked_tangent(on_diagonal(x), x * 0.5))


class Cholesky(MatrixCall):
    """``cholesky(a)`` of a whole Hermitian matrix: the lower factor. Raises if there is none."""

    effect = True  # code calls it only to see whether it raises
    refuses = True

    def linearize(self, a: Value) -> Linearized:
        (lower,) = self(a)

        def push(da: Value) -> list[Value]:
            (inverse,) = inv(adjoint(lower))  # an upper triangle needs no pivoting
            return [product(lower, _lower_half(product(adjoint(inverse), da, inverse)))]

        return [lower], push

    def reverse(self, args: Sequence[Value], active: Sequence[bool], **options: Any) -> Reversed:
        (lower,) = self(*args)

        def pullback(cts: Sequence[Value]) -> list[Value]:
            (inverse,), inner = inv(adjoint(lower)), product(adjoint(lower), cts[0])
            return [product(inverse, _lower_half(inner), adjoint(inverse))]

        return [lower], pullback


class QR(MatrixCall):
    """``qr(a, mode=)``, "reduced" or "complete". The diagonal of ``r`` is real."""

    def types(self, a: ArrayType, mode: str) -> list[ArrayType]:
        (*lead, m, n), dtype = a
        k = m if mode == "complete" else min(m, n)
        return [ArrayType((*lead, m, k), dtype), ArrayType((*lead, k, n), dtype)]

    def linearize(self, a: Value, mode: str) -> Linearized:
        basis, triangle = self(a, mode=mode)
        (*lead, m, n), first = a.shape, range(min(a.shape[-2:]))

        def push(da: Value) -> list[Value]:
            q, r = columns(basis, first), rows(triangle, first)
            square = columns(r, first)
            # Once a column depends on those before it, its direction in q is rounding noise.
            limit = largest(absolute(square), -2) * resolution(r)
            deficient = largest(less_equal(absolute(diagonal(square)), limit))
            moved = product(columns(da, first), inverse_unless(deficient, square))
            inner = product(adjoint(q), moved)
            turn = _lower_half(inner) - adjoint(_lower_half(inner))
            dq = product(q, turn - inner) + moved if m > n else product(q, turn)
            dr = product(adjoint(q), da) - product(turn, r)
            dq, dr = (undefined(x, as_matrix(deficient), da) for x in (dq, dr))
            if mode != "complete" or m <= n:
                return [dq, dr]
            dr = concat(dr, zeros(ArrayType((*lead, m - n, n), a.dtype)), axis=len(lead))
            return [with_further_columns(dq, basis, moved, deficient, da), dr]

        return [basis, triangle], push


cholesky, qr = Cholesky("cholesky"), QR("qr")
