"""pandas' reductions and running totals. NaN is skipped, and so reaches no derivative."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dualcast._engine.handles import handle
from dualcast._engine.levels import concrete
from dualcast._numpy.labels.libraries import unsupported
from dualcast._numpy.labels.pandas_arithmetic import is_along_index
from dualcast._numpy.labels.pandas_indexing import known_key
from dualcast._numpy.labels.pandas_objects import (
    METHODS,
    TracedPandas,
    is_pandas,
    labelled,
    with_values,
)

#: Takes the values, the axis as NumPy counts it, and the method's arguments by name.
Formula = Callable[[Any, int | None, Mapping[str, Any]], Any]

_signature = functools.cache(inspect.signature)


def _method(name: str, formula: Formula) -> Callable[..., Any]:
    def method(x: TracedPandas, *args: Any, **kwargs: Any) -> Any:
        original = getattr(type(x._placeholder), name)
        result = original(x._placeholder, *args, **kwargs)
        if not x.size:
            return result
        given = _signature(original).bind(x, *args, **kwargs)
        given.apply_defaults()
        options = given.arguments
        if options.get("bool_only") or options.get("method", "single") != "single":
            raise unsupported(f"{name} with bool_only= or method=")
        axis = options.get("axis")
        axis = (0 if axis is None or is_along_index(axis) else 1) if np.ndim(result) else None
        with np.errstate(all="ignore"):
            data = formula(x._data, axis, options)
        return labelled(result, data) if is_pandas(result) else data

    return method


def _with_skipna(with_nan: Callable[..., Any], without_nan: Callable[..., Any]) -> Formula:
    def formula(data: Any, axis: int | None, options: Mapping[str, Any]) -> Any:
        result = (without_nan if options.get("skipna", True) else with_nan)(data, axis)
        if options.get("min_count", 0) > 0:
            return np.where(_count(data, axis) >= options["min_count"], result, np.nan)[()]
        return result

    return formula


def _count(data: Any, axis: int | None, options: Any = None) -> Any:
    return np.sum(~np.isnan(data), axis)


def _var(data: Any, axis: int | None, options: Mapping[str, Any]) -> Any:
    result = np.nanvar(data, axis, ddof=options["ddof"])
    return result if options["skipna"] else result + np.sum(data - data, axis)


def _sem(data: Any, axis: int | None, options: Mapping[str, Any]) -> Any:
    variance = _var(data, axis, options)
    return np.sqrt(variance / _count(data, axis).astype(variance.dtype))


def _quantile(data: Any, axis: int | None, options: Mapping[str, Any]) -> Any:
    return np.nanquantile(data, options["q"], axis, method=options["interpolation"])


def _any(data: Any, axis: int | None, options: Mapping[str, Any]) -> Any:
    return np.any((data != 0) & ~np.isnan(data) if options.get("skipna", True) else data, axis)


def _cumulative(ufunc: np.ufunc, identity: float) -> Formula:
    def formula(data: Any, axis: Any, options: Mapping[str, Any]) -> Any:
        if data.dtype.kind not in "fc" or not options["skipna"]:
            return ufunc.accumulate(data, axis)
        gaps = np.isnan(data)
        return np.where(gaps, np.nan, ufunc.accumulate(np.where(gaps, identity, data), axis))

    return formula


def _label_of_extreme(name: str) -> Callable[..., Any]:
    """A label has no derivative, so pandas may look at the values."""

    def method(x: TracedPandas, *args: Any, **kwargs: Any) -> Any:
        values = known_key(handle(concrete(x._data._now)))
        return getattr(with_values(x._placeholder, values), name)(*args, **kwargs)

    return method


_FORMULAS: dict[str, Formula] = {
    **{
        name: _with_skipna(getattr(np, name), getattr(np, f"nan{name}"))
        for name in ("sum", "prod", "mean", "median", "min", "max", "argmin", "argmax")
    },
    "product": _with_skipna(np.prod, np.nanprod),
    "count": _count,
    "var": _var,
    "std": lambda *arguments: np.sqrt(_var(*arguments)),
    "sem": _sem,
    "quantile": _quantile,
    "any": _any,
    "all": lambda data, axis, _: np.all(data, axis),
    "cumsum": _cumulative(np.add, 0),
    "cumprod": _cumulative(np.multiply, 1),
    "cummax": _cumulative(np.maximum, -np.inf),
    "cummin": _cumulative(np.minimum, np.inf),
}
METHODS |= {name: _method(name, formula) for name, formula in _FORMULAS.items()}
METHODS |= {name: _label_of_extreme(name) for name in ("idxmin", "idxmax")}
