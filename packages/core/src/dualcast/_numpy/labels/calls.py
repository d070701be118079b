"""Dispatch of operators, ufuncs, NumPy's functions and broadcasts when an operand has labels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcast._base.trees import map_leaves
from dualcast._engine.handles import Labelled, Traced
from dualcast._numpy import dispatch
from dualcast._numpy.labels import pandas_reductions, xarray_objects  # noqa: F401  (it registers)
from dualcast._numpy.labels.libraries import XARRAY, library_of, unsupported
from dualcast._numpy.labels.pandas_arithmetic import aligned, apply_elementwise, matmul
from dualcast._numpy.labels.pandas_objects import (
    METHODS,
    TracedPandas,
    as_traced_pandas,
    is_pandas,
    labelled,
    positions_of,
)
from dualcast._numpy.outputs import store_into

#: These leave the work to their first argument's methods and operators, and so have its semantics.
#: Most of NumPy's other functions convert their arguments, and take them by position.
_DELEGATING: set[Any] = {
    *(np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.amax, np.amin, np.ptp),
    *(np.any, np.all, np.argmax, np.argmin, np.argsort, np.cumsum, np.cumprod),
    *(np.clip, np.round, np.around, np.fix, np.isposinf, np.isneginf),
    *(np.squeeze, np.transpose, np.take, np.repeat, np.flip, np.trim_zeros),
}
_DELEGATING_TO_XARRAY: set[Any] = {np.real, np.imag, np.isreal}
#: These convert a DataArray, and then put its labels on some results.
_RELABELLING: set[Any] = {
    *(np.apply_along_axis, np.argpartition, np.compress, np.delete, np.insert, np.diagflat),
    *(np.ediff1d, np.swapaxes, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
    *(np.linalg.solve, np.linalg.lstsq, np.linalg.inv, np.linalg.pinv, np.linalg.cholesky),
    *(np.linalg.qr, np.linalg.svd, np.linalg.eig, np.linalg.eigh),
}


def _has_xarray(operands: Sequence[Any]) -> bool:
    return XARRAY in map(library_of, map(type, operands))


def _by_position(x: Any) -> Any:
    return x.values if library_of(type(x)) else x


def call_operator(ufunc: np.ufunc, x: Traced, other: Any, reflected: bool) -> Any:
    """An operator between a traced array and a labelled object."""
    if is_pandas(other):
        return call_ufunc(ufunc, "__call__", (other, x) if reflected else (x, other), {})
    if ufunc is np.matmul:
        return ufunc(*((other.values, x) if reflected else (x, other.values)))
    xarray_objects.patch_xarray()
    return NotImplemented


def call_in_place(ufunc: np.ufunc, x: Traced, other: Any) -> Any:
    """``x += other`` writes to the array, and then binds its name to a labelled object."""
    result = ufunc(x, other)
    store_into(x, result, f"the in-place {ufunc.__name__}")
    return result


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """What ``__array_ufunc__`` does."""
    if method == "__call__" and ufunc.signature is None and _has_xarray(inputs):
        xarray_objects.patch_xarray()
        return NotImplemented
    if method == "__call__" and not _has_xarray(inputs):
        if ufunc is np.matmul and not kwargs:
            return matmul(*inputs)
        if ufunc.signature is None and "where" not in kwargs:
            return _into_out(ufunc, inputs, **kwargs)
    # A reduction of one axis has no labels, and ``at`` and ``outer`` go by position.
    by_position = method in ("at", "outer") or (method == "reduce" and np.ndim(inputs[0]) == 1)
    if not by_position and (method, ufunc) != ("__call__", np.matmul):
        raise unsupported(f"this call of {dispatch.name_of(ufunc)}.{method}")
    arrays = map(_by_position, inputs)
    return getattr(ufunc, method)(*arrays, **kwargs)


def _into_out(ufunc: np.ufunc, inputs: Sequence[Any], out: Any = (), **options: Any) -> Any:
    if any(map(is_pandas, out)):
        raise unsupported("out=")
    result = apply_elementwise(ufunc, *inputs, **options)
    for target, part in zip(out, result if ufunc.nout > 1 else [result]):
        if target is not None:
            store_into(target, part, f"{ufunc.__name__}(out=)")
    return result


def _is_label_aware(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether this call of one of NumPy's functions has more to do than to drop labels."""
    if function is np.clip:
        return any(library_of(type(x)) for x in (*args, *kwargs.values()))
    if function in _RELABELLING:
        return _has_xarray(args)
    library = library_of(type(args[0])) if args else None
    return library is not None and (
        function in _DELEGATING
        or (library == XARRAY and function in _DELEGATING_TO_XARRAY)
        or _is_series_value(function)
    )


def _is_series_value(function: Any) -> bool:
    """``chebval`` and the like, which only do arithmetic on their points."""
    return function.__module__.startswith("numpy.polynomial") and function.__name__.endswith("val")


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """One of NumPy's functions, on arguments that may be traced or have labels."""
    # np.sum(a=x), or np.clip(a=x, ...), where only the bounds may have labels.
    if not args and "a" in kwargs and (function is np.clip or library_of(type(kwargs["a"]))):
        args, kwargs = [kwargs["a"]], {key: x for key, x in kwargs.items() if key != "a"}
    if not _is_label_aware(function, args, kwargs):
        return dispatch.call_numpy(function, args, kwargs)
    if function in _RELABELLING:
        raise unsupported(dispatch.name_of(function))
    first, *rest = args
    if _is_series_value(function):
        call = lambda x: dispatch.call_numpy(function, (x, *rest), kwargs)
        return call_elementwise(call, [first], {})
    if library_of(type(first)) is None:
        return _clip_between_labelled(*args, **kwargs)
    xarray_objects.patch_xarray()
    if function is np.clip and not is_pandas(first):  # xarray's method refuses NumPy's call
        return first.copy(data=np.clip(*map(_by_position, args), **kwargs))
    original = getattr(function, "__wrapped__", function)  # NumPy's code, without its dispatch
    return original(as_traced_pandas(first) if is_pandas(first) else first, *rest, **kwargs)


def _clip_between_labelled(a: Any, a_min: Any = None, a_max: Any = None, **options: Any) -> Any:
    low, high = options.pop("min", a_min), options.pop("max", a_max)
    if any(value is not None for value in options.values()):
        raise unsupported(f"numpy.clip({next(iter(options))}=)")
    result = a if low is None else np.maximum(a, low)
    return result if high is None else np.minimum(result, high)


def call_elementwise(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call a function that broadcasts by position, as if it aligned its arguments by label."""
    given = [*args, *kwargs.values()]
    places = [i for i, x in enumerate(given) if library_of(type(x))]
    operands = [given[i] for i in places]
    align = xarray_objects.aligned_by_name if _has_xarray(operands) else _aligned_by_label
    arrays, with_labels = align(operands)
    for i, array in zip(places, arrays):
        given[i] = array
    result = function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))
    return map_leaves(with_labels, result)


def _aligned_by_label(operands: Sequence[Any]) -> tuple[list[Any], Callable[[Any], Any]]:
    like = functools.reduce(operator.add, map(positions_of, operands))
    return aligned(operands, like), lambda x: labelled(like, x) if np.shape(x) == like.shape else x


@dispatch.member_of(Labelled, "__array_function__")
def _array_function(self: Labelled, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return call_function(function, args, kwargs)


@dispatch.member_of(TracedPandas, "__array_ufunc__")
def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if _has_xarray(inputs):
        raise unsupported("mixing pandas and xarray")
    return call_ufunc(ufunc, method, inputs, kwargs)


for _name, _method in METHODS.items():
    if _name.startswith("__"):
        setattr(TracedPandas, _name, _method)
