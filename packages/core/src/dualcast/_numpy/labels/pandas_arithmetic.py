"""Operators, ufuncs, ``where`` and ``clip`` on pandas objects, with alignment by label."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError
from dualcast._base.libraries import module_of
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.handles import handle
from dualcast._numpy.labels.libraries import unsupported
from dualcast._numpy.labels.pandas_objects import (
    METHODS,
    TracedPandas,
    bare,
    gathered,
    has_axes,
    labelled,
    placeholder_of,
    positions_of,
    with_values,
)
from dualcast._numpy.promotion import mask_of, value_of

Function = Callable[..., Any]

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_LOGIC = ("and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_DIVISIONS = (operator.floordiv, operator.mod, divmod, np.floor_divide, np.remainder, np.divmod)
_BY_ZERO = Failure(
    DTypeError,
    "pandas gives floats where it divides integers by 0, and this code was traced for integers",
    "convert them with .astype(float), or take .to_numpy() for NumPy's result",
)


def is_along_index(axis: Any) -> bool:
    return axis in (0, "index", "rows")


def aligned(operands: Sequence[Any], result: Any, axis: Any = 1, level: Any = None) -> list[Any]:
    """The operands without labels, arranged so that NumPy's broadcasting gives ``result``.

    Args:
        axis: the axis of a DataFrame along which an operand with one axis lies.
        level: the level of a MultiIndex by which a plain index is matched.
    """
    along = 0 if result.ndim == 1 or is_along_index(axis) else 1
    arrays = [bare(x) for x in operands]
    places = [i for i, x in enumerate(operands) if has_axes(x)]
    if not all(_has_labels_of(result, operands[i], along) for i in places):
        positions = [positions_of(operands[i]) for i in places]
        if len(positions) == 2:  # a join, which unlike reindex can pair up repeated labels
            positions = _joined(positions[0], positions[1], along, level)
        for i, found in zip(places, positions):
            if not _has_labels_of(result, found, along):
                found = found.reindex(
                    **dict(zip(("index", "columns"), _axes(result, found, along)))
                )
            arrays[i] = gathered(arrays[i], found)
    as_columns = result.ndim == 2 and along == 0
    return [x[:, None] if as_columns and np.ndim(x) == 1 else x for x in arrays]


def _axes(result: Any, x: Any, along: int) -> list[Any]:
    """The axes of a result that stand for those of an operand."""
    return result.axes if x.ndim == result.ndim else [result.axes[along]]


def _has_labels_of(result: Any, x: Any, along: int) -> bool:
    return all(a.equals(b) for a, b in zip(x.axes, _axes(result, x, along)))


def _joined(a: Any, b: Any, along: int, level: Any) -> list[Any]:
    if a.ndim < b.ndim:
        return _joined(b, a, along, level)[::-1]
    return list(a.align(b, axis=None if a.ndim == b.ndim else along, level=level))


def _labelled_like(result: Any, data: Any) -> Any:
    """Our values for what pandas gave on placeholders, in the precision that it chose."""
    if isinstance(result, tuple):
        return tuple(map(_labelled_like, result, data))
    dtype = bare(result).dtype
    return labelled(result, data.astype(dtype) if dtype.kind == data.dtype.kind else data)


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def _computed(function: Function, arrays: Sequence[Any], **options: Any) -> Any:
    data = function(*arrays, **options)
    if function in _DIVISIONS and _first(data).dtype.kind in "iu":
        require_none(value_of(np.equal(arrays[1], 0)), _BY_ZERO)
    return data


def apply_elementwise(function: Function, *operands: Any, **options: Any) -> Any:
    """An operator or a ufunc. Like pandas, it does not warn of NaN or infinity."""
    with np.errstate(all="ignore"):
        result = function(*map(placeholder_of, operands), **options)
        arrays = aligned(operands, _first(result))
        return _labelled_like(result, _computed(function, arrays, **options))


def matmul(a: Any, b: Any) -> Any:
    result = placeholder_of(a) @ placeholder_of(b)
    right = bare(b)
    if has_axes(a) and has_axes(b) and not a.axes[-1].equals(b.index):
        right = gathered(right, positions_of(b).reindex(a.axes[-1]))
    product = _product(bare(a), right)
    return labelled(result, product) if has_axes(result) else product


def _product(a: Any, b: Any) -> Any:
    """``a @ b``. A NaN must spoil only its own row or column, which a reduction may yet skip."""
    if np.result_type(a, b).kind not in "fc":
        return a @ b
    gaps = np.isnan(a), np.isnan(b)
    rows, columns = np.any(gaps[0], -1), np.any(gaps[1], 0)
    spoilt = np.logical_or.outer(rows, columns)
    return np.where(spoilt, np.nan, np.where(gaps[0], 0, a) @ np.where(gaps[1], 0, b))[()]


def _operator_method(name: str, function: Function, reflected: bool) -> Function:
    """``x.add(y, ...)`` and the like, which can choose the axis and fill gaps."""

    def method(x: TracedPandas, other: Any, *args: Any, **options: Any) -> Any:
        names = ("level", "fill_value", "axis") if x.ndim == 1 else ("axis", "level", "fill_value")
        options |= dict(zip(names, args))
        fill = options.get("fill_value")
        checked = options if fill is None else options | {"fill_value": placeholder_of(fill)}
        with np.errstate(all="ignore"):
            result = getattr(x._placeholder, name)(placeholder_of(other), **checked)
            a, b = aligned([x, other], result, options.get("axis", 1), options.get("level"))
            if fill is not None:
                a, b = _filled(a, b, fill), _filled(b, a, fill)
            return _labelled_like(result, _computed(function, (b, a) if reflected else (a, b)))

    return method


def _filled(x: Any, other: Any, fill: Any) -> Any:
    """pandas fills a gap only where the other operand has none."""
    return np.where(np.isnan(x) & ~np.isnan(other), fill, x)


def _reflected(function: Function) -> Function:
    return lambda x, other: function(other, x)


def _as_operator(function: Function) -> Function:
    def method(a: Any, b: Any) -> Any:
        # pandas' apply keeps TracedPandas results as objects, where it would concatenate its own.
        # Its reductions then combine those objects, by way of one function of NumPy.
        caller = sys._getframe(1).f_back
        if caller is not None and module_of(caller) == "pandas.core.nanops":
            raise unsupported("what pandas' apply makes of traced results")
        return apply_elementwise(function, a, b)

    return method


def _in_place(function: Function) -> Function:
    def method(x: TracedPandas, other: Any) -> Any:
        result = apply_elementwise(function, x, other)
        if not has_axes(x):
            return result  # an Index is immutable
        found = positions_of(result).reindex_like(x._placeholder)
        x._update(x._placeholder, gathered(bare(result), found), overwrite=False)
        return x

    return method


def _refuse_options(name: str, options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if value is not None and value is not False:
            raise unsupported(f"{name}({key}=)")


def _called_on(x: TracedPandas, argument: Any) -> Any:
    return argument(x) if callable(argument) else argument


def _where_or_mask(name: str, keep: bool) -> Function:
    """``where`` keeps the elements at which the condition holds, and ``mask`` the others."""

    def method(
        x: TracedPandas, cond: Any, other: Any = np.nan, *, axis: Any = None, **options: Any
    ) -> Any:
        _refuse_options(name, options)
        if not has_axes(x):
            raise unsupported(f"Index.{name}")
        cond, other = _called_on(x, cond), _called_on(x, np.nan if other is None else other)
        kept = handle(mask_of(bare(cond)))
        kept, start = kept if keep else ~kept, positions_of(x)
        # This checks the arguments, and gives NaN where a label has no condition.
        covered = start.where(placeholder_of(cond), axis=axis).notna().to_numpy()
        if has_axes(cond):
            found = _along(x, positions_of(cond), axis)
            kept = gathered(kept, np.where(covered, found, 0)) if kept.size else covered
            kept = kept if covered.all() else kept & covered
        values = bare(other)
        if np.ndim(values):
            nowhere = np.zeros(x.shape, bool)
            values = gathered(values, start.where(nowhere, positions_of(other), axis=axis))
        return labelled(x._placeholder, np.where(kept, x._data, values))

    return method


def _along(x: TracedPandas, positions: Any, axis: Any) -> Any:
    """The positions in a condition, for each element of ``x``."""
    if positions.ndim == x.ndim:
        return positions.align(x._placeholder, join="right")[0]
    along = 0 if axis is None or is_along_index(axis) else 1
    found = positions.reindex(x.axes[along]).to_numpy()
    return found if along else found[:, None]


def _clip(
    x: TracedPandas, lower: Any = None, upper: Any = None, *, axis: Any = None, **options: Any
) -> Any:
    _refuse_options("clip", options)
    if lower is not None and upper is not None and not np.ndim(lower) and not np.ndim(upper):
        swapped = np.greater(lower, upper)  # pandas takes two numbers in either order
        if not isinstance(swapped, np.bool_) or swapped:
            lower, upper = np.where(swapped, upper, lower), np.where(swapped, lower, upper)
    data: Any = x._data
    if lower is not None:
        data = np.maximum(data, _bound(x, lower, -np.inf, axis))
    if upper is not None:
        data = np.minimum(data, _bound(x, upper, np.inf, axis))
    return _labelled_like(x._placeholder, data)


def _bound(x: TracedPandas, bound: Any, unbounded: float, axis: Any) -> Any:
    """The bound for each element of ``x``. NaN is no bound."""
    if has_axes(bound) and bound.ndim == 2 and not _has_labels_of(x, bound, 0):
        raise unsupported("clip by a frame with other labels")  # pandas mixes up their columns
    values = bare(bound)
    if type(values) is float:
        return values if values == values else unbounded
    if np.result_type(values).kind == "f":
        values = np.where(values == values, values, unbounded)
    if not np.ndim(values):
        return values
    below_all = with_values(x._placeholder, np.full(x.shape, -1.0))
    return gathered(values, below_all.clip(positions_of(bound), axis=axis))


def _fillna(x: TracedPandas, value: Any, **options: Any) -> Any:
    _refuse_options("fillna", options)
    if isinstance(value, dict) or np.ndim(value) not in (0, x.ndim):
        raise unsupported("fillna with a value for each label or column")
    return METHODS["where"](x, x.notna(), value)


def _on_values(function: Function) -> Function:
    return lambda x, *args, **kwargs: labelled(x._placeholder, function(x._data, *args, **kwargs))


def _round(data: Any, decimals: Any = 0, **options: Any) -> Any:
    _refuse_options("round", options)
    if not isinstance(decimals, (int, np.integer)):
        raise unsupported("round with decimals for each column")
    return np.round(data, decimals)


def _astype(data: Any, dtype: Any) -> Any:
    if isinstance(dtype, dict) or np.dtype(dtype).kind not in "biufc":
        raise unsupported(f"astype({dtype!r})")
    if data.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        failure = Failure(DTypeError, "NaN and infinity are not integers", "fill them first")
        require_none(value_of(~np.isfinite(data)), failure)
    return data.astype(dtype)


def _copy(x: TracedPandas, deep: bool = True) -> TracedPandas:
    return x.__copy__()


for _name in (*_ARITHMETIC, *_LOGIC, *_COMPARISONS, "divmod"):
    _function = getattr(operator, f"__{_name}__", divmod)
    METHODS[f"__{_name}__"] = _as_operator(_function)
    if _name not in _COMPARISONS:
        METHODS[f"__r{_name}__"] = _reflected(_as_operator(_function))
    if _name in (*_ARITHMETIC, *_LOGIC):
        METHODS[f"__i{_name}__"] = _in_place(_function)
    if _name in (*_ARITHMETIC, *_COMPARISONS):
        METHODS[_name] = _operator_method(_name, _function, reflected=False)
    if _name in _ARITHMETIC:
        METHODS[f"r{_name}"] = _operator_method(f"r{_name}", _function, reflected=True)

METHODS |= {
    **{"subtract": METHODS["sub"], "multiply": METHODS["mul"], "rdiv": METHODS["rtruediv"]},
    **dict.fromkeys(("div", "divide"), METHODS["truediv"]),
    **{f"__{n}__": _on_values(getattr(operator, n)) for n in ("neg", "pos", "abs", "invert")},
    **dict.fromkeys(("dot", "__matmul__"), matmul),
    **dict.fromkeys(("round", "__round__"), _on_values(_round)),
    **dict.fromkeys(("isna", "isnull"), _on_values(np.isnan)),
    **dict.fromkeys(("notna", "notnull"), _on_values(lambda data: ~np.isnan(data))),
    "__rmatmul__": _reflected(matmul),
    "abs": _on_values(abs),
    "astype": _on_values(_astype),
    "copy": _copy,
    "where": _where_or_mask("where", keep=True),
    "mask": _where_or_mask("mask", keep=False),
    "clip": _clip,
    "fillna": _fillna,
}
