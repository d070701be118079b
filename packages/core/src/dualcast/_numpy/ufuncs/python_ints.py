"""Overflow checks for traced Python ints, which are held in an int64 but must not wrap around.

Each is exact, so every result from ``-2**63`` to ``2**63 - 1`` passes. None needs float64.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import IntOverflowError, user_line
from dualcast._base.types import INDEX, DType, Value
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.boundary import is_weak, lower
from dualcast._engine.handles import Traced
from dualcast._engine.levels import bind
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.higher_order import check

_LEAST, _MOST = -(1 << 63), (1 << 63) - 1
TOO_LARGE = Failure(
    IntOverflowError,
    "a Python int needs more than the 64 bits that it has in compiled code",
    "start from a float, such as 1.0; to wrap around on purpose, from np.int64 or np.uint64",
)


def _estimate(x: Value) -> Value:
    return cast(x, np.dtype(np.float32))


def _is_far(estimate: Value, result: Value) -> Value:
    """A result that has wrapped is off by a multiple of 2**64, which even float32 can see."""
    return s.less(2.0**62, s.absolute(s.subtract(estimate, _estimate(result))))


def _outside(x: Value, least: int, most: int) -> Value:
    if least <= _LEAST:
        return s.less(min(most, _MOST), x)
    return s.less(x, least) if most >= _MOST else s.less(x, least) | s.less(most, x)


def _add(x: Value, y: Value, result: Value) -> Value:
    x, y = (y, x) if isinstance(x, np.generic) else (x, y)
    if isinstance(y, np.generic):  # so that a counter costs one comparison
        return _outside(x, _LEAST - int(y), _MOST - int(y))
    return s.less(s.bitwise_xor(x, result) & s.bitwise_xor(y, result), 0)


def _subtract(x: Value, y: Value, result: Value) -> Value:
    if isinstance(y, np.generic):
        return _outside(x, _LEAST + int(y), _MOST + int(y))
    return s.less(s.bitwise_xor(x, y) & s.bitwise_xor(x, result), 0)


def _multiply(x: Value, y: Value, result: Value) -> Value:
    x, y = (y, x) if isinstance(x, np.generic) else (x, y)
    if isinstance(y, np.generic) and int(y) > 0:
        return _outside(x, -(-_LEAST // int(y)), _MOST // int(y))
    return _is_far(s.multiply(_estimate(x), _estimate(y)), result)


def _power(x: Value, p: Value, result: Value) -> Value:
    size = s.power(s.absolute(_estimate(x)), _estimate(p))
    is_negative = s.less(x, 0) & s.equal(s.bitwise_and(p, 1), 1)
    return _is_far(select(is_negative, s.negative(size), size), result)


def _negative(x: Value, result: Value) -> Value:
    return s.equal(x, _LEAST)


def _divide(x: Value, y: Value, result: Value) -> Value:
    return s.equal(x, _LEAST) & s.equal(y, -1)


#: From the operands and the result, whether the result has wrapped.
_HAS_WRAPPED: dict[np.ufunc, Callable[..., Value]] = {
    np.add: _add,
    np.subtract: _subtract,
    np.multiply: _multiply,
    np.power: _power,
    np.left_shift: lambda x, n, result: s.not_equal(s.right_shift(result, n), x),
    np.negative: _negative,
    np.absolute: _negative,
    np.floor_divide: _divide,
    np.divmod: _divide,
}
#: The operators that convert their operands. Comparisons and true division take any int.
_ON_ONE_DTYPE = {
    *_HAS_WRAPPED,
    *(np.remainder, np.right_shift, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def require_int64(items: Iterable[Any]) -> None:
    """Refuse any plain Python int that is too large to be traced."""
    if any(type(x) is int and not _LEAST <= x <= _MOST for x in items):
        raise TOO_LARGE(())


def require_convertible(ufunc: np.ufunc, operands: Sequence[Any]) -> None:
    """Raise if an operator would wrap a Python int by converting it to its other operand's type."""
    if len(operands) != 2 or ufunc not in _ON_ONE_DTYPE:
        return
    for x, other in (operands, operands[::-1]):
        if isinstance(x, Traced) and x._weak and x.dtype == INDEX:
            if is_weak(other):
                require_int64([other])
            else:
                require_fit(lower(x), other.dtype)


def require_unwrapped(ufunc: np.ufunc, operands: Sequence[Any], result: Any) -> None:
    """Raise, now or when the graph runs, if an operator on Python numbers has wrapped."""
    result = lower(result[0] if type(result) is tuple else result)
    if result.dtype == INDEX and ufunc in _HAS_WRAPPED:
        require_none(_HAS_WRAPPED[ufunc](*map(lower, operands), result), TOO_LARGE)


def require_fit(number: Value, dtype: DType) -> None:
    """Raise, now or when the graph runs, if a Python int is out of an integer dtype's range."""
    if number.dtype == INDEX and dtype.kind in "iu" and dtype != INDEX:
        limits = np.iinfo(dtype)
        cause = f"the Python int {{}} does not fit in the {dtype} that it meets"
        fix = "convert the array with .astype(np.int64)"
        outside = _outside(number, int(limits.min), int(limits.max))
        if outside is not np.False_:  # deferred even if constant: its branch may not be taken
            report = Failure(IntOverflowError, cause, fix, user_line())
            bind(check, [outside, number], {"report": report})
