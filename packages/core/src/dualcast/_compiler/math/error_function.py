"""The error function and its complement."""

from __future__ import annotations

from dualcast._base.types import Value
from dualcast._compiler.math import coefficients
from dualcast._compiler.math.exponential import exp_in_range, exp_of_sum, rescale
from dualcast._compiler.math.floats import at_most, by_width, polynomial
from dualcast._compiler.math.primitives import fma
from dualcast._ops.chain import select
from dualcast._ops.scalar import absolute, copysign, less


def erf(x: Value) -> Value:
    a = at_most(absolute(x), by_width(x, 4, 6))  # from there on it rounds to 1
    near_zero = fma(a, polynomial(a * a, coefficients.ERF), a)
    near_one = 1 - exp_in_range(polynomial(a - 1, coefficients.ERF_TAIL))
    return copysign(select(less(a, 1), near_zero, near_one), x)


def erfc(x: Value) -> Value:
    """exp(-x^2) / (1 + 2 x), times a factor near 1 that is smooth in (x - 3) / (x + 3)."""
    a = at_most(absolute(x), by_width(x, 10.5, 28))  # from there on it rounds to 0
    square = a * a
    gaussian, bits = exp_of_sum(-square, fma(-a, a, square))
    excess = polynomial(fma(a / (a + 3), 2, -1), coefficients.ERFC)
    # A second look at the quotient removes the roundings of the numerator and the denominator.
    inverse = 1 / fma(a, 2, 1)
    ratio = fma(excess, inverse, inverse)
    residual = fma(ratio, -2 * a, 1) - ratio + excess
    tail = rescale(fma(gaussian, ratio, gaussian * residual * inverse), bits)
    return select(less(x, 0), 2 - tail, tail)
