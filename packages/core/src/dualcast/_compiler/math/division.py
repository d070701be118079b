"""Remainders and floored quotients, exact and with NumPy's signs."""

from __future__ import annotations

from dualcast._base.types import Value
from dualcast._compiler.math.floats import fraction_bits
from dualcast._compiler.math.primitives import fma, libm
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.decompositions.arithmetic import crosses_zero, floored_quotient
from dualcast._engine.ops.scalar import absolute, copysign, floor, isinf, less


def fmod(a: Value, b: Value) -> Value:
    dividend, divisor = absolute(a), absolute(b)
    quotient = floor(dividend / divisor)
    # Exact while the quotient fits in a float's digits, though rounding may make it one too big.
    rest = fma(-quotient, divisor, dividend)
    rest = copysign(select(less(rest, 0), rest + divisor, rest), a)
    beyond = less(2.0 ** fraction_bits(a), quotient) | isinf(b)
    return select(beyond, libm(a, b, function="fmod"), rest)


def remainder(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    return copysign(select(crosses_zero(rest, rest, b), rest + b, rest), b)


def floor_divide(a: Value, b: Value) -> Value:
    return floored_quotient(a, b, fmod(a, b))
