"""Remainders and floored quotients, exact and with NumPy's signs."""

from __future__ import annotations

from dualcast._base.types import Value
from dualcast._compiler.math.floats import fraction_bits
from dualcast._compiler.math.primitives import fma, libm
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import absolute, copysign, equal, floor, isinf, less, not_equal


def fmod(a: Value, b: Value) -> Value:
    dividend, divisor = absolute(a), absolute(b)
    quotient = floor(dividend / divisor)
    # Exact while the quotient fits in a float's digits, though rounding may make it one too big.
    rest = fma(-quotient, divisor, dividend)
    rest = copysign(select(less(rest, 0), rest + divisor, rest), a)
    beyond = less(2.0 ** fraction_bits(a), quotient) | isinf(b)
    return select(beyond, libm(a, b, function="fmod"), rest)


def _wraps(rest: Value, b: Value) -> Value:
    """Whether flooring the quotient differs from truncating it."""
    return not_equal(rest, 0) & (less(rest, 0) ^ less(b, 0))


def remainder(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    return copysign(select(_wraps(rest, b), rest + b, rest), b)


def floor_divide(a: Value, b: Value) -> Value:
    rest, plain = fmod(a, b), a / b
    nearly = (a - rest) / b
    nearly = select(_wraps(rest, b), nearly - 1, nearly)
    whole = floor(nearly)
    whole = select(less(0.5, nearly - whole), whole + 1, whole)
    return select(equal(b, 0), plain, copysign(whole, plain))
