"""The eigenvalues and eigenvectors of any square matrix."""

from __future__ import annotations

from dualcast._base.types import ArrayType, Value, complex_dtype
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.complexes import conj, imag, real, scaled
from dualcast._engine.ops.reductions import argmax
from dualcast._engine.ops.scalar import absolute, equal, less, maximum, stop_gradient
from dualcast._engine.ops.structure import iota
from dualcast._numpy.linalg.primitives import phases
from dualcast._numpy.linalg.primitives.calls import Linearized
from dualcast._numpy.linalg.primitives.determinants import inverse_unless, slogdet
from dualcast._numpy.linalg.primitives.library import library
from dualcast._numpy.linalg.primitives.matrices import (
    MatrixCall,
    as_column,
    as_matrix,
    as_row,
    diagonal,
    largest,
    masked_tangent,
    on_diagonal,
    product,
    summed,
    undefined,
)
from dualcast._numpy.linalg.primitives.ties import resolution, safe_reciprocal


def _anchors(v: Value, of: Value) -> Value:
    """Each column's element of ``of``, in the row where ``v`` is largest and most nearly real."""
    place = argmax(absolute(real(v)) - absolute(imag(v)), axis=len(v.shape) - 2)
    is_anchor = equal(as_column(iota(size=v.shape[-1])), as_row(place))
    return as_row(summed(masked_tangent(is_anchor, of), -2))


class Eigen(MatrixCall):
    """``eig(a)``: values and vectors, both complex. A value that ties has no derivative."""

    def types(self, a: ArrayType) -> list[ArrayType]:
        return [ArrayType(shape, complex_dtype(a.dtype)) for shape in (a.shape[:-1], a.shape)]

    def compute(self, a: Value) -> list[Value]:
        w, v = (cast(x, complex_dtype(a.dtype)) for x in library("linalg.eig", a))
        return [w, v * phases.to_real(_anchors(absolute(v), v)) if phases.unaligned(v) else v]

    def linearize(self, a: Value) -> Linearized:
        w, v = self(a)

        def push(da: Value) -> list[Value]:
            if 0 in a.shape:
                return [cast(summed(da, -1), w.dtype), cast(da, w.dtype)]
            defective = equal(slogdet(stop_gradient(v))[0], 0)
            left = inverse_unless(defective, v)
            inner, gaps = product(left, cast(da, v.dtype), v), as_row(w) - as_column(w)
            # A value's error scales with its left vector, which is huge near a defective matrix.
            reach = largest(absolute(left)) * as_column(largest(largest(absolute(a))))
            apart = less(maximum(as_row(reach), as_column(reach)) * resolution(a), absolute(gaps))
            tied = largest((~apart | as_matrix(defective)) & ~on_diagonal(a))
            dv = product(v, scaled(inner, safe_reciprocal(gaps, ~apart)))
            dv = dv - scaled(as_row(real(summed(scaled(dv, conj(v)), -2))), v)  # lengths stay 1
            dv = dv + phases.correction(v, _anchors(v, v), _anchors(v, dv))
            return [undefined(diagonal(inner), tied, da), undefined(dv, as_row(tied), da)]

        return [w, v], push


eig = Eigen("eig")
