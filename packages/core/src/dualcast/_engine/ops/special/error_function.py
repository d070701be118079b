"""The error function's relatives, and the normal distribution."""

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
    clamp,
    fitted,
    multiply_add,
)

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)
#: From here on, a Gaussian is 0 or infinite.
_FAR = 40

_half_gaussian, _antigaussian = Composite("half_gaussian"), Composite("antigaussian")
#: The primitives ``exp(rate * x^2)``, with their rates.
GAUSSIANS = {s.gaussian: -1.0, _half_gaussian: -0.5, _antigaussian: 1.0}


def _define_gaussian(row: Composite, rate: float) -> None:
    @row.define(lambda y, x: 2 * rate * clamp(x, -_FAR, _FAR) * y)
    def formula(x: Value) -> Value:
        # exp magnifies any rounding of x^2, so x is cut into a part whose square is exact.
        size, grid = at_most(s.absolute(x), by_width(x, 15, _FAR)), by_width(x, 1 << 8, 1 << 20)
        high = s.floor(size * grid) / grid
        return s.exp(rate * (high * high)) * s.exp(rate * (size - high) * (size + high))


for _row, _rate in GAUSSIANS.items():
    _define_gaussian(_row, _rate)


def _squeezed(size: Value) -> Value:
    """Maps the positive numbers into the range from 0 to 1."""
    size = at_most(size, HUGE)
    return size / (size + 3)


def _erfcx_of_size(size: Value) -> Value:
    share = _squeezed(size)
    excess = fitted(multiply_add(share, 2, -1), coefficients.ERFCX)
    return multiply_add(share, excess, 0.5) / (size + 0.5)


def _integral_ratio(n: int, x: Value) -> Value:
    """The n-th scaled integral over the one before it, as a continued fraction, from 2.5 on."""
    w = 0.5 / (x * x)
    above, below = x.dtype.type(0), x.dtype.type(1)
    for k in range(by_width(x, 10, 45) + 4 * n, n, -1):
        above, below = below, multiply_add(k * w, above, below)
    return 0.5 * above / below / x


@functools.cache
def _scaled_integral(n: int) -> Composite:
    """``exp(x^2)`` times the n-th repeated integral of ``erfc``: the derivatives of ``erfcx``.

    Their recurrence cancels for large x, which is where the fit and the fraction serve.
    """

    @Composite(f"erfcx_{n}").define(lambda y, x: -2 * (n + 1) * _scaled_integral(n + 1)(x))
    def row(x: Value) -> Value:
        before = erfcx(x)
        fit = fitted(multiply_add(_squeezed(x), 2, -1), coefficients.ERFCX_SLOPE)
        last = select(s.less(x, 0), 1 / _ROOT_PI - x * before, fit / (x + 1) / (x + 1))
        for k in range(2, n + 1):
            near = (0.5 * before - x * last) / k
            before, last = last, select(s.less(x, 2.5), near, last * _integral_ratio(k, x))
        return last

    return row


@composite(lambda y, x: -2 * _scaled_integral(1)(x))
def erfcx(x: Value) -> Value:
    tail = _erfcx_of_size(s.absolute(x))
    return select(s.less(x, 0), 2 * _antigaussian(x) - tail, tail)


def _density(x: Value) -> Value:
    return _half_gaussian(x) * (_ROOT_HALF / _ROOT_PI)


def _mills(x: Value) -> Value:
    """The normal distribution's tail beyond ``abs(x)``, over ``exp(-x^2 / 2)``."""
    return 0.5 * _erfcx_of_size(s.absolute(x) * _ROOT_HALF)


@composite(lambda y, x: _density(x))
def ndtr(x: Value) -> Value:
    tail = _half_gaussian(x) * _mills(x)
    return select(s.less(x, 0), tail, 1 - tail)


def _slope_of_hazard(y: Value, x: Value) -> Value:
    """``-y (x + y)``. On the left that sum cancels, and it is a ratio of integrals instead."""
    u = clamp(x, -(2.0**28), 0) * -_ROOT_HALF  # further out, the slope rounds to -1
    left = (-2 / _ROOT_PI) * _scaled_integral(1)(u) / s.square(erfcx(u))
    return select(s.less(x, 0), left, -y * (at_most(x, _FAR) + y))


@composite(_slope_of_hazard)
def hazard(x: Value) -> Value:
    """The density over ``ndtr``."""
    return select(s.less(x, 0), (_ROOT_HALF / _ROOT_PI) / _mills(x), _density(x) / ndtr(x))


@composite(lambda y, x: hazard(x))
def log_ndtr(x: Value) -> Value:
    mills = _mills(x)
    return select(s.less(x, 0), s.log(mills) - 0.5 * x * x, s.log1p(-(_half_gaussian(x) * mills)))


def _inverse_over_argument(gap: Value) -> Value:
    """``erfinv(x) / x``, from ``gap = 1 - x^2``."""
    w = -s.log(gap)
    root = s.sqrt(w)
    end = root * fitted(1 / s.sqrt(root) - 0.3125, coefficients.ERFINV_END)
    tail = select(s.less(w, 25), fitted(root - 3.5, coefficients.ERFINV_TAIL), end)
    return select(s.less(w, 5), fitted(w - 2.5, coefficients.ERFINV), tail)


@composite(lambda y, z, tail: 2 * z * y, None)
def steepness(z: Value, tail: Value) -> Value:
    """``1 / erf'(z)``. Knowing ``tail = erfc(abs(z))`` keeps the error in z from growing."""
    return select(s.equal(tail, 0), math.inf, _ROOT_PI / 2 * _erfcx_of_size(s.absolute(z)) / tail)


@composite(lambda y, x: steepness(y, 1 - s.absolute(x)))
def erfinv(x: Value) -> Value:
    gap = (1 - x) * (1 + x)
    return x * select(s.equal(gap, 0), math.inf, _inverse_over_argument(gap))


@composite(lambda y, x: -steepness(y, s.minimum(x, 2 - x)))
def erfcinv(x: Value) -> Value:
    gap = x * (2 - x)
    return -(x - 1) * select(s.equal(gap, 0), math.inf, _inverse_over_argument(gap))


def ndtri(p: Value) -> Value:
    return erfcinv(p + p) * -math.sqrt(2)
