"""NumPy's ufuncs on traced arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError, user_line
from dualcast._base.types import BOOL, INDEX, DType, Formula, Value
from dualcast._checks.strict.operations import watched
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._control.host import HostFunction, call_host
from dualcast._engine.boundary import as_result, is_weak, lower, require_traceable
from dualcast._engine.handles import Traced
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, cast, select
from dualcast._engine.ops.complexes import conj, reciprocal
from dualcast._engine.ops.complexes.mixed import is_mixed, mixed
from dualcast._engine.ops.structure import broadcast_to
from dualcast._numpy import dispatch
from dualcast._numpy.promotion import as_dtype, operand, promotion_kinds, truth
from dualcast._numpy.scipy.special import special_formula
from dualcast._numpy.ufuncs.python_ints import require_convertible, require_unwrapped

#: Ufuncs that the user has given a rule, each with the function that applies it.
UFUNC_RULES: dict[np.ufunc, Callable[..., Any]] = {}

#: The ufuncs that are one primitive.
PRIMITIVES: dict[np.ufunc, Scalar] = {
    getattr(np, op.name): op
    for op in vars(s).values()
    if isinstance(op, Scalar) and isinstance(getattr(np, op.name, None), np.ufunc)
}


def _same(x: Value) -> Value:
    return x


def _filled(flag: bool) -> Formula:
    return lambda x: broadcast_to(np.bool_(flag), x.shape)


def _power(x: Value, p: Value) -> Value:
    if isinstance(p, np.generic) and p == 2:
        return s.square(x)
    if x.dtype.kind == "i":
        cause = "integers to negative integer powers are not allowed"
        require_none(s.less(p, 0), Failure(DTypeError, cause, "convert the base to float"))
    return s.power(x, p)


def _skipping_nan(primitive: Scalar) -> Formula:
    def formula(a: Value, b: Value) -> Value:
        return select(s.not_equal(b, b), a, select(s.not_equal(a, a), b, primitive(a, b)))

    return formula


def _modf(x: Value) -> tuple[Value, Value]:
    whole = s.trunc(x)
    finite = select(s.isinf(x), 0.0, x)
    return s.subtract(finite, s.trunc(finite)), whole


def _from_bits(function: Any, name: str, dtype: Any, *values: Value) -> Value:
    """No primitive reads a float's bits, so the host does. These results are piecewise constant."""
    host = HostFunction(function, f"numpy.{name}", (np.dtype(dtype),), None, user_line())
    return call_host(host, [s.stop_gradient(value) for value in values])[0]


def _nextafter(x: Value, toward: Value) -> Value:
    neighbour = _from_bits(np.nextafter, "nextafter", x.dtype, x, toward)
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
    exponent = _from_bits(_exponent, "frexp", np.intc, x)
    return _ldexp(x, s.negative(exponent)), exponent


_FORMULAS: dict[np.ufunc, Formula] = {
    **PRIMITIVES,
    np.power: _power,
    np.float_power: _power,
    np.positive: _same,
    np.conjugate: conj,
    np.fabs: s.absolute,
    np.reciprocal: reciprocal,
    np.greater: lambda a, b: s.less(b, a),
    np.greater_equal: lambda a, b: s.less_equal(b, a),
    np.logical_and: lambda a, b: s.bitwise_and(truth(a), truth(b)),
    np.logical_or: lambda a, b: s.bitwise_or(truth(a), truth(b)),
    np.logical_xor: lambda a, b: s.bitwise_xor(truth(a), truth(b)),
    np.logical_not: lambda x: s.invert(truth(x)),
    np.fmax: _skipping_nan(s.maximum),
    np.fmin: _skipping_nan(s.minimum),
    np.divmod: lambda a, b: (s.floor_divide(a, b), s.remainder(a, b)),
    np.modf: _modf,
    np.nextafter: _nextafter,
    np.ldexp: _ldexp,
    np.frexp: _frexp,
    np.spacing: lambda x: _from_bits(np.spacing, "spacing", x.dtype, x),
    np.heaviside: lambda x, at_zero: select(s.equal(x, 0), at_zero, s.maximum(s.sign(x), 0)),
    np.logaddexp2: lambda a, b: s.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: s.multiply(x, math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: s.multiply(x, 180 / math.pi)),
}
#: Where a ufunc means something simpler on integers, so that no backend needs the case.
_ON_INTEGERS: dict[np.ufunc, Formula | None] = {
    **dict.fromkeys((np.floor, np.ceil, np.trunc), _same),
    **dict.fromkeys((np.isnan, np.isinf), _filled(False)),
    np.isfinite: _filled(True),
    np.reciprocal: None,
}
_ON_BOOLEANS: dict[np.ufunc, Formula | None] = {
    **_ON_INTEGERS,
    **dict.fromkeys((np.add, np.maximum, np.fmax), s.bitwise_or),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin), s.bitwise_and),
    np.absolute: _same,
}


def _formula(ufunc: np.ufunc, dtypes: Sequence[DType]) -> Formula | None:
    if any(dtype.kind == "c" for dtype in dtypes):  # SciPy's have formulas for real numbers only
        return _FORMULAS.get(ufunc)
    dtype = dtypes[0]
    special = _ON_BOOLEANS if dtype == BOOL else _ON_INTEGERS if dtype.kind != "f" else {}
    if ufunc in special:
        return special[ufunc]
    return _FORMULAS.get(ufunc) or special_formula(ufunc)


@functools.cache
def _loop_dtypes(ufunc: np.ufunc, kinds: tuple[Any, ...], _: tuple[type, ...]) -> tuple[DType, ...]:
    """The dtypes of the operands and results.

    The last argument only tells cache keys apart, since ``float`` equals ``dtype(float)``.
    """
    try:
        dtypes = ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout)
    except TypeError as error:
        raise DTypeError(str(error), "convert an operand with .astype(...)") from None
    for dtype in dtypes:
        require_traceable(dtype)
    return dtypes


_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
#: Their result may be an operand, or one boolean broadcast to its shape.
_NOT_ALWAYS_NEW = {*_ON_BOOLEANS, *_COMPARISONS}


def _compare_integers(compare: Formula, first: Any, second: Any) -> Value:
    """NumPy compares integers exactly, whatever their widths and signs."""
    if type(first) is int and type(second) is not int:
        return _compare_with_int(lambda b, a: compare(a, b), lower(second), first)
    if type(second) is int:
        return _compare_with_int(compare, lower(first), second)
    a, b = lower(first), lower(second)
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.kind != "f":
        return compare(cast(a, dtype), cast(b, dtype))
    # No dtype holds both uint64 and a signed integer. A negative one is simply the smaller.
    signed = a.dtype.kind == "i"
    if_negative = compare(np.int64(not signed), np.int64(signed))
    unsigned = compare(cast(a, np.dtype(np.uint64)), cast(b, np.dtype(np.uint64)))
    return select(s.less(a if signed else b, 0), if_negative, unsigned)


def _compare_with_int(compare: Formula, x: Value, number: int) -> Value:
    x = cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
    limits = np.iinfo(x.dtype)
    if limits.min <= number <= limits.max:
        return compare(x, x.dtype.type(number))
    return broadcast_to(compare(np.int64(0), np.int64(1 if number > 0 else -1)), x.shape)


def without_declared_rule(ufunc: np.ufunc, operands: Sequence[Any]) -> list[Value]:
    """The outputs of an elementwise ufunc: by primitives if we know it, else on the host."""
    kinds = promotion_kinds(operands)
    dtypes = _loop_dtypes(ufunc, kinds, tuple(map(type, kinds)))
    formula, inputs = _formula(ufunc, dtypes), dtypes[: ufunc.nin]
    if ufunc in _COMPARISONS and dtypes[0].kind in "iu":
        return [_compare_integers(_FORMULAS[ufunc], *operands)]
    values = [as_dtype(x, dtype) for x, dtype in zip(operands, inputs)]
    if formula is None:
        name = dispatch.name_of(ufunc) + (" of complex values" if special_formula(ufunc) else "")
        function = HostFunction(ufunc, name, dtypes[ufunc.nin :], None, user_line())
        return call_host(function, values)
    outs = formula(*values)
    return list(outs) if ufunc.nout > 1 else [outs]


@watched(elementwise=lambda ufunc, *_: ufunc.signature is None)
def apply_ufunc(ufunc: np.ufunc, *operands: Any, weak: bool = False) -> Any:
    """``ufunc(*operands)``. With ``weak``, the result stands for a Python number."""
    if ufunc in UFUNC_RULES:
        return UFUNC_RULES[ufunc](*operands)
    if ufunc.signature is not None:
        return dispatch.call_numpy(ufunc, operands, {})
    outs = without_declared_rule(ufunc, [operand(x) for x in operands])
    fresh = ufunc in PRIMITIVES and outs[0].dtype == BOOL and ufunc not in _NOT_ALWAYS_NEW
    results = [as_result(out, weak, fresh=fresh) for out in outs]
    return results[0] if len(results) == 1 else tuple(results)


_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def apply_operator(ufunc: np.ufunc, *operands: Any) -> Any:
    """A Python operator, which on Python numbers alone follows Python's rules for types."""
    operands = tuple(operand(x) for x in operands)
    require_convertible(ufunc, operands)
    if not all(map(is_weak, operands)):
        return apply_ufunc(ufunc, *operands)
    if ufunc not in _LOGICAL:
        operands = tuple(_bool_as_int(x) for x in operands)
    result = apply_ufunc(ufunc, *operands, weak=True)
    require_unwrapped(ufunc, operands, result)
    if isinstance(result, Traced) and result.dtype.kind == "c" and len(operands) == 2:
        a, b = map(lower, operands)
        if is_mixed(ufunc, [a.dtype.kind, b.dtype.kind]):
            return as_result(mixed(ufunc, a, b, result.dtype), weak=True)
    return result


def _bool_as_int(x: Any) -> Any:
    if isinstance(x, Traced) and x.dtype == BOOL:
        return as_result(cast(x._now, np.dtype(np.int64)), weak=True)
    return int(x) if isinstance(x, bool) else x
