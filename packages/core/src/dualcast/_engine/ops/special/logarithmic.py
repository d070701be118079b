"""The logistic function's relatives, and the terms of entropies."""

from __future__ import annotations

import math

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Selecting, add, scale, select
from dualcast._engine.ops.composite import composite
from dualcast._engine.ops.special.formula_utils import by_width, horner


@s.logistic_slope.define(lambda y, x: -y * s.tanh(0.5 * x))
def _logistic_slope(x: Value) -> Value:
    small = s.exp(-s.absolute(x))
    return small / s.square(1 + small)


def log_expit(x: Value) -> Value:
    return s.negative(s.logaddexp(0, s.negative(x)))


@composite(lambda y, p: (2 * p - 1) * y * y)
def logit_slope(p: Value) -> Value:
    return 1 / ((p + 0.0) * (1 - p))


@composite(lambda y, p: logit_slope(p))
def logit(p: Value) -> Value:
    return select(s.less(p, 0.25), s.log(p / (1 - p)), s.log1p((2 * p - 1) / (1 - p)))


def _vanishes(x: Value, other: Value) -> Value:
    return s.equal(x, 0) & s.equal(other, other)


def _over(x: Value, y: Value) -> Value:
    """``x / y``, but a selection zero for x = 0, and one that still has its slope in x."""
    return select(_vanishes(x, y), scale(s.as_seed(x), add(1 / y, 0.0)), add(x / y, 0.0))


@composite(lambda _, x, y: s.log(y), Selecting(lambda _, x, y: _over(x, y)))
def xlogy(x: Value, y: Value) -> Value:
    return select(_vanishes(x, y), 0.0, x * s.log(y))


@composite(lambda _, x, y: s.log1p(y), Selecting(lambda _, x, y: _over(x, 1 + y)))
def xlog1py(x: Value, y: Value) -> Value:
    return select(_vanishes(x, y), 0.0, x * s.log1p(y))


@composite(lambda y, x: -1 - s.log(x))
def entr(x: Value) -> Value:
    return select(s.less(x, 0), -math.inf, xlogy(-x, x))


@composite(lambda _, x, y: 1 / x, lambda _, x, y: -1 / y)
def log_ratio(x: Value, y: Value) -> Value:
    """``log(x / y)``, also where the quotient is next to 1, or out of range."""
    ratio = x / y
    in_range = s.less(float(np.finfo(x.dtype).tiny), ratio) & s.less(ratio, math.inf)
    far = select(in_range, s.log(ratio), s.log(x) - s.log(y))
    return select(s.less(0.5, ratio) & s.less(ratio, 2), s.log1p((x - y) / y), far)


@composite(lambda _, x, y: log_ratio(x, y) + 1, Selecting(lambda _, x, y: _over(-x, y)))
def rel_entr(x: Value, y: Value) -> Value:
    outside = (s.less(x, 0) & s.equal(y, y)) | (s.less(y, 0) & s.equal(x, x))
    return select(outside, math.inf, select(_vanishes(x, y), 0.0, x * log_ratio(x, y)))


def exprel(x: Value) -> Value:
    """Near 0 the slopes of the quotient cancel, so the series stands in for it."""
    series = horner(x, [1 / math.factorial(k + 1) for k in range(by_width(x, 14, 22))])
    far = s.expm1(x) / select(s.equal(x, math.inf), 1.0, x)
    return select(s.less(s.absolute(x), 1), series, far)
