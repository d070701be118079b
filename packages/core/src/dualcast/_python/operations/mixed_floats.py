"""Operations on a number that is a Python float for some elements, and a float32 for the others.

``max(x, 0.1)`` is one. Beside a float32, NumPy rounds the Python float, so one value serves all
elements. Beside other Python numbers it keeps its float64, the number's ``double``, and the
operation is done on both. The compiler drops the float64 side where nothing reads it, and folds it
where it is constant.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, convert, select
from dualcast._engine.ops.higher_order import while_
from dualcast._engine.ops.structure import gather
from dualcast._python.values.kinds import (
    doubled,
    is_narrow,
    is_python,
    is_widened,
    letter,
    number,
    python_flag,
    value_in,
)
from dualcast._python.values.level import origin
from dualcast._python.values.models import Item, Number


def has_double(x: Item) -> bool:
    return isinstance(x, Number) and x.double is not None


def for_numpy(operands: Sequence[Item]) -> Sequence[Item]:
    """The operands, with all the digits of their Python numbers if NumPy would keep those."""
    if not any(map(has_double, operands)):
        return operands
    if is_narrow(np.result_type(*[x.dtype for x in operands if not is_python(x)])):
        return operands
    return [Number(value_in(x, doubled(x.dtype))) if has_double(x) else x for x in operands]


def as_pythons(operands: Sequence[Item]) -> list[Item]:
    """The operands, for the elements where those that may be Python's numbers are."""
    return [Number(x.double, True, x.exact) if has_double(x) else x for x in operands]


def _follows_elements(double: Value) -> bool:
    """Whether a value depends on the elements, other than by choosing among constants."""
    pending, seen = [double], set()
    while pending:
        primitive, args = origin(value := pending.pop())
        if primitive in (convert, gather, while_):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            pending += args[1:] if primitive is select else args
    return False


def numpy_results(
    function: Callable[[Sequence[Item]], Sequence[Value]], operands: Sequence[Item]
) -> list[Item]:
    """The results of a function of NumPy's, which works in float64 on Python's floats alone."""
    values = function(for_numpy(operands))
    flags = [python_flag(x) for x in operands if letter(x) != "b"]
    python = functools.reduce(s.bitwise_and, flags, np.True_)
    if not isinstance(python, np.bool_) and any(map(has_double, operands)):
        doubles = function(as_pythons(operands))
        # A constant such as the 0.0 of max(x, 0.0) is no reason to go on in float64.
        wide = any(_follows_elements(x.double) for x in operands if has_double(x))
        values = [
            select(python, *[cast(v, (double if wide else value).dtype) for v in (double, value)])
            for double, value in zip(doubles, values)
        ]
    return [number(value, widened=is_widened(operands)) for value in values]


def rounded(python: Value, double: Value | None, value: Value) -> Value:
    """A narrow value that is the rounding of Python's own result, where Python computes it."""
    return value if double is None else select(python, cast(double, value.dtype), value)
