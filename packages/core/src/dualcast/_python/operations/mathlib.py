"""The ``math`` functions of floats: a formula each, and where Python's raises."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dualcast._base.types import Formula, Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.special.gamma import is_pole
from dualcast._python.operations.arithmetic import power_faults


class MathFunction(NamedTuple):
    formula: Formula
    #: Where it raises ValueError, and where OverflowError, as functions of the arguments.
    undefined: Formula | None = None
    overflows: Formula | None = None
    #: How many arguments it may have.
    arities: Sequence[int] = (1,)


def _beyond(limit: float, size: Formula = lambda x: x) -> Formula:
    return lambda x: s.less(limit, size(x)) & s.less(size(x), math.inf)


def _not_positive(x: Value) -> Value:
    return s.less_equal(x, 0)


def _above_one(x: Value) -> Value:
    return s.less(1, s.absolute(x))


def _gamma_overflows(x: Value) -> Value:
    tiny = s.less(s.absolute(x), 5.562684646268003e-309)
    return _beyond(171.6243769563027)(x) | tiny


def _power_undefined(x: Value, y: Value) -> Value:
    pole, fractional, _ = power_faults(x, y, x)
    return pole | fractional


def _fmod_undefined(x: Value, y: Value) -> Value:
    return (s.isinf(x) | s.equal(y, 0)) & s.invert(s.isnan(x) | s.isnan(y))


def log_to_base(x: Value, base: Value | None = None) -> Value:
    return s.log(x) if base is None else s.divide(s.log(x), s.log(base))


def _log_undefined(*args: Value) -> Value:
    return functools.reduce(s.bitwise_or, map(_not_positive, args))


def _hypot(first: Value, *others: Value) -> Value:
    return functools.reduce(s.hypot, others, first) if others else s.absolute(first)


_EXP_LIMIT, _COSH_LIMIT = 709.782712893384, 710.4758600739439

FUNCTIONS: dict[Any, MathFunction] = {
    math.sqrt: MathFunction(s.sqrt, lambda x: s.less(x, 0)),
    math.cbrt: MathFunction(s.cbrt),
    math.exp: MathFunction(s.exp, None, _beyond(_EXP_LIMIT)),
    math.exp2: MathFunction(s.exp2, None, lambda x: s.less_equal(1024, x) & s.isfinite(x)),
    math.expm1: MathFunction(s.expm1, None, _beyond(_EXP_LIMIT)),
    math.log: MathFunction(log_to_base, _log_undefined, arities=(1, 2)),
    math.log2: MathFunction(s.log2, _not_positive),
    math.log10: MathFunction(s.log10, _not_positive),
    math.log1p: MathFunction(s.log1p, lambda x: s.less_equal(x, -1)),
    math.pow: MathFunction(
        s.power, _power_undefined, lambda x, y: power_faults(x, y, s.power(x, y))[2], (2,)
    ),
    math.sin: MathFunction(s.sin, s.isinf),
    math.cos: MathFunction(s.cos, s.isinf),
    math.tan: MathFunction(s.tan, s.isinf),
    math.asin: MathFunction(s.arcsin, _above_one),
    math.acos: MathFunction(s.arccos, _above_one),
    math.atan: MathFunction(s.arctan),
    math.atan2: MathFunction(s.arctan2, arities=(2,)),
    math.sinh: MathFunction(s.sinh, None, _beyond(_COSH_LIMIT, s.absolute)),
    math.cosh: MathFunction(s.cosh, None, _beyond(_COSH_LIMIT, s.absolute)),
    math.tanh: MathFunction(s.tanh),
    math.asinh: MathFunction(s.arcsinh),
    math.acosh: MathFunction(s.arccosh, lambda x: s.less(x, 1)),
    math.atanh: MathFunction(s.arctanh, lambda x: s.less_equal(1, s.absolute(x))),
    math.erf: MathFunction(s.erf),
    math.erfc: MathFunction(s.erfc),
    math.gamma: MathFunction(s.gamma, is_pole, _gamma_overflows),
    math.lgamma: MathFunction(
        s.lgamma, lambda x: is_pole(x) & s.isfinite(x), _beyond(2.5599833278516383e305)
    ),
    math.fabs: MathFunction(s.absolute),
    math.copysign: MathFunction(s.copysign, arities=(2,)),
    math.fmod: MathFunction(s.fmod, _fmod_undefined, arities=(2,)),
    math.hypot: MathFunction(_hypot, arities=range(1, 256)),
    math.degrees: MathFunction(lambda x: s.multiply(x, 180 / math.pi)),
    math.radians: MathFunction(lambda x: s.multiply(x, math.pi / 180)),
    math.isnan: MathFunction(s.isnan),
    math.isinf: MathFunction(s.isinf),
    math.isfinite: MathFunction(s.isfinite),
}
