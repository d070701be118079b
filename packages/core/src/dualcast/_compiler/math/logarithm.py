"""Logarithms, and the inverse hyperbolic functions.

All write x as ``m * 2^e`` with m near 1, and use ``log(m) = 2 atanh((m - 1) / (m + 1))``.
"""

from __future__ import annotations

import math

from dualcast._base.types import Value
from dualcast._compiler.math import coefficients
from dualcast._compiler.math.exponential import (
    LN2,
    LN2_PARTS,
    LOG2_E,
    exp_limit,
    exp_of_sum,
    rescale,
)
from dualcast._compiler.math.floats import choose, fraction_bits, horner, polynomial, split
from dualcast._compiler.math.primitives import fma
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import absolute, copysign, equal, less, sqrt
from dualcast._engine.ops.special.formula_utils import at_most

_LOG10_2_PARTS = {
    "float32": (0.3010300099849701, -1.432098888e-08),
    "float64": (0.3010299956639812, -2.8037281277851704e-18),
}
_THIRD_PARTS = {
    "float32": (0.3333333432674408, -9.934107462565104e-09),
    "float64": (0.3333333333333333, 1.850371707708594e-17),
}


def _log_near_one(m: Value) -> Value:
    f = m - 1
    s = f / (m + 1)
    square = s * s
    tail = horner(square, [2 * c for c in coefficients.ATANH[m.dtype.name]])
    # 2 s = f - s f, so the leading term is exact and the rounding of s hardly shows.
    return fma(s, fma(square, tail, -f), f)


def with_edges(x: Value, logarithm: Value) -> Value:
    """A logarithm that holds for positive finite x, extended to every x."""
    edge = choose(equal(x, 0), -math.inf, math.nan, x)
    return select(less(0, x), select(less(x, math.inf), logarithm, x), edge)


def log(x: Value) -> Value:
    m, e = split(x)
    return with_edges(x, fma(e, LN2, _log_near_one(m)))


def log2(x: Value) -> Value:
    m, e = split(x)
    return with_edges(x, fma(_log_near_one(m), LOG2_E, e))


def log10(x: Value) -> Value:
    m, e = split(x)
    high, low = _LOG10_2_PARTS[x.dtype.name]  # both, so that powers of ten come out exact
    return with_edges(x, fma(e, high, fma(_log_near_one(m), math.log10(math.e), e * low)))


def log1p(x: Value) -> Value:
    u = 1 + x
    m, e = split(u)
    lost = (x - (u - 1)) / u
    return select(equal(u, 1), x, with_edges(u, fma(e, LN2, _log_near_one(m) + lost)))


def log_as_sum(x: Value) -> tuple[Value, Value]:
    """log(x) for positive finite x, as a float and a correction: a dozen more bits."""
    m, e = split(x)
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2, f)) * inverse
    square = s * s
    cube = s * square
    cube_low = fma(s, fma(s, s, -square), fma(s, square, -cube))

    third, third_low = _THIRD_PARTS[x.dtype.name]
    atanh = fma(cube, third, s)
    low = fma(cube_low, third, fma(cube, third, s - atanh))
    low += fma(s_low, square, s_low)
    low = fma(cube, polynomial(square, coefficients.ATANH_TAIL, third_low), low)

    ln2, ln2_low = LN2_PARTS[x.dtype.name]
    whole = e * ln2
    high = fma(atanh, 2, whole)
    low = fma(low, 2, fma(e, ln2_low, fma(atanh, 2, whole - high)))
    total = high + low
    return total, (high - total) + low


def logaddexp(a: Value, b: Value) -> Value:
    """The larger, plus log1p(exp(-gap)). What the gap's rounding loses, exp would magnify."""
    swap = less(a, b)
    larger, smaller = select(swap, b, a), select(swap, a, b)
    gap = larger - smaller
    back = gap - larger
    lost = (larger - (gap - back)) - (smaller + back)
    limited = select(equal(a, b), 0, at_most(gap, exp_limit(a)))  # equal infinities differ by NaN
    ratio = rescale(*exp_of_sum(-limited, select(equal(limited, gap), -lost, 0)))
    return larger + log1p(ratio)


def _log1p_or_doubled(x: Value, argument: Value) -> Value:
    """log1p(argument), which tends to log(2 x); that is used before the argument can overflow."""
    huge = less(2.0 ** fraction_bits(x), x)
    return log1p(select(huge, x, argument)) + choose(huge, LN2, 0, x)


def arcsinh(x: Value) -> Value:
    a = absolute(x)
    return copysign(_log1p_or_doubled(a, fma(a, a / (1 + sqrt(fma(a, a, 1))), a)), x)


def arccosh(x: Value) -> Value:
    t = x - 1
    return select(less(t, 0), math.nan, _log1p_or_doubled(x, t + sqrt(fma(t, t, t + t))))


def arctanh(x: Value) -> Value:
    a = absolute(x)
    return copysign(0.5 * log1p((a + a) / (1 - a)), x)
