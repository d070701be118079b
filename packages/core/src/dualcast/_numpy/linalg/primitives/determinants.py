"""Determinants. ``det`` is a polynomial, so it has derivatives at singular matrices too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._backend.places import Resident
from dualcast._base.types import ArrayType, Value, is_complex, real_dtype
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.complexes import imag, real, scaled
from dualcast._engine.ops.scalar import absolute, equal, isfinite, less
from dualcast._engine.ops.structure import broadcast_to, concat, flipped, swapped
from dualcast._numpy.linalg.primitives.calls import Linearized
from dualcast._numpy.linalg.primitives.matrices import (
    MatrixCall,
    adjoint,
    as_column,
    as_matrix,
    as_row,
    columns,
    diagonal,
    identity,
    largest,
    nowhere,
    on_diagonal,
    product,
    summed,
    undefined,
)
from dualcast._numpy.linalg.primitives.spectra import svd
from dualcast._numpy.linalg.primitives.systems import inv


def inverse_unless(singular: Value, a: Value) -> Value:
    """The inverses, without raising: the identity stands in for each singular matrix."""
    return inv(a if nowhere(singular) else select(as_matrix(singular), identity(a), a))[0]


def _trace_of_product(a: Value, tangent: Value) -> Value:
    return summed(scaled(tangent, swapped(a)), -2, -1)


class Determinant(MatrixCall):
    """``det(a)``."""

    def types(self, a: ArrayType) -> list[ArrayType]:
        return [ArrayType(a.shape[:-2], a.dtype)]

    def linearize(self, a: Value) -> Linearized:
        return self(a), lambda da: [_trace_of_product(adjugate(a)[0], da)]


class LogDeterminant(MatrixCall):
    """``slogdet(a)``: the sign, and the logarithm of the magnitude."""

    def types(self, a: ArrayType) -> list[ArrayType]:
        shape, dtype = a
        return [ArrayType(shape[:-2], dtype), ArrayType(shape[:-2], real_dtype(dtype))]

    def smooth(self, outs: Sequence[Value]) -> list[bool]:
        return [is_complex(outs[0]), True]

    def linearize(self, a: Value) -> Linearized:
        sign, logarithm = self(a)

        def push(da: Value) -> list[Value | None]:
            singular = equal(sign, 0)
            change = undefined(_trace_of_product(inverse_unless(singular, a), da), singular, da)
            if not is_complex(a):
                return [None, change]
            return [scaled(imag(change), sign * 1j), real(change)]

        return [sign, logarithm], push


def _products_before(x: Value) -> Value:
    """Along the last axis, the product of all elements before each, by doubling."""
    axis, n = len(x.shape) - 1, x.shape[-1]

    def shifted(x: Value, step: int) -> Value:
        ones = broadcast_to(x.dtype.type(1), (*x.shape[:-1], step))
        return concat(ones, columns(x, range(n - step)), axis=axis)

    x, step = shifted(x, min(n, 1)), 1
    while step < n - 1:
        x, step = x * shifted(x, step), 2 * step
    return x


def _products_of_others(x: Value) -> Value:
    """For each element, the product of all the others. With no division, zeros do no harm."""
    axis = len(x.shape) - 1
    return _products_before(x) * flipped(_products_before(flipped(x, axis)), axis)


def _not_finite(a: Value) -> Value:
    return as_matrix(largest(largest(~isfinite(a))))


def _diagonalized(a: Value) -> tuple[Value, Value, Value, Value]:
    """``u, s, v`` of the SVD, and ``det(u) / det(v)``, which is NaN unless ``a`` is finite."""
    lost = _not_finite(a)
    u, s, vh = svd(select(lost, 0.0, a), mode="reduced")
    return u, s, adjoint(vh), select(lost, np.nan, as_matrix(det(u)[0] * det(vh)[0]))


class Adjugate(MatrixCall):
    """``adjugate(a)``: the transposed cofactors, which are ``det(a) * inv(a)`` if that exists."""

    def compute(self, a: Value) -> list[Value]:
        with np.errstate(all="ignore"):
            # However near to singular a is, the rounding errors of det and inv cancel if both come
            # from the same LU factors. NumPy's do; nothing says that another library's do.
            if type(a) is Resident:
                return [self._by_svd(a)]
            (determinant,) = det(a)
            singular = less(absolute(determinant), float(np.finfo(a.dtype).tiny))
            result = as_matrix(determinant) * inverse_unless(singular, a)
            if not nowhere(failed := singular | _not_finite(result)[..., 0, 0]):
                result[failed] = self._by_svd(a[failed])
            return [result]

    def _by_svd(self, a: Value) -> Value:
        u, s, v, phase = _diagonalized(a)
        return phase * product(v * cast(as_row(_products_of_others(s)), a.dtype), adjoint(u))

    def linearize(self, a: Value) -> Linearized:
        def push(da: Value) -> list[Value]:
            # The derivative of det(a) * inv(a) would be a difference of huge terms.
            u, s, v, phase = _diagonalized(a)
            same = on_diagonal(a)
            minors = select(same, 0.0, _products_of_others(select(same, 1.0, as_row(s))))
            change = product(adjoint(u), da, v)
            own = summed(scaled(as_row(diagonal(change)), minors), -1)
            inner = select(same, as_column(own), -scaled(change, minors))
            return [scaled(product(v, inner, adjoint(u)), phase)]

        return self(a), push


det, slogdet, adjugate = Determinant("det"), LogDeterminant("slogdet"), Adjugate("adjugate")
