"""Helpers for the special functions' formulas: clamping, and polynomial evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from dualcast._base.types import Formula, Value
from dualcast._engine.ops.chain import ONE, select
from dualcast._engine.ops.composite import composite
from dualcast._engine.ops.scalar import less

T = TypeVar("T")

#: Constants for each dtype, by its name.
Table = Mapping[str, Sequence[float]]

#: So large that adding a small constant changes nothing, and yet finite in every dtype.
HUGE = 2.0**100


def by_width(x: Value, single: T, double: T) -> T:
    return single if x.dtype.itemsize == 4 else double


# These keep a NaN as ``minimum`` and ``maximum`` do, but each is one instruction.
def at_most(x: Value, high: float) -> Value:
    return select(less(high, x), high, x)


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(select(less(x, low), low, x), high)


@composite(lambda y, a, b, c: b, lambda y, a, b, c: a, ONE)
def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """In a kernel this is one instruction, with one rounding."""
    return a * b + c


def horner(x: Value, coefficients: Sequence[Value], step: Formula = multiply_add) -> Value:
    """The polynomial with these coefficients, lowest power first."""
    if len(coefficients) > 9:
        # A long chain waits on latency, so its small tail runs as two chains side by side.
        square = x * x
        even, odd = (horner(square, coefficients[first::2], step) for first in (3, 4))
        coefficients = [*coefficients[:3], step(odd, x, even)]
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = step(total, x, coefficient)
    return total


def fitted(x: Value, table: Table) -> Value:
    return horner(x, table[by_width(x, "float32", "float64")])
