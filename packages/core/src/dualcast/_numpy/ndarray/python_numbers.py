"""``round`` and ``**`` for traced Python numbers, where Python's results differ from NumPy's."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.errors import DTypeError, user_line
from dualcast._base.types import Value
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._control.host import HostFunction, call_host
from dualcast._engine.boundary import as_result, lower
from dualcast._engine.handles import Traced
from dualcast._engine.levels import known
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select

#: The largest power of ten that a float64 holds exactly.
MOST_EXACT_DIGITS = 22


def round_float(x: Value, digits: int) -> Value:
    """Python's ``round(x, digits)``, for at most :data:`MOST_EXACT_DIGITS` either way.

    NumPy rounds the product with a power of ten. Python rounds the exact value, so a product
    that only looks like a tie is rounded in the direction of its own rounding error.
    """
    x, scale = s.stop_gradient(x), 10.0 ** abs(digits)
    up, down = (s.multiply, s.divide) if digits >= 0 else (s.divide, s.multiply)
    scaled = up(x, scale)
    whole = s.rint(scaled)
    factor = x.dtype.type(scale)
    excess = product_error(x, factor, scaled) if digits >= 0 else -product_error(scaled, factor, x)
    tie = s.equal(s.absolute(s.subtract(scaled, whole)), 0.5)
    whole = select(tie, s.rint(scaled + s.sign(excess) * 0.25), whole)
    has_no_such_digit = s.less_equal(2.0 ** (np.finfo(x.dtype).nmant + 1), s.absolute(scaled))
    return select(has_no_such_digit, x, down(whole, scale))


def product_error(a: Value, b: Value, rounded: Value) -> Value:
    """``a * b - rounded`` without rounding, by Dekker's product."""

    def halves(v: Any) -> tuple[Any, Any]:
        spread = s.multiply(v, 2.0 ** (np.finfo(a.dtype).nmant // 2 + 1) + 1)
        high = spread - (spread - v)
        return high, v - high

    (a1, a2), (b1, b2) = halves(a), halves(b)
    return a1 * b1 - rounded + a1 * b2 + a2 * b1 + a2 * b2


@dataclasses.dataclass(frozen=True)
class _RoundInPython:
    digits: int

    def __call__(self, x: Any) -> Any:
        return np.reshape([round(item, self.digits) for item in np.ravel(x).tolist()], x.shape)


def round_number(x: Traced, digits: Any) -> Any:
    """``round(x, digits)`` of a handle that stands for a Python float or int."""
    value, digits = x._now, operator.index(digits)
    if value.dtype.kind == "c":
        raise DTypeError("Python does not round a complex number", "use np.round")
    if value.dtype.kind == "f" and abs(digits) <= MOST_EXACT_DIGITS:
        with np.errstate(all="ignore"):
            return as_result(round_float(value, digits), weak=True)
    if value.dtype.kind != "f" and digits >= 0:
        return x + 0
    function = HostFunction(_RoundInPython(digits), "round", (value.dtype,), None, user_line())
    operand = s.stop_gradient(value) if value.dtype.kind == "f" else value
    return as_result(call_host(function, [operand])[0], weak=True)


def base_of_power(base: Any, exponent: Any) -> Any:
    """The base of ``base ** exponent``, made complex where Python's result is.

    That is for a negative base and an exponent with a fraction, where NumPy's result is NaN.
    """
    x = on_host(known(base._now)) if isinstance(base, Traced) else base
    if isinstance(x, (float, int)) and not x < 0:
        return base
    p = on_host(known(exponent._now)) if isinstance(exponent, Traced) else exponent
    if lower(exponent).dtype.kind != "f" or lower(base).dtype.kind not in "if":
        return base
    if p is not None and not float(p) % 1 > 0:
        return base
    if x is not None and p is not None:
        return base + 0j if -np.inf < x < 0 else base
    p = lower(exponent)
    x = cast(lower(base), p.dtype)
    require_none(s.less(x, 0) & s.isfinite(x) & s.less(s.floor(p), p), _COMPLEX_POWER)
    return base


_COMPLEX_POWER = Failure(
    DTypeError,
    "a negative Python float to a fractional power is complex, and this code was traced for a "
    "real result",
    "write (x + 0j) ** p for the complex power, or np.power(x, p) for NaN",
)
