"""The types of numbers, and which of them can share one variable in a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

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
from dualcast._engine.ops.chain import cast, select
from dualcast._python.values.bounds import Bounds
from dualcast._python.values.context import LiftContext
from dualcast._python.values.level import same
from dualcast._python.values.models import CannotLift, Item, Number

#: Python's ints are held in int64 up to here. The margin lets a counter go up without a check.
INT_LIMIT = 2**62


class NumberKind(NamedTuple):
    dtype: DType
    #: Whether it is a Python number. None if that depends on the element.
    python: bool | None
    exact: bool = True
    mutable: bool = False
    widened: bool = False


def python_flag(x: Item) -> Value:
    flag = x.python if isinstance(x, Number) else type(x) in PYTHON_NUMBERS
    return np.bool_(flag) if isinstance(flag, bool) else flag


def is_python(x: Item) -> bool:
    return python_flag(x) is np.True_


def kind_of(cx: LiftContext, x: Item) -> NumberKind:
    if isinstance(x, Number):
        flag = python_flag(x)
        python = bool(flag) if isinstance(flag, np.bool_) else None
        return NumberKind(x.dtype, python, x.exact, x.mutable, x.widened)
    if isinstance(x, np.generic):
        return NumberKind(x.dtype, False)
    dtypes = {bool: BOOL, int: INDEX, float: cx.double, complex: complex_dtype(cx.double)}
    return NumberKind(dtypes[type(x)], True)


def letter(x: Item) -> str:
    """``b``, ``i``, ``u``, ``f`` or ``c``."""
    return {bool: "b", int: "i", float: "f", complex: "c"}.get(type(x)) or x.dtype.kind


def is_narrow(dtype: DType) -> bool:
    """Whether it is a float or complex dtype with fewer digits than Python's numbers have."""
    return dtype.char in "efF"


def doubled(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float64)


def number(
    value: Value,
    python: Value = False,
    exact: bool = True,
    mutable: bool = False,
    widened: bool = False,
    double: Value | None = None,
) -> Item:
    """The model of a value: a constant if it is known."""
    python = bool(python) if isinstance(python, np.bool_) else python
    if double is not None and isinstance(python, bool):
        value, double = double if python else value, None
    if isinstance(value, np.generic) and isinstance(python, bool) and exact and not mutable:
        return value.item() if python else value
    widened &= value.dtype.char in "dD"
    return Number(value, python, exact, mutable, widened, double)


def mapped(x: Number, function: Callable[[Value], Value]) -> Item:
    """A function of a number that keeps its precision, and whether it is Python's."""
    double = None if x.double is None else function(x.double)
    return number(function(x.value), x.python, x.exact, x.mutable, x.widened, double)


def double_of(x: Item, dtype: DType) -> Value | None:
    """The Python number that ``x`` is for some elements, when it shares a variable of ``dtype``."""
    if python_flag(x) is np.False_:
        return None
    held = getattr(x, "double", None)
    return value_in(x, doubled(dtype)) if held is None else cast(held, doubled(dtype))


def is_widened(operands: Iterable[Item]) -> bool:
    """Whether a float64 made of these would be narrower, were it not for Python's floats."""
    found = False
    for x in operands:
        if isinstance(x, Number) and (x.widened or is_narrow(x.dtype)):
            found = True
        elif not is_python(x) and not is_narrow(np.promote_types(x.dtype, np.float32)):
            return False
    return found


def value_in(x: Item, dtype: DType) -> Value:
    if letter(x) == "c" and dtype.kind not in "bc":
        raise CannotLift("it uses a complex number as a real one")
    if isinstance(x, Number):
        if x.double is None or (is_narrow(dtype) and dtype.itemsize <= x.dtype.itemsize):
            return cast(x.value, dtype)
        return select(x.python, cast(x.double, dtype), cast(x.value, dtype))
    if type(x) is int and abs(x) > (2**1000 if dtype.kind in "fc" else INT_LIMIT):
        raise CannotLift("it computes with an integer that is too large for a kernel")
    return dtype.type(x)


def value_of(cx: LiftContext, x: Item) -> Value:
    return value_in(x, kind_of(cx, x).dtype)


def _joined(cx: LiftContext, a: NumberKind, b: NumberKind) -> NumberKind | None:
    """A kind that can stand for both, if later operations would not tell the difference."""
    dtype = _joined_dtype(cx, a, b)
    if dtype is None:
        return None
    python = a.python if a.python == b.python else None
    exact = a.exact and b.exact and python is not None and a.dtype.kind == b.dtype.kind
    numpys = [kind for kind in (a, b) if not kind.python]
    exact &= all(kind.dtype == dtype for kind in numpys)
    widened = all(kind.widened or is_narrow(kind.dtype) for kind in numpys)
    widened &= not is_narrow(dtype) and (a.widened or b.widened)
    return NumberKind(dtype, python, exact, a.mutable or b.mutable, widened)


def needs_double(kind: NumberKind) -> bool:
    return kind.python is None and is_narrow(kind.dtype)


def _joined_dtype(cx: LiftContext, a: NumberKind, b: NumberKind) -> DType | None:
    if (a.dtype == BOOL) != (b.dtype == BOOL):
        return None  # True + True is 2, and np.True_ + np.True_ is True
    if (a.dtype.kind == "c") != (b.dtype.kind == "c"):
        return None  # np.sqrt(-1.0) is NaN, and np.sqrt(-1 + 0j) is not
    if cx.careful and (a[:2] == (INDEX, True)) != (b[:2] == (INDEX, True)):
        return None
    if a.python and b.python:
        return np.promote_types(a.dtype, b.dtype)
    if not a.python and not b.python:
        if any(x.widened and is_narrow(y.dtype) for x, y in ((a, b), (b, a))):
            return doubled(a.dtype)
        return a.dtype if a.dtype == b.dtype else None
    weak, strong = (a.dtype, b.dtype) if a.python else (b.dtype, a.dtype)
    if strong.kind in "fc":
        return strong if real_dtype(strong).itemsize >= cx.float_dtype.itemsize else None
    return strong if strong == weak else None  # a narrow integer wraps around, and an int does not


def identical(a: Item, b: Item) -> bool:
    """Whether two numbers are certain to be the same, in type and in every bit."""
    if isinstance(a, Number) and isinstance(b, Number):
        alike = (a.exact, a.mutable, a.widened) == (b.exact, b.mutable, b.widened)
        alike &= a.double is b.double or (
            a.double is not None and b.double is not None and same(a.double, b.double)
        )
        return alike and same(a.value, b.value) and python_flag(a) is python_flag(b)
    if type(a) is not type(b):
        return False
    if type(a) in (float, complex):
        return repr(a) == repr(b)
    return same(a, b) if isinstance(a, np.generic) else a == b


def common_kind(cx: LiftContext, a: Item, b: Item, held: NumberKind) -> NumberKind | None:
    """A kind of variable that can hold both numbers, widened from ``held``, which holds ``a``."""
    kind = _joined(cx, held, kind_of(cx, b))
    return kind if kind and all(_holds_exactly(kind.dtype, x) for x in (a, b)) else None


def can_merge(cx: LiftContext, a: Item, b: Item) -> bool:
    return identical(a, b) or common_kind(cx, a, b, kind_of(cx, a)) is not None


def _holds_exactly(dtype: DType, x: Item) -> bool:
    """Whether a Python int keeps every digit in a variable of this dtype."""
    if letter(x) != "i" or not is_python(x) or (isinstance(x, Number) and dtype == INDEX):
        return True
    limit = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else INT_LIMIT
    ends = Bounds([]).of(x.value) if isinstance(x, Number) else [x]
    return all(abs(end) <= limit for end in ends)


def chosen(cx: LiftContext, condition: Value, a: Item, b: Item) -> Item:
    """``a if condition else b``, for numbers that :func:`can_merge`."""
    if identical(a, b):
        return a
    kind = common_kind(cx, a, b, kind_of(cx, a))
    assert kind is not None
    value = select(condition, value_in(a, kind.dtype), value_in(b, kind.dtype))
    python = select(condition, python_flag(a), python_flag(b))
    double = None
    if needs_double(kind):
        sides = [side for x in (a, b) if (side := double_of(x, kind.dtype)) is not None]
        double = select(condition, *sides) if len(sides) == 2 else sides[0]
    return number(value, python, kind.exact, kind.mutable, kind.widened, double)
