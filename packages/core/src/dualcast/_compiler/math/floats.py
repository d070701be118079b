"""The steps that the definitions share: rounding, polynomials, and a float's bits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dualcast._base.types import Value
from dualcast._compiler.math.primitives import bitcast, fma
from dualcast._ops.chain import select
from dualcast._ops.scalar import left_shift, less, right_shift

#: Constants for each dtype, by its name.
Table = Mapping[str, Sequence[float]]


def fraction_bits(x: Value) -> int:
    return np.finfo(x.dtype).nmant


def exponent_bias(x: Value) -> int:
    return np.finfo(x.dtype).maxexp - 1


def by_width(x: Value, single: float, double: float) -> float:
    return single if x.dtype.itemsize == 4 else double


def to_bits(x: Value) -> Value:
    # Unsigned, because AVX2 has no arithmetic shift of 64-bit lanes.
    return bitcast(x, dtype=np.dtype(f"u{x.dtype.itemsize}"))


def from_bits(bits: Value) -> Value:
    return bitcast(bits, dtype=np.dtype(f"f{bits.dtype.itemsize}"))


def choose(condition: Value, a: float, b: float, like: Value) -> Value:
    """A select between two constants."""
    return select(condition, like.dtype.type(a), b)


# These keep a NaN as ``minimum`` and ``maximum`` do, but each is one instruction.
def at_most(x: Value, high: float) -> Value:
    return select(less(high, x), high, x)


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(select(less(x, low), low, x), high)


def horner(x: Value, coefficients: Sequence[Value]) -> Value:
    """The polynomial with these coefficients, lowest power first."""
    if len(coefficients) > 9:
        # A long chain waits on latency, so its small tail runs as two chains side by side.
        square = x * x
        even, odd = horner(square, coefficients[3::2]), horner(square, coefficients[4::2])
        coefficients = [*coefficients[:3], fma(odd, x, even)]
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Value, table: Table, *leading: float) -> Value:
    """The table's polynomial, after any ``leading`` coefficients."""
    return horner(x, [*leading, *table[x.dtype.name]])


def nearest(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The integer k nearest to ``x * factor``, as a float, and bits that end in ``k + offset``.

    Adding a number so large that its last place is 1 does the rounding, and no conversion is
    needed. It holds while k is under a quarter of that number.
    """
    shifter = 1.5 * 2.0 ** fraction_bits(x) + offset
    shifted = x + shifter if factor == 1 else fma(x, factor, shifter)
    return shifted - shifter, to_bits(shifted)


def two_to(biased: Value, like: Value) -> Value:
    """The power of two whose exponent field is the end of ``biased``."""
    return from_bits(left_shift(biased, fraction_bits(like)))


def split(x: Value) -> tuple[Value, Value]:
    """``(m, e)`` with ``x = m * 2^e`` and m in [sqrt(1/2), sqrt(2)), for positive finite x.

    Both are floats, and finite whatever x is.
    """
    width, number = fraction_bits(x), x.dtype.type
    one, low, shifter = (int(to_bits(number(c))) for c in (1, math.sqrt(0.5), 2.0**width))
    subnormal = less(x, float(np.finfo(x.dtype).smallest_normal))
    bits = to_bits(select(subnormal, x * 2.0**width, x)) + (one - low)
    m = from_bits((bits & ((1 << width) - 1)) + low)
    excess = 2.0**width + exponent_bias(x)
    e = from_bits(right_shift(bits, width) | shifter) - choose(subnormal, excess + width, excess, x)
    return m, e
