"""The types of numbers, and which of them can share one variable in a kernel."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualcast._base.types import (
    BOOL,
    INDEX,
    PYTHON_NUMBERS,
    DType,
    Value,
    complex_dtype,
    real_dtype,
)
from dualcast._lift.bounds import Bounds
from dualcast._lift.context import Context
from dualcast._lift.level import same
from dualcast._lift.models import CannotLift, Item, Number
from dualcast._ops.chain import cast, select

#: Python's ints are held in int64 up to here. The margin lets a counter go up without a check.
INT_LIMIT = 2**62


class Kind(NamedTuple):
    dtype: DType
    #: Whether it is a Python number. None if that depends on the element.
    python: bool | None
    exact: bool = True
    mutable: bool = False


def python_flag(x: Item) -> Value:
    flag = x.python if isinstance(x, Number) else type(x) in PYTHON_NUMBERS
    return np.bool_(flag) if isinstance(flag, bool) else flag


def is_python(x: Item) -> bool:
    return python_flag(x) is np.True_


def kind_of(cx: Context, x: Item) -> Kind:
    if isinstance(x, Number):
        flag = python_flag(x)
        return Kind(x.dtype, bool(flag) if isinstance(flag, np.bool_) else None, x.exact, x.mutable)
    if isinstance(x, np.generic):
        return Kind(x.dtype, False)
    dtypes = {bool: BOOL, int: INDEX, float: cx.double, complex: complex_dtype(cx.double)}
    return Kind(dtypes[type(x)], True)


def letter(x: Item) -> str:
    """``b``, ``i``, ``u``, ``f`` or ``c``."""
    return {bool: "b", int: "i", float: "f", complex: "c"}.get(type(x)) or x.dtype.kind


def number(value: Value, python: Value = False, exact: bool = True, mutable: bool = False) -> Item:
    """The model of a value: a constant if it is known."""
    python = bool(python) if isinstance(python, np.bool_) else python
    if isinstance(value, np.generic) and isinstance(python, bool) and exact and not mutable:
        return value.item() if python else value
    return Number(value, python, exact, mutable)


def value_in(x: Item, dtype: DType) -> Value:
    if letter(x) == "c" and dtype.kind not in "bc":
        raise CannotLift("it uses a complex number as a real one")
    if isinstance(x, Number):
        return cast(x.value, dtype)
    if type(x) is int and abs(x) > (2**1000 if dtype.kind in "fc" else INT_LIMIT):
        raise CannotLift("it computes with an integer that is too large for a kernel")
    return dtype.type(x)


def value_of(cx: Context, x: Item) -> Value:
    return value_in(x, kind_of(cx, x).dtype)


def float_storage(cx: Context, *operands: Item) -> DType:
    """Where a Python float is kept that comes from these Python numbers.

    That is the elements' precision, if any of them has it. Captured floats and constants do not.
    """
    dtypes = [real_dtype(x.dtype) for x in operands if isinstance(x, Number) and letter(x) in "fc"]
    narrowest: Any = min(dtypes, key=lambda dtype: dtype.itemsize, default=cx.double)
    return np.promote_types(narrowest, cx.precision)


def joined(cx: Context, a: Kind, b: Kind) -> Kind | None:
    """A kind that can stand for both, if later operations would not tell the difference."""
    dtype = _joined_dtype(cx, a, b)
    if dtype is None:
        return None
    python = a.python if a.python == b.python else None
    exact = a.exact and b.exact and python is not None and a.dtype.kind == b.dtype.kind
    return Kind(dtype, python, exact, a.mutable or b.mutable)


def _joined_dtype(cx: Context, a: Kind, b: Kind) -> DType | None:
    if (a.dtype == BOOL) != (b.dtype == BOOL):
        return None  # True + True is 2, and np.True_ + np.True_ is True
    if (a.dtype.kind == "c") != (b.dtype.kind == "c"):
        return None  # np.sqrt(-1.0) is NaN, and np.sqrt(-1 + 0j) is not
    if cx.careful and (a[:2] == (INDEX, True)) != (b[:2] == (INDEX, True)):
        return None
    if a.python and b.python:
        floats = [kind.dtype for kind in (a, b) if kind.dtype.kind in "fc"]
        return min(floats, key=lambda dtype: dtype.itemsize, default=a.dtype)
    if not a.python and not b.python:
        return a.dtype if a.dtype == b.dtype else None
    weak, strong = (a.dtype, b.dtype) if a.python else (b.dtype, a.dtype)
    if strong.kind in "fc":
        return strong if real_dtype(strong).itemsize >= cx.float_dtype.itemsize else None
    return strong if strong == weak else None  # a narrow integer wraps around, and an int does not


def identical(a: Item, b: Item) -> bool:
    """Whether two numbers are certain to be the same, in type and in every bit."""
    if isinstance(a, Number) and isinstance(b, Number):
        alike = (a.exact, a.mutable) == (b.exact, b.mutable)
        return alike and same(a.value, b.value) and python_flag(a) is python_flag(b)
    return type(a) is type(b) and (
        repr(a) == repr(b) if type(a) in (float, complex) else _equal(a, b)
    )


def _equal(a: Item, b: Item) -> bool:
    return same(a, b) if isinstance(a, np.generic) else a == b


def common_kind(cx: Context, a: Item, b: Item) -> Kind | None:
    kind = joined(cx, kind_of(cx, a), kind_of(cx, b))
    if kind is None or not (holds_exactly(kind.dtype, a) and holds_exactly(kind.dtype, b)):
        return None
    return kind


def holds_exactly(dtype: DType, x: Item) -> bool:
    """Whether a Python int keeps every digit in a variable of this dtype."""
    if letter(x) != "i" or not is_python(x) or (isinstance(x, Number) and dtype == INDEX):
        return True
    limit = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else INT_LIMIT
    return all(
        abs(end) <= limit for end in (Bounds([]).of(x.value) if isinstance(x, Number) else [x])
    )


def chosen(cx: Context, condition: Value, a: Item, b: Item) -> Item:
    """``a if condition else b``, for numbers that are identical or have a common kind."""
    if identical(a, b):
        return a
    kind = common_kind(cx, a, b)
    assert kind is not None
    value = select(condition, value_in(a, kind.dtype), value_in(b, kind.dtype))
    python = select(condition, python_flag(a), python_flag(b))
    return number(value, python, kind.exact, kind.mutable)
