"""Powers and roots."""

from __future__ import annotations

import math

from dualcast._base.types import Value
from dualcast._compiler.math import coefficients
from dualcast._compiler.math.exponential import exp_limit, exp_of_sum, rescale
from dualcast._compiler.math.floats import (
    choose,
    exponent_bias,
    horner,
    nearest,
    polynomial,
    split,
    two_to,
)
from dualcast._compiler.math.logarithm import log_as_sum, with_edges
from dualcast._compiler.math.primitives import fma
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.special.formula_utils import by_width, clamp


def _power_of_magnitude(a: Value, p: Value) -> Value:
    """exp(p log a). The product's rounding would be magnified, so it is carried in two floats."""
    high, low = log_as_sum(a)
    high = with_edges(a, high)
    product = p * high
    limited = clamp(product, -exp_limit(a), exp_limit(a))
    rest = select(s.equal(limited, product), fma(p, low, fma(p, high, -product)), 0)
    return select(s.equal(a, 1) | s.equal(p, 0), 1, rescale(*exp_of_sum(limited, rest)))


def power(x: Value, p: Value) -> Value:
    y = _power_of_magnitude(s.absolute(x), p)
    whole, half = s.equal(s.rint(p), p), 0.5 * p
    y = select(whole & s.not_equal(s.rint(half), half), s.copysign(y, x), y)
    return select(~whole & s.less(x, 0) & s.less(-math.inf, x), math.nan, y)


def cbrt(x: Value) -> Value:
    """One Newton step on ``m * 2^j``, for ``|x| = m * 2^(3 k + j)`` and j in -1, 0, 1."""
    a = s.absolute(x)
    m, e = split(a)
    k, bits = nearest(e, 1 / 3, exponent_bias(x))
    j = fma(k, -3, e)

    def to_the_j(base: float) -> Value:
        return horner(j, [1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1])

    y = polynomial(m - 1, coefficients.CBRT) * to_the_j(2 ** (1 / 3))
    square = y * y
    y -= fma(square, y, -m * to_the_j(2)) / (3 * square)
    return select(s.less(0, a) & s.less(a, math.inf), s.copysign(y * two_to(bits, x), x), x)


def hypot(a: Value, b: Value) -> Value:
    """Scaled by a power of two where a square would overflow or underflow."""
    size = s.absolute(a) + s.absolute(b)
    limit, factor = by_width(a, 2.0**50, 2.0**480), by_width(a, 2.0**100, 2.0**700)
    huge, tiny = s.less(limit, size), s.less(size, 1 / limit)
    scale = select(huge, 1 / factor, choose(tiny, factor, 1, a))
    back = select(huge, factor, choose(tiny, 1 / factor, 1, a))
    u, v = a * scale, b * scale
    return select(s.isinf(a) | s.isinf(b), math.inf, s.sqrt(fma(u, u, v * v)) * back)
