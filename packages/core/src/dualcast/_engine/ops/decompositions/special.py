"""The transcendental functions that the Array API lacks, within a few ULP.

Their constants come from closed forms, so there is no table to keep. Near its zeros below -2,
``lgamma`` has that accuracy only in absolute terms.
"""

from __future__ import annotations

import functools
import math

from dualcast._base.types import Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.decompositions.table import composes
from dualcast._engine.ops.special.formula_utils import by_width, horner
from dualcast._engine.ops.special.gamma import BERNOULLI, LARGE, stirling


def _product(*factors: Value) -> Value:
    return functools.reduce(s.multiply, factors)


composes(s.exp2, "f")(lambda x: s.power(2.0, x))


@composes(s.logistic, "f")
def _logistic(x: Value) -> Value:
    small = s.exp(s.negative(s.absolute(x)))
    return s.divide(select(s.less(x, 0), small, 1.0), add(small, 1))


@composes(s.cbrt, "f")
def _cbrt(x: Value) -> Value:
    # 1/3 is rounded, which a step of Newton's method makes up for.
    near = s.copysign(s.power(s.absolute(x), 1 / 3), x)
    excess = s.divide(s.subtract(near, s.divide(x, s.square(near))), 3)
    return select(s.isnan(excess), near, s.subtract(near, excess))


def _erf_near_zero(x: Value) -> Value:
    """Taylor's series, for ``abs(x) <= 1/2``."""
    terms = range(by_width(x, 6, 13))
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in terms]
    return add(x, s.multiply(x, horner(s.square(x), [series[0] - 1, *series[1:]])))


def _erfc_far_out(size: Value) -> Value:
    """For ``x >= 1/2``: the trapezoid rule with step 1/2, and the residue at its pole.

    The integral is ``erfc(x) = x exp(-x^2) / pi * integral of exp(-t^2) / (t^2 + x^2) dt``.
    """
    x = s.minimum(size, by_width(size, 11, 28))  # from there on it rounds to 0
    square, total = s.square(x), 0.0
    for k in range(by_width(x, 8, 13), 0, -1):
        total = add(total, s.divide(math.exp(-k * k / 4) / math.pi, add(square, k * k / 4)))
    total = add(s.multiply(total, x), s.divide(0.5 / math.pi, x))
    # The exponential magnifies any rounding of x^2, so x is cut into a part whose square is exact.
    grid = by_width(x, 1 << 8, 1 << 20)
    high = s.divide(s.floor(s.multiply(x, grid)), grid)
    total = add(total, s.multiply(total, s.expm1(s.multiply(s.subtract(high, x), add(high, x)))))
    total = s.multiply(total, s.exp(s.negative(s.square(high))))
    residue = s.divide(2, s.expm1(s.multiply(x, 4 * math.pi)))
    return select(s.less(x, 2 * math.pi), s.subtract(total, residue), total)


@composes(s.erf, "f")
def _erf(x: Value) -> Value:
    size = s.absolute(x)
    near_one = s.subtract(1, _erfc_far_out(size))
    return s.copysign(select(s.less(size, 0.5), _erf_near_zero(size), near_one), x)


@composes(s.erfc, "f")
def _erfc(x: Value) -> Value:
    size = s.absolute(x)
    tail = _erfc_far_out(size)
    far = select(s.less(x, 0), s.subtract(2, tail), tail)
    return select(s.less(size, 0.5), s.subtract(1, _erf_near_zero(x)), far)


@functools.cache
def _log_gamma_series() -> list[float]:
    """Taylor's coefficients of ``lgamma(2 + t) / t``, from ``zeta(k) - 1``."""

    def zeta_less_one(k: int, n: int = 30) -> float:
        """The sum up to ``n``, and Euler and Maclaurin's formula for the rest."""
        terms = [*(i**-k for i in range(2, n)), n ** (1 - k) / (k - 1), n**-k / 2]
        for j, number in enumerate(BERNOULLI, 1):
            rising = math.prod(range(k, k + 2 * j - 1))
            terms.append(number / math.factorial(2 * j) * rising * n ** (1 - k - 2 * j))
        return math.fsum(terms)

    one_less_eulers_constant = 0.42278433509846713
    return [one_less_eulers_constant, *((-1) ** k * zeta_less_one(k) / k for k in range(2, 28))]


def _near_two(x: Value) -> tuple[Value, Value, Value]:
    """``(g, up, down)`` with ``gamma(x) = exp(g) * up / down``, from -1/2 to ``LARGE``."""
    whole = s.rint(x)
    t = s.subtract(x, whole)
    g = s.multiply(t, horner(t, _log_gamma_series()[: by_width(x, 12, 27)]))
    up = _product(*[select(s.less(k, whole), add(t, k), 1.0) for k in range(2, math.ceil(LARGE))])
    down = select(s.less(whole, 1), s.multiply(x, add(x, 1)), select(s.less(whole, 2), x, 1.0))
    return g, up, down


def _reflection(x: Value) -> tuple[Value, Value, Value]:
    """Where ``gamma(x) = pi / (a sine gamma(a))`` is used, the ``a`` to evaluate, and ``sine``."""
    reflected, whole = s.less(x, -0.5), s.rint(x)
    sine = s.sin(s.multiply(s.subtract(x, whole), math.pi))
    half = s.multiply(whole, 0.5)
    sine = select(s.equal(half, s.floor(half)), sine, s.negative(sine))
    return reflected, select(reflected, s.negative(x), x), sine


@composes(s.gamma, "f")
def _gamma(x: Value) -> Value:
    reflected, a, sine = _reflection(x)
    a = s.minimum(a, by_width(x, 45, 200))  # from there on it is infinite, or 0 when reflected
    g, up, down = _near_two(a)
    # The result is the product of two parts, each of which is finite where the whole is not.
    small, root = s.less(a, LARGE), s.power(a, s.multiply(s.subtract(a, 0.5), 0.5))
    large = _product(root, s.exp(s.negative(a)), math.sqrt(2 * math.pi))
    large = add(large, s.multiply(large, s.expm1(stirling(a))))
    first = select(small, s.divide(s.multiply(s.exp(g), up), down), large)
    second = select(small, 1.0, root)
    mirror = s.divide(s.divide(math.pi, _product(a, sine, first)), second)
    mirror = select(s.equal(sine, 0), math.nan, mirror)
    return select(reflected, mirror, s.multiply(first, second))


@composes(s.lgamma, "f")
def _lgamma(x: Value) -> Value:
    reflected, a, sine = _reflection(x)
    g, up, down = _near_two(a)
    small = add(g, s.subtract(s.log(up), s.log(s.absolute(down))))
    large = s.multiply(s.subtract(a, 0.5), s.subtract(s.log(a), 1))
    large = add(large, add(stirling(a), (math.log(2 * math.pi) - 1) / 2))
    value = select(s.less(a, LARGE), small, large)
    mirror = s.subtract(s.log(s.divide(math.pi, s.absolute(s.multiply(a, sine)))), value)
    is_pole = s.bitwise_and(reflected, s.equal(x, s.floor(x)))
    return select(is_pole, math.inf, select(reflected, mirror, value))
