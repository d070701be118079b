"""The derivatives of ``lgamma``, and the logarithm of the beta function."""

from __future__ import annotations

import functools
import math

from dualcast._base.types import Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.composite import Composite, composite
from dualcast._engine.ops.special import coefficients
from dualcast._engine.ops.special.formula_utils import (
    HUGE,
    at_most,
    by_width,
    fitted,
    horner,
    multiply_add,
)

#: The Bernoulli numbers B2, B4, ...
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
#: From here on, Stirling's series with those terms is exact in float64.
LARGE = 9.5

#: The positive zero of digamma, as a sum.
_ZERO_SINGLE = (1.4616321325302124, 1.2438149938918909e-08)
_ZERO_DOUBLE = (1.4616321449683622, 9.549995429965697e-17)


def stirling(x: Value) -> Value:
    """What ``lgamma(x)`` has beyond ``(x - 1/2) log(x) - x + log(2 pi) / 2``."""
    series = [number / (2 * j * (2 * j - 1)) for j, number in enumerate(BERNOULLI, 1)]
    inverse = 1 / x
    return horner(inverse * inverse, series[: by_width(x, 3, 8)]) * inverse


def is_pole(x: Value) -> Value:
    return s.less_equal(x, 0) & s.equal(s.floor(x), x)


def _cotangent(x: Value) -> Value:
    """``cot(pi x)``. Next to its zeros it is a tangent, which is accurate there."""
    turn = x - s.rint(x)
    steep = s.less(s.absolute(turn), 0.25)
    tangent = s.tan(math.pi * select(steep, turn, s.copysign(0.5, turn) - turn))
    return select(steep, 1 / tangent, tangent)


def _cotangent_derivative(n: int) -> list[float]:
    """The n-th derivative of ``cot``, as a polynomial in it."""
    terms = [0.0, 1.0]
    for _ in range(n):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [-(a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope])]
    return terms


def _hurwitz(n: int, z: Value) -> Value:
    """The sum of ``(z + k)^-(n + 1)``: its first terms, then Euler and Maclaurin's formula."""
    count = by_width(z, 4, 10) + n
    inverse = 1 / (z + count)
    series = [b * math.comb(2 * j + n - 1, n - 1) / n for j, b in enumerate(BERNOULLI, 1)]
    rest = horner(inverse, [1 / n, 0.5, horner(inverse * inverse, series[: by_width(z, 4, 8)])])
    total = math.prod([inverse] * n, start=rest)
    for k in reversed(range(count)):
        inverse = 1 / (z + k)
        total = total + math.prod([inverse] * n, start=inverse)
    return total


@functools.cache
def _polygamma(n: int) -> Composite:
    @Composite(f"polygamma_{n}").define(lambda y, x: _polygamma(n + 1)(x))
    def row(x: Value) -> Value:
        reflected = s.less(x, 0)
        size = float(math.factorial(n)) * _hurwitz(n, select(reflected, 1 - x, x))
        waves = math.pi ** (n + 1) * horner(_cotangent(x), _cotangent_derivative(n))
        mirror = select(is_pole(x), math.inf if n % 2 else math.nan, -size - waves)
        return select(reflected, mirror, size if n % 2 else -size)

    return row


@s.digamma.define(lambda y, x: _polygamma(1)(x))
def _digamma(x: Value) -> Value:
    """Two terms that both vanish at the positive zero, so that nothing cancels there."""
    reflected = s.less(x, 0)
    z = select(reflected, 1 - x, x)
    high, low = by_width(x, _ZERO_SINGLE, _ZERO_DOUBLE)
    finite = at_most(z, HUGE)
    fit = fitted(multiply_add(finite / (finite + 2), 2, -1), coefficients.DIGAMMA)
    value = s.log1p((z - high - low) * (1 / (1 + high))) + (finite - high - low) * fit / finite
    mirror = select(is_pole(x), math.nan, value - math.pi * _cotangent(x))
    return select(reflected, mirror, value)


def log_gamma_of_positive(x: Value) -> Value:
    """Up to two steps of recurrence lead to ``2 + d`` with d exact, which keeps both zeros."""
    tiny, small = s.less(x, 0.5), s.less(x, 1.5)
    d = select(tiny, x, select(small, x - 1, x - 2))
    finite = at_most(d, HUGE)
    fit = fitted(finite / (finite + 3) - 0.5, coefficients.LGAMMA)
    logarithm = s.log1p(0.5 * d)
    value = multiply_add(d, logarithm + fit, 1.5 * logarithm)
    return select(small, value - s.log(select(tiny, multiply_add(x, x, x), x)), value)


@composite(lambda y, x: s.digamma(x))
def gammaln(x: Value) -> Value:
    """SciPy's. Python's ``lgamma`` loses digits next to 1 and 2, and is +inf at -inf."""
    others = select(s.equal(x, -math.inf), x, s.lgamma(x))
    return select(s.less(0, x), log_gamma_of_positive(x), others)


def _log_beta(a: Value, b: Value) -> Value:
    """Where an argument is large, two ``lgamma`` cancel, and Stirling's formula gives their gap."""
    swap = s.less(b, a)
    small, large = select(swap, b, a), select(swap, a, b)
    total = small + large
    growth = (large - 0.5) * s.log1p(small / large) + small * (s.log(total) - 1)
    growth = select(s.isinf(large), small * large, growth + (stirling(total) - stirling(large)))
    is_far = s.less(LARGE, large) & s.less(LARGE, total)
    return gammaln(small) - select(is_far, growth, gammaln(total) - gammaln(large))


def betaln(a: Value, b: Value) -> Value:
    """At a pole it is infinite, unless the sum is at one too. Either way it has no slope there."""
    total, at_pole = a + b, is_pole(a) | is_pole(b)
    other = select(is_pole(a), b, a)
    cancels = is_pole(-other) & is_pole(total) & s.isfinite(total) & s.less(0, other)
    value = _log_beta(select(at_pole, 1 - total, a), select(at_pole, other, b))
    return select(at_pole, _isolated(select(cancels, value, math.inf), total), value)


@composite(None, lambda y, value, x: x * math.nan)
def _isolated(value: Value, x: Value) -> Value:
    """A value of the shape of x that holds at x but not near it, so its slope in x is NaN."""
    return value + 0.0
