"""The values of the complex elementary functions, from real primitives.

Each maps the parts of its arguments to those of its result, with C99's branch cuts, signed zeros
and infinities, as NumPy has them, and overflows only where the result does. They patch single
points such as ``y == 0``, so they must not be differentiated: ``_control/holomorphic.py`` gives the
slopes. The inverse functions and ``tanh`` follow Kahan, "Branch cuts for complex elementary
functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.complex_pairs import paired, parts
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import select

Parts: TypeAlias = tuple[Value, Value]
Formula: TypeAlias = Callable[[Value, Value], Parts]

_LN2 = math.log(2)
#: Takes every subnormal number well into the normal range.
_LIFT = 2.0**64
#: NumPy takes a whole power below this by multiplying, so that ``1j ** 2`` is exactly -1.
MULTIPLIED_POWERS = 100


def _largest(x: Value) -> float:
    return float(np.finfo(x.dtype).max)


def _beyond(limit: float, x: Value, y: Value) -> Value:
    return s.less(limit, s.absolute(x)) | s.less(limit, s.absolute(y))


def _in_range(x: Value, y: Value) -> Value:
    """The power of 4 that takes a number to where its length neither overflows nor loses digits."""
    huge, usual = _beyond(_largest(x) / 4, x, y), _beyond(4 * float(np.finfo(x.dtype).tiny), x, y)
    return select(huge, 0.25, select(usual, x.dtype.type(1), _LIFT))


def _turned(formula: Formula) -> Formula:
    """``-i f(iz)``, which makes a circular function of a hyperbolic one, and the reverse."""

    def turned(x: Value, y: Value) -> Parts:
        u, v = formula(-y, x)
        return v, -u

    return turned


def sqrt(x: Value, y: Value) -> Parts:
    factor = _in_range(x, y)
    a, b = s.absolute(x) * factor, y * factor
    large = s.sqrt((a + s.hypot(a, b)) * 0.5) / s.sqrt(factor)
    small = select(s.equal(large, 0), 0.0, s.absolute(y) / (large + large))
    left, infinite = s.less(x, 0), s.isinf(y)
    u, v = select(left, small, large), s.copysign(select(left, large, small), y)
    return select(infinite, math.inf, u), select(infinite, y, v)


def _log_length(x: Value, y: Value) -> Value:
    factor = _in_range(x, y)
    far = s.log(s.hypot(x * factor, y * factor)) - s.log(factor)
    a, b = s.maximum(s.absolute(x), s.absolute(y)), s.minimum(s.absolute(x), s.absolute(y))
    near = s.log1p((a - 1) * (a + 1) + b * b) * 0.5
    return select(s.less(s.absolute(far), 0.35), near, far)


def log(x: Value, y: Value) -> Parts:
    return _log_length(x, y), s.arctan2(y, x)


def log_in(base: float) -> Formula:
    def formula(x: Value, y: Value) -> Parts:
        u, v = log(x, y)
        return u / math.log(base), v / math.log(base)

    return formula


def log1p(x: Value, y: Value) -> Parts:
    far, angle = log(x + 1, y)
    return select(_beyond(0.5, x, y), far, s.log1p(x * (x + 2) + y * y) * 0.5), angle


def _overflows(x: Value) -> Value:
    return s.less(math.log(_largest(x)) - 1, x)


def _times_exp(x: Value, factor: Value, share: float = 1.0) -> Value:
    """``exp(x) * factor * share``, which may be finite where ``exp(x)`` is not."""
    large = _overflows(x)
    root = s.exp(select(large, x * 0.5, x))
    return root * factor * select(large, root * share, share)


def _is_adrift(x: Value, y: Value) -> Value:
    """Whether an exponential's modulus is known to be 0 or infinite, but its phase is unknown."""
    return s.isinf(x) & s.invert(s.isfinite(y))


def exp(x: Value, y: Value) -> Parts:
    u, v, adrift = _times_exp(x, s.cos(y)), _times_exp(x, s.sin(y)), _is_adrift(x, y)
    v = select(adrift & s.less(x, 0), 0.0, v)
    return select(adrift, s.maximum(x, 0), u), select(s.equal(y, 0), y, v)


def exp2(x: Value, y: Value) -> Parts:
    return exp(x * _LN2, y * _LN2)


def expm1(x: Value, y: Value) -> Parts:
    (u, v), half = exp(x, y), s.sin(y * 0.5)
    return select(s.less(s.absolute(x), 1), s.expm1(x) * s.cos(y) - 2 * half * half, u - 1), v


def _hyperbolic(x: Value, of_cosh: Value, of_sinh: Value) -> Parts:
    """``cosh(x) * of_cosh`` and ``sinh(x) * of_sinh``. A zero wipes out infinity and NaN."""
    size, sign = s.absolute(x), s.copysign(1, x)
    large = _overflows(size)
    even = select(large, _times_exp(size, of_cosh, 0.5), s.cosh(x) * of_cosh)
    odd = select(large, _times_exp(size, of_sinh * sign, 0.5), s.sinh(x) * of_sinh)
    odd = select(s.equal(x, 0) & s.isnan(of_sinh), x, odd)
    even = select(s.equal(of_cosh, 0), of_cosh, even)
    return even, select(s.equal(of_sinh, 0), of_sinh * sign, odd)


def cosh(x: Value, y: Value) -> Parts:
    u, v = _hyperbolic(x, s.cos(y), s.sin(y))
    return select(_is_adrift(x, y), math.inf, u), v


def sinh(x: Value, y: Value) -> Parts:
    v, u = _hyperbolic(x, s.sin(y), s.cos(y))
    return select(_is_adrift(x, y), x, u), v


def tanh(x: Value, y: Value) -> Parts:
    t, h, size = s.tan(y), s.sinh(x), s.absolute(x)
    secant = 1 + t * t
    divisor = 1 + secant * h * h
    flat = s.less(4 - math.log(np.finfo(x.dtype).eps) / 2, size) & (s.isfinite(y) | s.isinf(x))
    tail = select(s.isfinite(y), 4 * t / secant * s.exp(-2 * size), 0.0)
    u = select(flat, s.copysign(1, x), secant * s.sqrt(1 + h * h) * h / divisor)
    v = select(flat, tail, t / divisor)
    return select(s.equal(x, 0), x, u), select(s.equal(y, 0), y, v)


def cos(x: Value, y: Value) -> Parts:
    return cosh(-y, x)


def _arc(x: Value, y: Value) -> tuple[Parts, Parts, Value, Value]:
    """``sqrt(1 - z)``, ``sqrt(1 + z)``, whether ``z`` is huge, and ``arcsin(z).imag``."""
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    huge = _beyond(_largest(x) / 4, x, y)
    height = select(huge, _log_length(x, y) + _LN2, s.arcsinh(a * d - b * c))
    return (a, b), (c, d), huge, s.copysign(height, y)


def arcsin(x: Value, y: Value) -> Parts:
    (a, b), (c, d), huge, height = _arc(x, y)
    angle = s.arctan2(x, select(huge, s.absolute(y), a * c - b * d))
    return select(s.equal(x, 0), x, angle), height


def arccos(x: Value, y: Value) -> Parts:
    (a, _), (c, _), huge, height = _arc(x, y)
    angle = select(huge, s.arctan2(s.absolute(y), x), 2 * s.arctan2(a, c))
    return select(s.equal(x, 0), math.pi / 2, angle), -height


def arccosh(x: Value, y: Value) -> Parts:
    angle, height = arccos(x, y)
    return s.absolute(height), s.copysign(angle, y)


def arctanh(x: Value, y: Value) -> Parts:
    a, b, limits = s.absolute(x), s.absolute(y), np.finfo(x.dtype)
    gap, length = 1 - a, s.hypot(a * 0.5, b * 0.5)
    u = s.log1p(4 * a / (gap * gap + b * b)) * 0.25
    u = select(s.equal(a, 1) & s.less(b, math.sqrt(limits.tiny)), (_LN2 - s.log(b)) * 0.5, u)
    huge = _beyond(math.sqrt(limits.max) / 4, x, y)
    u = select(s.equal(a, 0) | s.isinf(length), 0.0, select(huge, a * 0.25 / length / length, u))
    v = select(huge & s.equal(y, y), math.pi, s.arctan2(b + b, gap * (1 + a) - b * b)) * 0.5
    return s.copysign(u, x), s.copysign(v, y)


sin, tan, arcsinh, arctan = map(_turned, (sinh, tanh, arcsin, arctanh))


def _whole_power(z: Value, exponent: Value) -> Value:
    """``z`` to a whole power below :data:`MULTIPLIED_POWERS`, by repeated squaring."""
    result: Value = z.dtype.type(1)
    left = s.absolute(exponent)
    for _ in range(MULTIPLIED_POWERS.bit_length()):
        half = s.floor(left * 0.5)
        result = select(s.less(half + half, left), s.multiply(result, z), result)
        z, left = s.square(z), half
    return select(s.less(exponent, 0), s.divide(1, result), result)


def power(x: Value, y: Value, p: Value, q: Value) -> Parts:
    z, (length, angle) = paired(x, y), log(x, y)
    general = paired(*exp(p * length - q * angle, p * angle + q * length))
    whole = s.equal(q, 0) & s.equal(s.floor(p), p) & s.less(s.absolute(p), MULTIPLIED_POWERS)
    at_zero = select(s.less(0, p), z.dtype.type(0), complex(math.nan, math.nan))
    result = select(whole, _whole_power(z, p), general)
    return parts(select(s.equal(z, 0) & s.invert(whole & s.equal(p, 0)), at_zero, result))
