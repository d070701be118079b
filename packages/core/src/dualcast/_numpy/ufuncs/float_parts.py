"""The ufuncs that read a float's bits: ``nextafter``, ``ldexp``, ``frexp`` and ``spacing``."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._base.errors import user_line
from dualcast._base.types import INDEX, Value
from dualcast._control.host import HostFunction, call_host
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._numpy.ufuncs import table


def _on_host(function: Any, name: str, dtype: Any, *values: Value) -> Value:
    """No primitive reads bits. These results are piecewise constant."""
    host = HostFunction(function, f"numpy.{name}", (np.dtype(dtype),), None, user_line())
    return call_host(host, [s.stop_gradient(value) for value in values])[0]


def _nextafter(x: Value, toward: Value) -> Value:
    neighbour = _on_host(np.nextafter, "nextafter", x.dtype, x, toward)
    with np.errstate(invalid="ignore"):
        nothing = s.subtract(s.stop_gradient(x), x)  # zero, with the derivative of -x
    return s.subtract(neighbour, select(s.isfinite(x), nothing, 0))


def _ldexp(x: Value, exponent: Value) -> Value:
    # The power of two may be out of range where the product is not, so it comes in three factors.
    limit = np.finfo(x.dtype).maxexp - 2
    rest = cast(exponent, INDEX)
    for _ in range(3):
        part = s.minimum(s.maximum(rest, -limit), limit)
        x, rest = s.multiply(x, s.exp2(cast(part, x.dtype))), s.subtract(rest, part)
    return x


def _exponent(x: Any) -> Any:
    return np.frexp(x)[1]


def _frexp(x: Value) -> tuple[Value, Value]:
    exponent = _on_host(_exponent, "frexp", np.intc, x)
    return _ldexp(x, s.negative(exponent)), exponent


table._FORMULAS |= {
    np.nextafter: _nextafter,
    np.ldexp: _ldexp,
    np.frexp: _frexp,
    np.spacing: lambda x: _on_host(np.spacing, "spacing", x.dtype, x),
}
