"""Calls of ufuncs, with their keywords: ``out``, ``where``, ``dtype`` and ``casting``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError, NoRuleError
from dualcast._checks.strict.operations import watched
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops.structure import reshape_to
from dualcast._engine.placement import placing
from dualcast._engine.state.cells import State
from dualcast._numpy.dispatch import (
    call_implementation,
    call_numpy,
    name_of,
    numpy_instead,
    unsupported_argument,
)
from dualcast._numpy.outputs import returned_in, store_into, widened_for
from dualcast._numpy.promotion import as_dtype, checked_dtype, operand, promotion_kinds, value_of
from dualcast._numpy.ufuncs.table import apply_ufunc
from dualcast._numpy.ufuncs.ufunc_methods import METHODS
from dualcast._numpy.views import as_order, cast_as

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
@watched(elementwise=lambda ufunc, method, *_: method == "__call__" and ufunc.signature is None)
def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What ``__array_ufunc__`` does."""
    inputs = list(map(_contents if method == "at" else _operand, inputs))  # at writes to a cell
    kwargs = {key: _contents(value) for key, value in kwargs.items()}
    out = tuple(map(_contents, kwargs.pop("out", ())))
    if not any(isinstance(x, Traced) for x in (*inputs, *out, *kwargs.values())):
        return getattr(ufunc, method)(*inputs, **kwargs, **({"out": out} if out else {}))
    if out:
        kwargs["out"] = out[0] if ufunc.nout == 1 else out
    if (ufunc, method) in _AS_FUNCTIONS:
        if kwargs.get("dtype") is None:  # which np.max and np.any do not take
            kwargs.pop("dtype", None)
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
    options = {key: value for key, value in kwargs.items() if key != "out"}
    if "out" in kwargs:
        inputs[0] = widened_for(kwargs["out"], inputs[0])
    result = call_implementation(ufunc, METHODS[method], [ufunc, *inputs], options)
    return returned_in(kwargs.get("out"), result, f"{name_of(ufunc)}.{method}")


def _operand(x: Any) -> Any:
    return x._operand if isinstance(x, State) else x


def _contents(x: Any) -> Any:
    return x.value if isinstance(x, State) else x


def _call(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    """No value depends on ``order``, and a traced array has no subclass for ``subok`` to keep."""
    if others:
        raise unsupported_argument(ufunc, f"the keyword {next(iter(others))!r}")
    as_order(order)
    if dtype is not None or casting != "same_kind":
        inputs = _in_chosen_loop(ufunc, inputs, dtype, casting)
    targets = out if isinstance(out, tuple) else (out,) * ufunc.nout
    if where is True:
        result = apply_ufunc(ufunc, *inputs)
    elif any(target is None for target in targets):
        raise unsupported_argument(ufunc, "where= without out= leaves elements undefined")
    else:
        with np.errstate(all="ignore"):  # the elements that are left out must not warn
            result = apply_ufunc(ufunc, *inputs)
    if out is None:
        return result

    def stored(target: Any, value: Any) -> Any:
        if target is None:
            return value
        if casting != "same_kind":
            value = handle(cast_as(value, target.dtype, casting))
        return store_into(target, value, f"{ufunc.__name__}(out=)", where)

    return stored(out, result) if ufunc.nout == 1 else tuple(map(stored, targets, result))


def _in_chosen_loop(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any) -> list[Any]:
    """The operands in the dtypes of the loop that NumPy picks for ``dtype=`` and ``casting=``."""
    operands = [operand(x) for x in inputs]
    wanted = (None,) * ufunc.nin + (None if dtype is None else checked_dtype(dtype),) * ufunc.nout
    kinds = promotion_kinds(operands) + (None,) * ufunc.nout
    try:
        loop = ufunc.resolve_dtypes(kinds, signature=wanted, casting=casting)
    except TypeError as error:
        raise DTypeError(str(error), "convert an operand with .astype(...)") from None
    return [handle(as_dtype(x, each)) for x, each in zip(operands, loop)]


def _crossed(a: Any, b: Any) -> list[Traced]:
    a, b = value_of(a), value_of(b)
    return [handle(reshape_to(a, a.shape + (1,) * len(b.shape))), handle(b)]
