"""Vector math: each function as a branch-free scalar graph over the basic primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from dualcast._base.types import ArrayType, DType, Value
from dualcast._compiler.math.primitives import libm
from dualcast._interp.stage import trace_closed
from dualcast._ir.graph import Graph
from dualcast._ops import scalar as s
from dualcast._ops.chain import select

_SAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc cbrt lgamma"
_C_NAMES = {name: name for name in [*_SAME.split(), "hypot", "fmod"]}
_C_NAMES |= {f"arc{n}": f"a{n}" for n in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_C_NAMES |= {"power": "pow", "gamma": "tgamma"}


def _logistic(x: Value) -> Value:
    small = libm(-s.absolute(x), function="exp")
    return select(s.less(x, 0), small, 1) / (1 + small)


def _logaddexp(a: Value, b: Value) -> Value:
    gap = select(s.equal(a, b), 0, -s.absolute(a - b))
    return s.maximum(a, b) + libm(libm(gap, function="exp"), function="log1p")


def _remainder(a: Value, b: Value) -> Value:
    r = libm(a, b, function="fmod")
    return s.copysign(select(s.not_equal(r, 0) & (s.less(r, 0) ^ s.less(b, 0)), r + b, r), b)


def _floor_divide(a: Value, b: Value) -> Value:
    r = libm(a, b, function="fmod")
    q = (a - r) / b
    q = select(s.not_equal(r, 0) & (s.less(r, 0) ^ s.less(b, 0)), q - 1, q)
    return select(s.equal(b, 0), a / b, s.copysign(s.rint(q), a / b))


_DEFINITIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(libm, function=c_name) for name, c_name in _C_NAMES.items()},
    "logistic": _logistic,
    "logaddexp": _logaddexp,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
}


@functools.cache
def definition(name: str, dtype: DType) -> Graph | None:
    """The scalar graph of the row ``name`` in float32 or float64; None if it is a basic one.

    The graph holds only basic primitives and those of :mod:`.primitives`.
    """
    dtype = np.dtype(dtype)
    if name not in _DEFINITIONS or dtype not in (np.float32, np.float64):
        return None
    types = [ArrayType((), dtype)] * len(getattr(s, name).slopes)
    return trace_closed(lambda *args: [_DEFINITIONS[name](*args)], types)
