"""The keywords and methods of ufuncs: ``out``, ``where``, ``reduce``, ``outer``, ``at``."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError, NoRuleError
from dualcast._control.host import no_rule
from dualcast._numpy import indexing, reductions
from dualcast._numpy.creating import new_array
from dualcast._numpy.dispatch import (
    call_implementation,
    call_numpy,
    name_of,
    numpy_instead,
    unsupported_argument,
)
from dualcast._numpy.outputs import store_into
from dualcast._numpy.promotion import as_dtype, checked_dtype, operand, value_of
from dualcast._numpy.ufuncs import apply_ufunc
from dualcast._ops.chain import cast
from dualcast._ops.structure import reshape_to, scatter
from dualcast._trace.boundary import as_result
from dualcast._trace.cells import State
from dualcast._trace.handles import Traced, handle
from dualcast._trace.placement import placing

_AS_FUNCTIONS: dict[tuple[np.ufunc, str], Any] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}


@placing
def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What ``__array_ufunc__`` does."""
    inputs = [_contents(x) for x in inputs]
    kwargs = {key: _contents(value) for key, value in kwargs.items()}
    out = tuple(map(_contents, kwargs.pop("out", ())))
    if not any(isinstance(x, Traced) for x in (*inputs, *out, *kwargs.values())):
        return getattr(ufunc, method)(*inputs, **kwargs, **({"out": out} if out else {}))
    if len(out) > 1:
        raise unsupported_argument(ufunc, "out= with several outputs")
    if out:
        kwargs["out"] = out[0]
    if (ufunc, method) in _AS_FUNCTIONS:
        return call_numpy(_AS_FUNCTIONS[ufunc, method], inputs, {"axis": 0} | kwargs)
    if ufunc.signature is not None:
        return call_numpy(ufunc, inputs, kwargs)
    try:
        return _call_method(ufunc, method, inputs, kwargs)
    except (NoRuleError, DTypeError) as refusal:
        if out or method == "at":  # NumPy's ``at`` would write even to a read-only array
            raise
        return numpy_instead(refusal, getattr(ufunc, method), inputs, kwargs)


def _call_method(ufunc: np.ufunc, method: str, inputs: list[Any], kwargs: dict[str, Any]) -> Any:
    if method == "__call__":
        return _call(ufunc, inputs, **kwargs)
    if method == "outer":
        return _call(ufunc, _crossed(*inputs), **kwargs)
    if (ufunc, method) in _METHODS:
        return call_implementation(ufunc, _METHODS[ufunc, method], [ufunc, *inputs], kwargs)
    raise no_rule(f"{name_of(ufunc)}.{method}")


def _contents(x: Any) -> Any:
    return x.value if isinstance(x, State) else x


def _call(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    **others: Any,
) -> Any:
    if others:
        raise unsupported_argument(ufunc, f"the keyword {next(iter(others))!r}")
    if dtype is not None:
        if checked_dtype(dtype).kind != "f":
            raise unsupported_argument(ufunc, f"dtype={np.dtype(dtype)}")
        inputs = [as_result(as_dtype(operand(x), checked_dtype(dtype))) for x in inputs]
    if where is True:
        result = apply_ufunc(ufunc, *inputs)
    elif out is None:
        raise unsupported_argument(ufunc, "where= without out= leaves elements undefined")
    else:
        with np.errstate(all="ignore"):  # the elements that are left out must not warn
            result = apply_ufunc(ufunc, *inputs)
    return result if out is None else store_into(out, result, f"{ufunc.__name__}(out=)", where)


def _crossed(a: Any, b: Any) -> list[Traced]:
    a, b = value_of(a), value_of(b)
    return [handle(reshape_to(a, a.shape + (1,) * len(b.shape))), handle(b)]


def _at(ufunc: np.ufunc, target: Any, index: Any, amounts: Any) -> None:
    x, amounts = value_of(target), value_of(amounts)
    places = indexing.flat_places(index, x.shape)
    amounts = indexing.fitted(cast(amounts, np.result_type(x.dtype, amounts.dtype)), places.shape)
    totals = scatter(amounts, places, shape=(math.prod(x.shape),), combine="add")
    result = apply_ufunc(ufunc, new_array(x), new_array(reshape_to(totals, x.shape)))
    store_into(target, result, f"{ufunc.__name__}.at")


def _accumulate(ufunc: np.ufunc, array: Any, axis: int = 0) -> Any:
    x = value_of(array)
    along = indexing.axis_index(axis, len(x.shape))
    return as_result(reductions.running(_on_values(ufunc), _in_result_dtype(ufunc, x), along))


def _reduce(ufunc: np.ufunc, array: Any, axis: Any = 0, keepdims: bool = False) -> Any:
    x = _in_result_dtype(ufunc, value_of(array))
    return reductions.reduced(
        x, axis, keepdims, reductions.halving(_on_values(ufunc), ufunc.identity)
    )


def _in_result_dtype(ufunc: np.ufunc, x: Any) -> Any:
    return cast(x, ufunc.resolve_dtypes((x.dtype, x.dtype, None))[-1])


def _on_values(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: value_of(apply_ufunc(ufunc, handle(a), handle(b)))


_METHODS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.add, "at"): _at,
    (np.subtract, "at"): _at,
    (np.maximum, "accumulate"): _accumulate,
    (np.minimum, "accumulate"): _accumulate,
    (np.logaddexp, "accumulate"): _accumulate,
    (np.logaddexp, "reduce"): _reduce,
}
