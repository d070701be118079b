"""NumPy's ufuncs on traced arrays."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError, ShapeError, TracingError, user_line
from dualcast._base.types import BOOL, DType, Value, broadcast_shapes
from dualcast._control.checks import Failure, require_none
from dualcast._control.host import HostFunction, call_host, no_rule
from dualcast._numpy import dispatch
from dualcast._numpy.promotion import as_dtype, checked_dtype, operand, promotion_kinds, truth
from dualcast._ops import scalar as s
from dualcast._ops.chain import Scalar, cast, select
from dualcast._ops.structure import broadcast_to
from dualcast._trace.boundary import as_result, is_weak, lower, unsupported_dtype
from dualcast._trace.cells import State
from dualcast._trace.handles import Traced
from dualcast._trace.levels import Tracer

Formula = Callable[..., Value]

#: Ufuncs that the user has given a rule, each with the function that applies it.
UFUNC_RULES: dict[np.ufunc, Callable[..., Any]] = {}

#: The ufuncs that are one primitive.
ROWS: dict[np.ufunc, Scalar] = {
    getattr(np, row.name): row
    for row in vars(s).values()
    if isinstance(row, Scalar) and isinstance(getattr(np, row.name, None), np.ufunc)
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


def _skipping_nan(row: Scalar) -> Formula:
    def formula(a: Value, b: Value) -> Value:
        return select(s.not_equal(a, a), b, select(s.not_equal(b, b), a, row(a, b)))

    return formula


def _modf(x: Value) -> tuple[Value, Value]:
    whole = s.trunc(x)
    return select(s.isinf(x), 0.0, s.subtract(x, whole)), whole


_FORMULAS: dict[np.ufunc, Formula] = {
    **ROWS,
    np.power: _power,
    np.float_power: _power,
    np.positive: _same,
    np.conjugate: _same,
    np.fabs: s.absolute,
    np.reciprocal: lambda x: s.divide(1, x),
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
_SCIPY_SPECIAL = {
    "erf": s.erf,
    "erfc": s.erfc,
    "expit": s.logistic,
    "gamma": s.gamma,
    "gammaln": s.lgamma,
}


def _formula(ufunc: np.ufunc, dtype: DType) -> Formula | None:
    special = _ON_BOOLEANS if dtype == BOOL else _ON_INTEGERS if dtype.kind != "f" else {}
    if ufunc in special:
        return special[ufunc]
    if ufunc in _FORMULAS:
        return _FORMULAS[ufunc]
    from_scipy = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    return _SCIPY_SPECIAL.get(ufunc.__name__) if from_scipy else None


@functools.cache
def _loop(ufunc: np.ufunc, kinds: tuple[Any, ...], _: tuple[type, ...]) -> tuple[DType, ...]:
    """The dtypes of the operands and results. (``float`` equals ``dtype(float)`` as a key.)"""
    try:
        dtypes = ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout)
    except TypeError as error:
        raise DTypeError(str(error), "convert an operand with .astype(...)") from None
    for dtype in dtypes:
        if dtype.kind not in "biuf":
            raise unsupported_dtype(dtype)
    return dtypes


def without_declared_rule(ufunc: np.ufunc, operands: Sequence[Any]) -> list[Value]:
    """The outputs of an elementwise ufunc: by primitives if we know it, else on the host."""
    kinds = promotion_kinds(operands)
    dtypes = _loop(ufunc, kinds, tuple(map(type, kinds)))
    formula, inputs = _formula(ufunc, dtypes[0]), dtypes[: ufunc.nin]
    if formula is not None and dtypes[-1] == BOOL and dtypes[0].kind in "iu":
        # NumPy compares integers exactly, whatever their widths and signs.
        inputs = (np.result_type(*[lower(x).dtype for x in operands]),) * ufunc.nin
    values = [as_dtype(x, dtype) for x, dtype in zip(operands, inputs)]
    if formula is None:
        name = dispatch.name_of(ufunc)
        function = HostFunction(ufunc, name, dtypes[ufunc.nin :], None, user_line())
        return call_host(function, values)
    outs = formula(*values)
    return list(outs) if ufunc.nout > 1 else [outs]


def apply_ufunc(ufunc: np.ufunc, *operands: Any, weak: bool = False) -> Any:
    """``ufunc(*operands)``. With ``weak``, the result stands for a Python number."""
    if ufunc in UFUNC_RULES:
        return UFUNC_RULES[ufunc](*operands)
    if ufunc.signature is not None:
        return dispatch.call_numpy(ufunc, operands, {})
    outs = without_declared_rule(ufunc, [operand(x) for x in operands])
    fresh = ufunc in ROWS and outs[0].dtype == BOOL and ufunc not in _ON_BOOLEANS
    results = [as_result(out, weak, fresh=fresh) for out in outs]
    return results[0] if len(results) == 1 else tuple(results)


_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def apply_operator(ufunc: np.ufunc, *operands: Any) -> Any:
    """A Python operator, which on Python numbers alone follows Python's rules for types."""
    operands = tuple(operand(x) for x in operands)
    if not all(map(is_weak, operands)):
        return apply_ufunc(ufunc, *operands)
    if ufunc not in _LOGICAL:
        operands = tuple(_bool_as_int(x) for x in operands)
    return apply_ufunc(ufunc, *operands, weak=True)


def _bool_as_int(x: Any) -> Any:
    if isinstance(x, Traced) and x.dtype == BOOL:
        return as_result(cast(x._now, np.dtype(np.int64)), weak=True)
    return int(x) if isinstance(x, bool) else x


def store_into(target: Traced, result: Any, what: str) -> Traced:
    """Put a ufunc's result into an existing array, as ``out=`` and ``+=`` do."""
    value = lower(result)
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise DTypeError(
            f"{what} cannot store {value.dtype} values in an array of {target.dtype}",
            "make the array with a float dtype, or write x = x + y",
        )
    if broadcast_shapes([value.shape, target.shape], what) != target.shape:
        raise ShapeError(
            f"{what} cannot store a result of shape {value.shape} in an array of {target.shape}",
            "write x = x + y, which may change the shape",
        )
    target._assign(broadcast_to(cast(value, target.dtype), target.shape))
    return target


_METHODS: dict[tuple[str, np.ufunc], Any] = {
    ("reduce", np.add): np.sum,
    ("reduce", np.multiply): np.prod,
    ("reduce", np.maximum): np.max,
    ("reduce", np.minimum): np.min,
    ("reduce", np.logical_and): np.all,
    ("reduce", np.logical_or): np.any,
    ("accumulate", np.add): np.cumsum,
    ("accumulate", np.multiply): np.cumprod,
}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What ``__array_ufunc__`` does."""
    inputs = [x.value if isinstance(x, State) else x for x in inputs]
    out = kwargs.pop("out", ())
    if any(isinstance(target, State) for target in out):
        raise dispatch.unsupported_argument(ufunc, "out= is a cell; assign to its .value")
    if not any(isinstance(x, Traced) for x in (*inputs, *out)):
        return getattr(ufunc, method)(*inputs, **kwargs, **({"out": out} if out else {}))
    if (method, ufunc) in _METHODS:
        result = dispatch.call_numpy(_METHODS[method, ufunc], inputs, {"axis": 0} | kwargs)
    elif method != "__call__":
        raise no_rule(f"{dispatch.name_of(ufunc)}.{method}")
    elif ufunc.signature is not None:
        result = dispatch.call_numpy(ufunc, inputs, kwargs)
    else:
        result = apply_ufunc(ufunc, *_in_requested_dtype(ufunc, inputs, kwargs))
    if not out:
        return result
    if len(out) > 1:
        raise dispatch.unsupported_argument(ufunc, "out= with several outputs")
    return _write_out(ufunc, out[0], result)


def _in_requested_dtype(ufunc: np.ufunc, inputs: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    dtype = kwargs.pop("dtype", None)
    if dtype is not None and checked_dtype(dtype).kind != "f":
        kwargs["dtype"] = dtype
    if kwargs:
        raise dispatch.unsupported_argument(ufunc, f"the keyword {next(iter(kwargs))!r}")
    if dtype is None:
        return inputs
    return [as_result(as_dtype(operand(x), checked_dtype(dtype))) for x in inputs]


def _write_out(ufunc: np.ufunc, target: Any, result: Any) -> Any:
    if isinstance(target, Traced):
        return store_into(target, result, f"{ufunc.__name__}(..., out=)")
    if isinstance(lower(result), Tracer):
        raise TracingError(
            "a plain ndarray cannot be updated in place (a += t, or out=a) with a traced value: "
            "the derivative would be lost",
            "write a = a + t, or make the array with dualcast.numpy (import dualcast.numpy as np)",
        )
    np.copyto(target, lower(result))
    return target
