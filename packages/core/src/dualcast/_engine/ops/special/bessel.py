"""The modified Bessel functions of orders 0 and 1, and all their derivatives.

Near 0 each is Taylor's series, and far out it is ``exp(x)`` times Hankel's. Derivatives are taken
term by term, so the leading terms that would cancel in the tails are never formed.
"""

from __future__ import annotations

import functools
import itertools
import math

from dualcast._base.types import Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.composite import Composite
from dualcast._engine.ops.special.formula_utils import by_width, horner

#: The unit of Taylor's series. It keeps the coefficients in the range of float32.
_UNIT = 8


def _taylor(order: int, derivative: int, terms: int) -> list[float]:
    """Every second coefficient of a derivative of ``I(x)``, in powers of ``x / _UNIT``."""
    powers = range((order + derivative) % 2, 2 * terms, 2)
    slopes = [math.comb(j + derivative, (j + derivative + order) // 2) for j in powers]
    return [_coefficient(slope, j, derivative) for slope, j in zip(slopes, powers)]


def _kummer(order: int, derivative: int, terms: int) -> list[float]:
    """The series of a derivative of ``exp(-x) I(x)``, over ``exp(-2 x)``. It does not alternate."""
    slopes = [math.comb(2 * j, j + order) for j in range(terms + derivative)]
    for _ in range(derivative):
        slopes = [after - 4 * before for before, after in itertools.pairwise(slopes)]
    return [_coefficient(slope, j, derivative) for j, slope in enumerate(slopes)]


def _coefficient(slope: int, power: int, derivative: int) -> float:
    """``slope`` is the derivative of order ``power + derivative`` at 0, times 2 to that order."""
    return slope * _UNIT**power / (math.factorial(power) << (power + derivative))


def _hankel(order: int, derivative: int, rate: int, terms: int) -> list[float]:
    """A derivative of ``exp((rate - 1) x) I(x)``, over ``exp(rate x) / sqrt(x)``, in ``1 / x``."""
    series = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, terms):
        series.append(series[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    for _ in range(derivative):
        slope = [-(j + 0.5) * c for j, c in enumerate(series)]
        series = [rate * c + d for c, d in zip([*series, 0], [0, *slope])]
    return series[:terms] if rate else series


def _near(size: Value, order: int, derivative: int, scaled: bool) -> Value:
    u = size * (1 / _UNIT)
    if scaled and derivative:
        return horner(u, _kummer(order, derivative, by_width(size, 48, 102))) * s.exp(-2 * size)
    total = horner(u * u, _taylor(order, derivative, by_width(size, 16, 36)))
    total = u * total if (order + derivative) % 2 else total
    return total * s.exp(-size) if scaled else total


def _far(size: Value, order: int, derivative: int, scaled: bool) -> Value:
    series = _hankel(order, derivative, not scaled, by_width(size, 14, 32))
    total = horner(1 / size, series) / s.sqrt(size)
    if scaled:
        return total
    half = s.exp(0.5 * size)  # the whole overflows before the result does
    return half * total * half


@functools.cache
def modified(order: int, scaled: bool, derivative: int = 0) -> Composite:
    """A derivative of ``I(x)``, or if ``scaled`` of ``exp(-abs(x)) I(x)``.

    The odd ones are 0 at 0. Where one jumps there, that is the convention of ``abs``.
    """
    name = f"i{order}{'e' * scaled}_{derivative}"

    @Composite(name).define(lambda y, x: modified(order, scaled, derivative + 1)(x))
    def row(x: Value) -> Value:
        size = s.absolute(x)
        near, far = (side(size, order, derivative, scaled) for side in (_near, _far))
        value = select(s.less(size, by_width(x, 10, 20)), near, far)
        return s.sign(x) * value if (order + derivative) % 2 else value

    return row
