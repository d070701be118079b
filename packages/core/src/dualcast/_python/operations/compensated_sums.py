"""The rounding errors that Python's ``sum``, ``math.fsum`` and ``math.sumprod`` add back in."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import select
from dualcast._numpy.ndarray import python_numbers
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import double_of, letter, number, python_flag, value_in
from dualcast._python.values.models import Item, is_number


def _two_sum(a: Value, b: Value, total: Value) -> Value:
    """``a + b - total`` without rounding, by Knuth's method."""
    share = total - a
    return (a - (total - share)) + (b - share)


def _error(formula: Callable[..., Value], cx: LiftContext, a: Item, b: Item, result: Item) -> Item:
    """The rounding error of an operation on Python's floats. NumPy's uncompensated ones give 0."""
    if not all(map(is_number, (a, b, result))) or letter(result) not in "fc":
        return 0.0
    python = python_flag(result)
    if python is np.False_:
        return 0.0
    dtype = np.result_type(cx.double, 0j if letter(result) == "c" else 0.0)
    error = formula(*[s.stop_gradient(double_of(x, dtype)) for x in (a, b, result)])
    return number(select(python & s.isfinite(error), error, dtype.type(0)), python=True)


sum_error = functools.partial(_error, _two_sum)
product_error = functools.partial(_error, python_numbers.product_error)


def require_settled(cx: LiftContext, total: Item, doubt: Item) -> None:
    """Give up on an exact sum if what even the compensation has lost could show in it."""
    size, doubt = s.absolute(value_in(total, cx.double)), value_in(doubt, cx.double)
    cx.limit(s.less(size * 2.0**-53, doubt), "all the digits that cancel in this math.fsum")
