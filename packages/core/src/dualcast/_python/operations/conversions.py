"""Conversions between the types of numbers, and rounding, as Python does them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.types import INDEX, NUMERIC, complex_dtype
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.complexes import conj
from dualcast._numpy.ndarray.python_numbers import MOST_EXACT_DIGITS, round_float
from dualcast._python.operations import arithmetic, cmathlib, objects
from dualcast._python.operations.arithmetic import all_constant
from dualcast._python.values import sequences
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import (
    double_of,
    is_python,
    letter,
    mapped,
    number,
    python_flag,
    value_in,
)
from dualcast._python.values.models import MISSING, CannotLift, Item, Number, describe, is_number


def as_number(cx: LiftContext, item: Item) -> Item:
    item = sequences.unboxed(cx, item)
    if not is_number(item):
        raise CannotLift(f"it gives {describe(item)} to a function of numbers")
    return item


def as_index(cx: LiftContext, x: Item, /) -> Item:
    x = as_number(cx, x)
    if not (is_python(x) and letter(x) == "b"):
        sequences.require_integer(x, "an integer")
    return number(value_in(x, INDEX), python=True) if isinstance(x, Number) else int(x)


def as_float(cx: LiftContext, x: Item = 0.0, /) -> Item:
    objects.fail_on_none(cx, "float", x)
    return cx.folded(float, x) if type(x) is str else arithmetic.to_float(cx, as_number(cx, x))


def as_complex(cx: LiftContext, real: Item = 0, imag: Item = MISSING) -> Item:
    if type(real) is str and imag is MISSING:
        return cx.folded(complex, real)
    args = [as_number(cx, x) for x in (real, imag) if x is not MISSING]
    if all_constant(args):
        return cx.folded(complex, *args)
    dtypes = [complex_dtype(cx.double) if letter(x) == "c" else cx.double for x in args]
    return number(cmathlib.from_parts(*map(value_in, args, dtypes)), python=True)


def conjugate(cx: LiftContext, x: Item, /) -> Item:
    if not isinstance(x, Number):
        return x.conjugate()
    return mapped(x, conj)


def to_whole(function: Callable[..., int], rounding: Any) -> Callable[..., Item]:
    def handler(cx: LiftContext, x: Item, /) -> Item:
        x = as_number(cx, x)
        return cx.folded(function, x) if all_constant([x]) else arithmetic.to_int(cx, x, rounding)

    return handler


def round_number(cx: LiftContext, x: Item, /, ndigits: Item = None) -> Item:
    x = as_number(cx, x)
    if ndigits is None:
        return to_whole(round, s.rint)(cx, x)
    if all_constant([x, ndigits]):
        return cx.folded(round, x, ndigits)
    if type(ndigits) is not int or letter(x) != "f" or abs(ndigits) > MOST_EXACT_DIGITS:
        raise CannotLift("it rounds to a number of digits that is not a small constant")
    scale = 10.0 ** abs(ndigits)
    up, down = (s.multiply, s.divide) if ndigits >= 0 else (s.divide, s.multiply)
    numpys = down(s.rint(up(x.value, scale)), scale)
    if python_flag(x) is np.False_:
        return number(numpys, widened=x.widened)
    pythons = round_float(double_of(x, x.dtype), ndigits)
    value = select(python_flag(x), cast(pythons, x.dtype), numpys)
    return number(value, x.python, x.exact, False, x.widened, None if x.double is None else pythons)


def as_dtype(cx: LiftContext, x: Item, kind: Any, /) -> Item:
    x = as_number(cx, x)
    if not isinstance(kind, (type, np.dtype, str)) or np.dtype(kind).kind not in NUMERIC:
        raise CannotLift(f"it converts a number to {describe(kind)}")
    dtype = np.dtype(kind)
    if not isinstance(x, Number):
        return cx.folded(dtype.type, x)
    if dtype.kind in "iu" and python_flag(x) is not np.False_:
        if not is_python(x):
            raise CannotLift("it converts a value that may be Python's number or NumPy's")
        x = arithmetic.to_int(cx, x)
        arithmetic.require_fit(cx, x, dtype)
    return number(value_in(x, dtype))


def is_integer(cx: LiftContext, x: Item, /) -> Item:
    if not isinstance(x, Number) or letter(x) != "f":
        return letter(x) != "f" or float(x).is_integer()
    value = x.value if x.double is None else value_in(x, cx.double)
    return number(s.isfinite(value) & s.equal(s.floor(value), value), python=True)


def python_number(cx: LiftContext, x: Item, /) -> Item:
    conversions: dict[str, Any] = {"b": objects.as_bool, "f": as_float, "c": as_complex}
    return conversions.get(letter(x), to_whole(int, s.trunc))(cx, x)
