"""Operators and ufuncs on numbers.

NumPy's side comes from the NumPy layer. What is here is Python's: where both operands are Python
numbers, division by zero raises, ints do not wrap around, and booleans are ints.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.types import BOOL, INDEX, DType, Value, complex_dtype, is_complex, real_dtype
from dualcast._engine.boundary import lower
from dualcast._engine.complex_pairs import parts
from dualcast._engine.handles import handle
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.complexes.mixed import is_mixed, mixed
from dualcast._numpy.ndarray import operators
from dualcast._numpy.ufuncs.table import UFUNC_RULES, apply_ufunc
from dualcast._python.operations.mixed_floats import (
    as_pythons,
    for_numpy,
    has_double,
    numpy_results,
    rounded,
)
from dualcast._python.values.context import LiftContext, MergedTooMuch
from dualcast._python.values.kinds import (
    INT_LIMIT,
    double_of,
    is_narrow,
    is_python,
    is_widened,
    kind_of,
    letter,
    number,
    python_flag,
    value_in,
)
from dualcast._python.values.level import literal
from dualcast._python.values.models import CannotLift, Item, Number, Outside

FLOAT64 = np.dtype(np.float64)
#: Python's function for an operator, and NumPy's.
Operator = tuple[Callable[..., Any], np.ufunc]

#: Python's name for each operator, by its symbol.
OPERATOR_NAMES = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}


def _by_symbol(names: dict[str, str], ufuncs: dict[str, np.ufunc]) -> dict[str, Operator]:
    return {key: (getattr(operator, f"__{name}__"), ufuncs[name]) for key, name in names.items()}


OPERATORS = _by_symbol(OPERATOR_NAMES, operators.ARITHMETIC)
COMPARISONS = _by_symbol(
    {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}, operators.COMPARISONS
)
UNARY = _by_symbol({"-": "neg", "+": "pos", "~": "invert"}, operators.UNARY)
UNARY["abs"] = abs, np.absolute
_LOGICAL = ("&", "|", "^")
#: These do not convert a Python int to the dtype of a NumPy integer beside it.
_TAKE_ANY_INT = {np.true_divide, *(ufunc for _, ufunc in COMPARISONS.values())}
#: Steps this small need no overflow check: from INT_LIMIT, no real loop could reach 2**63.
_SMALL_STEP = 1024
#: The largest int to fold. Folding happens during the lift, even on a path that no element takes.
_MOST_BITS = 1 << 16


def as_operand(x: Item) -> Any:
    """A number as the NumPy layer takes it."""
    return handle(x.value, is_python(x)) if isinstance(x, Number) else x


def all_constant(items: Sequence[Item]) -> bool:
    return not any(isinstance(x, Number) for x in items)


def _rule_of(_: Any, ufunc: np.ufunc) -> Any:
    return UFUNC_RULES.get(ufunc)


def ufunc_values(cx: LiftContext, ufunc: np.ufunc, operands: Sequence[Item]) -> list[Value]:
    rule = cx.reads.read(cx.reads.root, _rule_of, ufunc)
    if isinstance(rule, Outside):
        cx.reads.freeze(rule)
    if not cx.careful and _tells_ints_apart(cx, ufunc, operands):
        raise MergedTooMuch
    if all(letter(x) not in "fc" for x in operands):
        _require_fits(cx, ufunc, operands)
        if ufunc is np.power and rule is None:
            return [_integer_power(cx, *operands)]
    with cx.masking():
        results = cx.folded(apply_ufunc, ufunc, *map(as_operand, for_numpy(operands)))
    return [literal(lower(result)) for result in (results if ufunc.nout > 1 else [results])]


def call_ufunc(cx: LiftContext, ufunc: np.ufunc, operands: Sequence[Item]) -> Item:
    if ufunc.signature is not None or len(operands) != ufunc.nin:
        raise CannotLift(f"it calls {ufunc.__name__} in a way that is not elementwise")
    if all_constant(operands):
        return cx.folded(ufunc, *operands)
    results = numpy_results(functools.partial(ufunc_values, cx, ufunc), operands)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _tells_ints_apart(cx: LiftContext, ufunc: np.ufunc, operands: Sequence[Item]) -> bool:
    """Whether the result depends on which elements of a merged operand are Python ints.

    ``np.uint8(0) - (x if c else 2)`` wraps around on one side only.
    """
    kinds = [kind_of(cx, x) for x in operands]
    if ufunc in _TAKE_ANY_INT:
        return False
    like_floats = ufunc in (np.add, np.subtract, np.multiply, np.maximum, np.minimum)
    return any(
        b.dtype.kind not in "fc" and not b.python and not (like_floats and b.dtype in (BOOL, INDEX))
        for a, b in itertools.permutations(kinds, 2)
        if not a.exact and a.python is not False and not a.dtype == b.dtype == INDEX
    )


def _integer_power(cx: LiftContext, base: Item, exponent: Item) -> Value:
    """A power of integers. The NumPy layer's own check might not report the first bad element."""
    samples = [0 if is_python(x) else x.dtype.type(0) for x in (base, exponent)]
    dtype = np.power(samples[0], samples[1]).dtype
    x, p = [cx.folded(value_in, operand, dtype) for operand in (base, exponent)]
    if dtype.kind == "i":
        cx.fail(s.less(p, 0), ValueError, "Integers to negative integer powers are not allowed.")
        p = s.maximum(p, 0)
    return s.square(x) if isinstance(p, np.generic) and p == 2 else s.power(x, p)


def _require_fits(cx: LiftContext, ufunc: np.ufunc, operands: Sequence[Item]) -> None:
    strong = [x.dtype for x in operands if not is_python(x)]
    if strong and ufunc not in _TAKE_ANY_INT:
        for x in operands:
            if isinstance(x, Number) and is_python(x):
                require_fit(cx, x, np.result_type(*strong))


def require_fit(cx: LiftContext, x: Item, dtype: DType) -> None:
    """Raise as NumPy does when it converts a Python int."""
    if letter(x) == "i" and dtype.kind in "iu" and dtype != INDEX:
        value, limits = value_in(x, INDEX), np.iinfo(dtype)
        outside = s.less(value, limits.min) | s.less(min(limits.max, INT_LIMIT * 2 - 1), value)
        cx.fail(outside, OverflowError, f"Python integer out of bounds for {dtype}")


def truth_of(x: Item) -> Value:
    if not isinstance(x, Number):
        return np.bool_(x)
    if x.double is not None:
        return select(x.python, s.not_equal(x.double, 0), s.not_equal(x.value, 0))
    return x.value if x.dtype == BOOL else s.not_equal(x.value, 0)


def _stored_as(x: Item, dtype: DType) -> Number:
    return Number(value_in(x, dtype))


def _is_pythons(a: Item, b: Item) -> Value:
    """Whether Python does the arithmetic. Its ``complex`` takes NumPy's float64 for a float."""
    if letter(a) == "c" and letter(b) == "f" and getattr(b, "dtype", None) == FLOAT64:
        return python_flag(a) & np.bool_(not getattr(b, "mutable", False) or is_python(b))
    return python_flag(a) & python_flag(b)


def _python_dtype(cx: LiftContext, a: Item, b: Item) -> DType:
    if "c" in (letter(a), letter(b)):
        return complex_dtype(cx.double)
    return cx.double if "f" in (letter(a), letter(b)) else INDEX


def compare(cx: LiftContext, symbol: str, a: Item, b: Item) -> Item:
    function, ufunc = COMPARISONS[symbol]
    if all_constant([a, b]):
        return cx.folded(function, a, b)
    python = _is_pythons(a, b) if symbol in ("==", "!=") else python_flag(a) & python_flag(b)
    if symbol not in ("==", "!=") and "c" in (letter(a), letter(b)):
        cx.fail(python, TypeError, f"'{symbol}' is not supported for Python's complex numbers")
    if python is np.True_:
        # Python compares an int with a float exactly.
        has_int = any(letter(x) == "i" and (type(x) is Number or abs(x) >= 2**53) for x in (a, b))
        dtype = _python_dtype(cx, a, b)
        a, b = _stored_as(a, dtype), _stored_as(b, dtype)
        if has_int and dtype == FLOAT64:
            large = [s.less_equal(2.0**53, s.absolute(x.value)) for x in (a, b)]
            tie = large[0] & large[1] & s.equal(a.value, b.value)
            cx.limit(tie, "a Python integer of more than 53 bits as a float, to compare it")
    (value,) = ufunc_values(cx, ufunc, [a, b])
    if python is not np.False_ and (has_double(a) or has_double(b)):
        value = select(python, ufunc_values(cx, ufunc, as_pythons([a, b]))[0], value)
    return number(value, python, isinstance(python, np.bool_))


def unary(cx: LiftContext, symbol: str, x: Item) -> Item:
    function, ufunc = UNARY[symbol]
    if not isinstance(x, Number):
        return cx.folded(function, x)
    _refuse_ambiguous_booleans(cx, x)
    if symbol == "abs" and letter(x) == "c" and python_flag(x) is not np.False_:
        require_finite_length(cx, double_of(x, x.dtype), python_flag(x))
    operand = value_in(x, INDEX if is_python(x) and x.dtype == BOOL else x.dtype)
    (value,) = ufunc_values(cx, ufunc, [Number(operand)])
    double = None if x.double is None else ufunc_values(cx, ufunc, [Number(x.double)])[0]
    return number(rounded(x.python, double, value), x.python, x.exact, False, x.widened, double)


def require_finite_length(cx: LiftContext, z: Value, python: Value = np.True_) -> None:
    overflow = s.isinf(s.absolute(z)) & s.isfinite(z)
    cx.fail(python & overflow, OverflowError, "absolute value too large")


def _refuse_ambiguous_booleans(cx: LiftContext, *operands: Item) -> None:
    kinds = [kind_of(cx, x) for x in operands]
    may_be_pythons = all(k.dtype == BOOL and k.python is not False for k in kinds)
    if may_be_pythons and not all(k.python for k in kinds):
        raise CannotLift("it computes with a value that may be Python's bool or NumPy's")


def binary(cx: LiftContext, symbol: str, a: Item, b: Item) -> Item:
    function, ufunc = OPERATORS[symbol]
    if all_constant([a, b]):
        if type(a) is type(b) is int and _bits(symbol, a, b) > _MOST_BITS:
            raise CannotLift("it computes with an integer that is too large for a kernel")
        return cx.folded(function, a, b)
    python, widened = _is_pythons(a, b), is_widened([a, b])
    exact = kind_of(cx, a).exact and kind_of(cx, b).exact
    if symbol not in _LOGICAL:
        _refuse_ambiguous_booleans(cx, a, b)
    if python is np.True_:
        dtype = _python_operand_dtype(cx, symbol, a, b)
        exact &= symbol != "**" or dtype == _python_dtype(cx, a, b) or all_constant([b])
        if is_mixed(ufunc, [letter(a), letter(b)]):
            return _real_beside_complex(cx, symbol, a, b, dtype, exact)
        a, b = _stored_as(a, dtype), _stored_as(b, dtype)
    elif symbol == "**" and python is not np.False_ and _is_negative_power(cx, a, b):
        raise CannotLift("it takes a power of a value that may be Python's int or NumPy's")
    (value,) = ufunc_values(cx, ufunc, [a, b])
    double = None
    if python is not np.False_ and value.dtype != BOOL:
        operands, result = as_pythons([a, b]), value
        if is_narrow(value.dtype):
            result = double = ufunc_values(cx, ufunc, operands)[0]
        x, y = [value_in(operand, result.dtype) for operand in operands]
        _raise_as_python(cx, symbol, python, x, y, result)
    return number(rounded(python, double, value), python, exact, False, widened, double)


def _bits(symbol: str, a: int, b: int) -> int:
    """About how many bits the result of an operator on constants has."""
    sizes = {"**": (a.bit_length() - 1) * b, "<<": a.bit_length() + b}
    return sizes.get(symbol, a.bit_length() + b.bit_length())


def _real_beside_complex(
    cx: LiftContext, symbol: str, a: Item, b: Item, dtype: DType, exact: bool
) -> Item:
    x, y = [value_in(z, dtype if letter(z) == "c" else real_dtype(dtype)) for z in (a, b)]
    value = mixed(OPERATORS[symbol][1], x, y, dtype)
    _raise_as_python(cx, symbol, np.True_, x, y, value)
    return number(value, True, exact, widened=is_widened([a, b]))


def _is_negative_power(cx: LiftContext, a: Item, b: Item) -> bool:
    """Whether ``a ** b`` is of integers, and its exponent may be negative."""
    return _python_dtype(cx, a, b) == INDEX and cx.possible(s.less(value_in(b, INDEX), 0))


def _python_operand_dtype(cx: LiftContext, symbol: str, a: Item, b: Item) -> DType:
    if symbol in _LOGICAL and letter(a) == letter(b) == "b":
        return BOOL
    dtype = _python_dtype(cx, a, b)
    if (symbol == "/" and dtype == INDEX) or (symbol == "**" and _is_negative_power(cx, a, b)):
        return cx.double
    return dtype


def _raise_as_python(
    cx: LiftContext, symbol: str, python: Value, x: Value, y: Value, result: Value
) -> None:
    if symbol in ("/", "//", "%"):
        cx.fail(python & s.equal(y, 0), ZeroDivisionError, "division by zero")
    elif symbol == "**" and result.dtype.kind == "f":
        pole, fractional, overflow = power_faults(x, y, result)
        cx.fail(python & pole, ZeroDivisionError, "zero cannot be raised to a negative power")
        cx.limit(python & fractional, "the complex number that ** gives for a negative base")
        cx.fail(python & overflow, OverflowError, 34, "Numerical result out of range")
    elif symbol == "**" and is_complex(result):
        pole = s.equal(x, 0) & (s.less(parts(y)[0], 0) | s.not_equal(parts(y)[1], 0))
        cx.fail(python & pole, ZeroDivisionError, "zero to a negative or complex power")
        cx.fail(python & s.isinf(result), OverflowError, "complex exponentiation")
    elif symbol in ("<<", ">>"):
        cx.fail(python & s.less(y, 0), ValueError, "negative shift count")
    if result.dtype == INDEX and symbol in ("+", "-", "*", "**", "<<"):
        counts = symbol in "+-" and any(_is_small(cx, operand) for operand in (x, y))
        if not counts:
            limit_integer(cx, _estimate(symbol, cast(x, FLOAT64), cast(y, FLOAT64)), python)


def _is_small(cx: LiftContext, value: Value) -> bool:
    return all(abs(end) <= _SMALL_STEP for end in cx.bounds(value))


def _estimate(symbol: str, x: Value, y: Value) -> Value:
    if symbol == "<<":
        return select(s.equal(x, 0), x, s.multiply(x, s.exp2(y)))
    return s.power(x, y) if symbol == "**" else OPERATORS[symbol][0](x, y)


def limit_integer(cx: LiftContext, estimate: Value, python: Value = np.True_) -> None:
    """Stop where a Python int, of which ``estimate`` is the float, outgrows the kernel's."""
    too_large = s.less(float(INT_LIMIT), s.absolute(estimate))
    cx.limit(python & too_large, "a Python integer of more than 62 bits")


def power_faults(x: Value, y: Value, result: Value) -> tuple[Value, Value, Value]:
    """Where a power of floats has a pole, is complex, and overflows."""
    pole = s.equal(x, 0) & (s.less(y, 0) & s.isfinite(y))
    fractional = s.less(x, 0) & s.isfinite(x) & s.less(s.floor(y), y)
    if isinstance(y, np.generic) and 0 <= y <= 1:  # type: ignore[operator]
        return pole, fractional, np.False_
    return pole, fractional, s.isinf(result) & s.isfinite(x) & s.isfinite(y)


def to_float(cx: LiftContext, x: Item) -> Item:
    if not isinstance(x, Number):
        return cx.folded(float, x)
    return number(value_in(x, cx.double), python=True)


def to_int(cx: LiftContext, x: Item, rounding: Callable[[Value], Value] = s.trunc) -> Item:
    """A number that is known only in the kernel, as a Python int."""

    def whole(value: Value, where: Value) -> Value:
        cx.fail(where & s.isnan(value), ValueError, "cannot convert float NaN to integer")
        cx.fail(where & s.isinf(value), OverflowError, "cannot convert float infinity to integer")
        value = rounding(cast(value, np.promote_types(value.dtype, np.float32)))
        limit_integer(cx, value, where)
        return cast(value, INDEX)

    value = value_in(x, cx.double) if letter(x) == "c" else x.value  # which refuses
    if x.double is not None:
        value = select(x.python, whole(x.double, x.python), whole(value, s.invert(x.python)))
    elif value.dtype.kind == "f":
        value = whole(value, np.True_)
    elif not is_python(x):
        limit_integer(cx, cast(value, FLOAT64))
    return number(cast(value, INDEX), python=True)
