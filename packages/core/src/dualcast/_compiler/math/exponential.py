"""Exponentials, and the logistic and hyperbolic functions.

All write x as ``k ln 2 + r`` with k an integer, take a polynomial in r, and build 2^k from bits.
"""

from __future__ import annotations

import math

from dualcast._base.types import Value
from dualcast._compiler.math import coefficients
from dualcast._compiler.math.floats import (
    exponent_bias,
    fraction_bits,
    from_bits,
    horner,
    nearest,
    polynomial,
    two_to,
)
from dualcast._compiler.math.primitives import fma
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import absolute, copysign, left_shift, less
from dualcast._engine.ops.special.formula_utils import at_most, by_width, clamp

LN2, LOG2_E = math.log(2), 1 / math.log(2)

#: ln 2 as a sum. The first part is short enough that its product with any exponent is exact.
LN2_PARTS = {
    "float32": (0.693145751953125, 1.4286068203094173e-06),
    "float64": (0.6931471805598903, 5.497923018708371e-14),
}


def exp_limit(x: Value) -> float:
    """Beyond this magnitude, exp(x) is surely infinite or zero."""
    return by_width(x, 120, 800)


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """r, and bits that end in ``k + offset``."""
    high, low = LN2_PARTS[x.dtype.name]
    k, bits = nearest(x, LOG2_E, offset)
    return fma(k, -low, fma(k, -high, x)), bits


def rescale(y: Value, bits: Value) -> Value:
    """``y * 2^k``, for bits that end in k plus twice the exponent's bias.

    Two factors reach the subnormals and infinity, with one rounding.
    """
    width, field = fraction_bits(y), 2 * exponent_bias(y) + 1
    half = left_shift(bits, width - 1) & (field << width)
    return y * from_bits(half) * from_bits(left_shift(bits, width) - half)


def exp(x: Value) -> Value:
    r, bits = _reduce(clamp(x, -exp_limit(x), exp_limit(x)), 2 * exponent_bias(x))
    return rescale(polynomial(r, coefficients.EXP, 1), bits)


def exp2(x: Value) -> Value:
    x = clamp(x, -1.5 * exp_limit(x), 1.5 * exp_limit(x))
    k, bits = nearest(x, 1, 2 * exponent_bias(x))
    return rescale(polynomial(x - k, coefficients.EXP2, 1), bits)


def exp_in_range(x: Value) -> Value:
    """exp(x) where it is known to be a normal number."""
    r, bits = _reduce(x, exponent_bias(x))
    return polynomial(r, coefficients.EXP, 1) * two_to(bits, x)


def exp_of_sum(x: Value, small: Value) -> tuple[Value, Value]:
    """exp(x + small) as operands for :func:`rescale`, for x within :func:`exp_limit`.

    The error before the last rounding is under half an ULP, so exact results come out exact.
    """
    high, low = LN2_PARTS[x.dtype.name]
    k, bits = nearest(x, LOG2_E, 2 * exponent_bias(x))
    exact, rest = fma(k, -high, x), fma(k, -low, small)
    r, head = exact + rest, 1 + exact
    lost = (1 - head) + exact + rest
    return head + fma(r * r, polynomial(r, coefficients.EXPM1), lost), bits


def _expm1_reduced(r: Value) -> Value:
    return fma(r * r, polynomial(r, coefficients.EXPM1), r)


def expm1(x: Value) -> Value:
    # Halved, since 2^k overflows a little before the result does.
    r, bits = _reduce(clamp(x, -40, by_width(x, 89, 710)), exponent_bias(x) - 1)
    half = two_to(bits, x)
    return select(less(absolute(x), 2.0**-60), x, 2 * fma(half, _expm1_reduced(r), half - 0.5))


def logistic(x: Value) -> Value:
    """``2^k / (2^k + exp(-r))``, with both terms scaled up so that 2^k is never subnormal."""
    lift = int(by_width(x, 60, 200))
    r, bits = _reduce(clamp(x, -exp_limit(x), 40), exponent_bias(x) + lift)
    series = [1, *coefficients.EXP[x.dtype.name]]
    falling = horner(r, [(-1) ** n * c * 2.0**lift for n, c in enumerate(series)])
    power = two_to(bits, x)
    return power / (power + falling)


def tanh(x: Value) -> Value:
    """The addition formula on ``x = k ln(2) / 2 + r``; the first term's tanh is a ratio of 2^k ± 1.

    One part of ln 2 is enough, since tanh flattens faster than that error grows.
    """
    x = clamp(x, -20, 20)
    k, bits = nearest(x, 2 * LOG2_E, exponent_bias(x))
    r = fma(k, -LN2 / 2, x)
    t = r * polynomial(r * r, coefficients.TANH, 1)
    power = two_to(bits, x)
    below, above = -(1 - power), 1 + power  # not power - 1, which would lose the sign of -0.0
    return fma(above, t, below) / fma(below, t, above)


def _half_exp(magnitude: Value) -> Value:
    r, bits = _reduce(at_most(magnitude, exp_limit(magnitude)), 2 * exponent_bias(magnitude) - 1)
    return rescale(1 + _expm1_reduced(r), bits)


def sinh(x: Value) -> Value:
    magnitude, square = absolute(x), x * x
    half = _half_exp(magnitude)
    near_zero = fma(x * square, polynomial(square, coefficients.SINH), x)
    return select(less(magnitude, 1), near_zero, copysign(half - 0.25 / half, x))


def cosh(x: Value) -> Value:
    half = _half_exp(absolute(x))
    return half + 0.25 / half
