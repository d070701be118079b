"""The pseudoinverse. Unlike the SVD that computes it, it is smooth where singular values tie."""

from __future__ import annotations

import numpy as np

from dualcast._backend.places import place_of
from dualcast._base.types import BOOL, ArrayType, Value, real_dtype
from dualcast._linalg.calls import Linearized
from dualcast._linalg.matrices import (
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
from dualcast._linalg.spectra import svd
from dualcast._linalg.ties import over, resolution
from dualcast._ops.chain import cast, select
from dualcast._ops.complexes import scaled
from dualcast._ops.scalar import absolute, less, less_equal, stop_gradient


class Pseudoinverse(MatrixCall):
    """``pinv(a, cutoff)``: the pseudoinverse, and which singular values it keeps.

    It keeps those above ``cutoff`` times the largest. The derivative holds that choice fixed.
    """

    def types(self, a: ArrayType, cutoff: ArrayType) -> list[ArrayType]:
        (*lead, m, n), dtype = a
        return [ArrayType((*lead, n, m), dtype), ArrayType((*lead, min(m, n)), BOOL)]

    def compute(self, a: Value, cutoff: Value) -> list[Value]:
        # NumPy's usual cutoffs suit the rounding of double precision, in which it always works.
        wide, place = np.promote_types(a.dtype, np.float64), place_of([a])
        wide = wide if place is None or real_dtype(wide) in place.dtypes(None) else a.dtype
        u, s, vh = svd(cast(a, wide), mode="reduced")
        kept = less(as_column(largest(s) * cast(cutoff, s.dtype)), s)
        inverse = product(adjoint(vh) * cast(as_row(over(s, ~kept)), wide), adjoint(u))
        return [cast(inverse, a.dtype), kept]

    def linearize(self, a: Value, cutoff: Value) -> Linearized:
        x, kept = self(a, cutoff)

        def push(da: Value, _: None) -> list[Value | None]:
            if a.shape[-2] >= a.shape[-1]:
                return [_of_tall(a, x, kept, da), None]
            return [adjoint(_of_tall(adjoint(a), adjoint(x), kept, adjoint(da))), None]

        return [x, kept], push


def _of_tall(a: Value, x: Value, kept: Value, da: Value) -> Value:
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
    g, moved = over(s, ~kept), product(vh, adjoint(da))
    inner, both = product(moved, u), as_row(kept) & as_column(kept)
    gap, across = as_row(s) - as_column(s), as_row(kept) ^ as_column(kept)
    falling = select(
        both, -as_row(g) * as_column(g), (as_row(g) - as_column(g)) * over(gap, ~across)
    )
    rising = (as_row(g) + as_column(g)) * over(as_row(s) + as_column(s), ~(both | across))
    change = scaled(inner + adjoint(inner), falling / 2)
    change = product(change + scaled(inner - adjoint(inner), rising / 2), adjoint(u))
    if a.shape[-2] > a.shape[-1]:
        change = change + scaled(moved - product(inner, adjoint(u)), as_column(g * g))
    split = across & less_equal(absolute(gap), as_row(s) * resolution(s))  # a tie, cut in two
    return undefined(product(adjoint(vh), change), as_matrix(largest(largest(split))), da)


pinv = Pseudoinverse("pinv")
