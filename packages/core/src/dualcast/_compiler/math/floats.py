"""Helpers for the math definitions: rounding, polynomials, and a float's bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import Value
from dualcast._compiler.math.primitives import bitcast, fma
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import left_shift, less, right_shift
from dualcast._engine.ops.special import formula_utils


def fraction_bits(x: Value) -> int:
    return np.finfo(x.dtype).nmant


def exponent_bias(x: Value) -> int:
    return np.finfo(x.dtype).maxexp - 1


def to_bits(x: Value) -> Value:
    # Unsigned, because AVX2 has no arithmetic shift of 64-bit lanes.
    return bitcast(x, dtype=np.dtype(f"u{x.dtype.itemsize}"))


def from_bits(bits: Value) -> Value:
    return bitcast(bits, dtype=np.dtype(f"f{bits.dtype.itemsize}"))


def choose(condition: Value, a: float, b: float, like: Value) -> Value:
    """A select between two constants."""
    return select(condition, like.dtype.type(a), b)


def horner(x: Value, coefficients: Sequence[Value]) -> Value:
    return formula_utils.horner(x, coefficients, fma)


def polynomial(x: Value, table: formula_utils.Table, *leading: float) -> Value:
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
