"""Trigonometric functions and their inverses."""

from __future__ import annotations

import math

from dualcast._base.types import Value
from dualcast._compiler.math import coefficients
from dualcast._compiler.math.floats import from_bits, nearest, polynomial, to_bits
from dualcast._compiler.math.primitives import fma, libm
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import absolute, copysign, equal, left_shift, less, signbit, sqrt
from dualcast._engine.ops.special.formula_utils import Table, by_width

#: pi / 2 as a sum. Each part is rounded down, which lets -0.0 keep its sign.
_HALF_PI_PARTS = {
    "float32": (1.570796251296997, 7.549789415861596e-08, 5.390302953474238e-15),
    "float64": (1.5707963267948966, 6.123233995736765e-17, 1.082856673921914e-32),
}


def _reduce(x: Value) -> tuple[Value, Value]:
    """``x = k pi / 2 + r``: r, and bits that end in k."""
    k, quadrant = nearest(x, 2 / math.pi)
    for part in _HALF_PI_PARTS[x.dtype.name]:
        x = fma(k, -part, x)
    return x, quadrant


def _unless_huge(x: Value, y: Value, function: str) -> Value:
    """Three parts of pi run out of digits for huge arguments, which go to the C library."""
    huge = less(by_width(x, 2.0**17, 2.0**40), absolute(x))
    return select(huge, libm(x, function=function), y)


def _sine_and_cosine(x: Value) -> tuple[Value, Value]:
    """Both come from the same steps, so a kernel that needs the pair pays for little more."""
    r, quadrant = _reduce(x)
    square = r * r
    sine = r * polynomial(square, coefficients.SIN, 1)
    cosine = polynomial(square, coefficients.COS, 1)
    even, sign_bit = equal(quadrant & 1, 0), 8 * x.dtype.itemsize - 1

    def negated_in_second_half(y: Value, turns: Value) -> Value:
        return from_bits(to_bits(y) ^ (left_shift(turns, sign_bit - 1) & (1 << sign_bit)))

    return (
        negated_in_second_half(select(even, sine, cosine), quadrant),
        negated_in_second_half(select(even, cosine, sine), quadrant + 1),
    )


def sin(x: Value) -> Value:
    return _unless_huge(x, _sine_and_cosine(x)[0], "sin")


def cos(x: Value) -> Value:
    return _unless_huge(x, _sine_and_cosine(x)[1], "cos")


def _odd_series(x: Value, square: Value, table: Table) -> Value:
    return fma(x * square, polynomial(square, table), x)


def tan(x: Value) -> Value:
    r, quadrant = _reduce(x)
    t = _odd_series(r, r * r, coefficients.TAN)
    return _unless_huge(x, select(equal(quadrant & 1, 0), t, -1 / t), "tan")


def _arcsine_parts(x: Value) -> tuple[Value, Value]:
    """Whether |x| < 1/2, and arcsin |x| if so; otherwise half of arccos |x|."""
    a = absolute(x)
    small = less(a, 0.5)
    square = select(small, a * a, fma(a, -0.5, 0.5))
    return small, _odd_series(select(small, a, sqrt(square)), square, coefficients.ASIN)


def arcsin(x: Value) -> Value:
    small, angle = _arcsine_parts(x)
    return copysign(select(small, angle, fma(angle, -2, math.pi / 2)), x)


def arccos(x: Value) -> Value:
    small, angle = _arcsine_parts(x)
    steep = select(less(x, 0), fma(angle, -2, math.pi), angle + angle)
    return select(small, math.pi / 2 - copysign(angle, x), steep)


def _first_quadrant(ratio: Value, steep: Value) -> Value:
    """arctan of a ratio in [0, 1], or of its inverse where ``steep``."""
    angle = _odd_series(ratio, ratio * ratio, coefficients.ATAN)
    return select(steep, math.pi / 2 - angle, angle)


def arctan(x: Value) -> Value:
    a = absolute(x)
    steep = less(1, a)
    return copysign(_first_quadrant(select(steep, 1 / a, a), steep), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = absolute(y), absolute(x)
    steep = less(run, rise)
    angle = _first_quadrant(select(steep, run, rise) / select(steep, rise, run), steep)
    # Two zeros and two infinities have no ratio, but do have an angle.
    angle = select(equal(rise, run), select(equal(run, 0), run, math.pi / 4), angle)
    return copysign(select(signbit(x), math.pi - angle, angle), y)
