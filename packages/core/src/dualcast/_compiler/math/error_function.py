"""The error function and its complement."""

from __future__ import annotations

from dualcast._base.types import Value
from dualcast._compiler.math import coefficients
from dualcast._compiler.math.exponential import exp_in_range, exp_of_sum, rescale
from dualcast._compiler.math.floats import polynomial
from dualcast._compiler.math.primitives import fma
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import absolute, copysign, less
from dualcast._engine.ops.special.formula_utils import at_most, by_width


def erf(x: Value) -> Value:
    a = at_most(absolute(x), by_width(x, 4, 6))  # from there on it rounds to 1
    near_zero = fma(a, polynomial(a * a, coefficients.ERF), a)
    near_one = 1 - exp_in_range(polynomial(a - 1, coefficients.ERF_TAIL))
    return copysign(select(less(a, 1), near_zero, near_one), x)


def _gaussian_parts(x: Value, rate: float) -> tuple[Value, Value, Value]:
    """The size of x, and ``exp(rate * x^2)`` as operands for ``rescale``."""
    a = at_most(absolute(x), by_width(x, 10.5, 28) / abs(rate) ** 0.5)  # beyond, it is 0 or inf
    scaled = a * rate
    exponent = scaled * a
    return a, *exp_of_sum(exponent, fma(scaled, a, -exponent))


def exp_of_square(x: Value, rate: float) -> Value:
    return rescale(*_gaussian_parts(x, rate)[1:])


def erfc(x: Value) -> Value:
    """exp(-x^2) / (1 + 2 x), times a factor near 1 that is smooth in (x - 3) / (x + 3)."""
    a, gaussian, bits = _gaussian_parts(x, -1)
    excess = polynomial(fma(a / (a + 3), 2, -1), coefficients.ERFC)
    # Correcting the quotient once removes the roundings of the numerator and the denominator.
    inverse = 1 / fma(a, 2, 1)
    ratio = fma(excess, inverse, inverse)
    residual = fma(ratio, -2 * a, 1) - ratio + excess
    tail = rescale(fma(gaussian, ratio, gaussian * residual * inverse), bits)
    return select(less(x, 0), 2 - tail, tail)
