"""``complex`` and the ``cmath`` functions: a formula each, and where Python's raises."""

from __future__ import annotations

import cmath
import math
from typing import Any

from dualcast._base.types import Value, is_complex
from dualcast._engine.complex_pairs import paired
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, add, select
from dualcast._engine.ops.complexes import imag, real
from dualcast._python.operations.mathlib import MathFunction, log_to_base

#: Below this, exponentials are finite.
_EXP_LIMIT = 709


def _growing(row: Scalar, *, circular: bool = False) -> MathFunction:
    """A function that is exponential along one axis of the plane and periodic along the other.

    It is undefined where the periodic part of its argument is infinite.
    """
    along, around = (imag, real) if circular else (real, imag)

    def undefined(z: Value) -> Value:
        x = along(z)
        unsettled = {s.exp: s.less(-math.inf, x), s.tanh: s.isfinite(x), s.tan: s.isfinite(x)}
        return s.isinf(around(z)) & unsettled.get(row, s.equal(x, x))

    def overflows(z: Value) -> Value:
        return s.less(_EXP_LIMIT, s.absolute(along(z))) & s.isfinite(z) & s.isinf(row(z))

    return MathFunction(row, undefined, overflows)


def _log_undefined(z: Value, base: Value | None = None) -> Value:
    return s.equal(z, 0) if base is None else s.equal(z, 0) | s.equal(base, 0) | s.equal(base, 1)


def _phase(z: Value) -> Value:
    return s.arctan2(imag(z), real(z))


def _rect(r: Value, phi: Value) -> Value:
    """``cmath.rect``, in which a zero radius or angle cancels the other's infinity or NaN."""
    finite = s.isfinite(r) & s.isfinite(phi)
    phi = select(s.equal(r, 0) & s.invert(finite), 0.0, phi)
    height = select(s.equal(phi, 0) & s.invert(finite), 0.0, r * s.sin(phi))
    return paired(r * s.cos(phi), height)


FUNCTIONS: dict[Any, MathFunction] = {
    cmath.sqrt: MathFunction(s.sqrt),
    cmath.exp: _growing(s.exp),
    cmath.log: MathFunction(log_to_base, _log_undefined, arities=(1, 2)),
    cmath.log10: MathFunction(s.log10, _log_undefined),
    cmath.sin: _growing(s.sin, circular=True),
    cmath.cos: _growing(s.cos, circular=True),
    cmath.tan: _growing(s.tan, circular=True),
    cmath.sinh: _growing(s.sinh),
    cmath.cosh: _growing(s.cosh),
    cmath.tanh: _growing(s.tanh),
    cmath.asin: MathFunction(s.arcsin),
    cmath.acos: MathFunction(s.arccos),
    cmath.atan: MathFunction(s.arctan, lambda z: s.equal(z, 1j) | s.equal(z, -1j)),
    cmath.asinh: MathFunction(s.arcsinh),
    cmath.acosh: MathFunction(s.arccosh),
    cmath.atanh: MathFunction(s.arctanh, lambda z: s.equal(z, 1) | s.equal(z, -1)),
    cmath.isnan: MathFunction(s.isnan),
    cmath.isinf: MathFunction(s.isinf),
    cmath.isfinite: MathFunction(s.isfinite),
    cmath.phase: MathFunction(_phase),
    cmath.polar: MathFunction(lambda z: (s.absolute(z), _phase(z))),
    cmath.rect: MathFunction(
        _rect, lambda r, phi: s.less(0, s.absolute(r)) & s.isinf(phi), arities=(2,)
    ),
}


def from_parts(first: Value, second: Value | None = None) -> Value:
    """``complex(first, second)`` of values at one precision. Either may itself be complex."""
    if second is None:
        return paired(real(first), imag(first))
    x = s.subtract(real(first), imag(second)) if is_complex(second) else real(first)
    return paired(x, add(imag(first), real(second)) if is_complex(first) else real(second))
