"""The ``nan*`` reductions. What they skip is not selected, so it reaches no derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops import scalar
from dualcast._numpy.dispatch import implements
from dualcast._numpy.indexing import unless_scalar
from dualcast._numpy.numerics import reductions, statistics
from dualcast._numpy.numerics.reductions import masked
from dualcast._numpy.promotion import mask_of, refuse_where, value_of
from dualcast._numpy.views import as_handle


def _present(a: Any, where: Any = True) -> Traced:
    x = value_of(a)
    present = scalar.equal(x, x)
    return handle(present if where is True else present & mask_of(where))


def _over_present(reduce: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reduce)  # whose signature says which arguments are supported
    def function(a: Any, axis: Any = None, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        axis = unless_scalar(axis, len(value_of(a).shape))
        return reduce(a, axis, *args, where=_present(a, where), **kwargs)

    return function


def _nan_cumulative(accumulate: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def function(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        return accumulate(handle(masked(value_of(a), _present(a), identity)), axis, dtype)

    return function


def _nan_extreme(extreme: Callable[..., Any], loser: float) -> Callable[..., Any]:
    def function(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        x, present = as_handle(a), _present(a)
        inexact = x.dtype.kind in "fc"
        filled = np.where(present, x, loser) if inexact else x
        result = extreme(filled, axis, keepdims=keepdims, initial=initial, where=where)
        if not inexact or initial is not None:
            return result
        return np.where(np.any(present, axis, keepdims=keepdims), result, np.nan)[()]

    return function


def _nan_arg_extreme(find: Callable[..., Any], loser: float) -> Callable[..., Any]:
    def function(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        x, present = as_handle(a), _present(a)
        refuse_where(~np.any(present, axis), "a slice holds only NaN", "leave it out, or fill it")
        filled = np.where(present, x, loser) if x.dtype.kind in "fc" else x
        return find(filled, axis, keepdims=keepdims)

    return function


@functools.wraps(statistics.var)
def _var_or_nan(a: Any, axis: Any, *args: Any, where: Any, **options: Any) -> Any:
    """NaN where no degree of freedom is left."""
    lost = statistics.freedom_lost(options.get("ddof", 0), options.get("correction"))
    result = statistics.var(a, axis, *args, where=where, **options)
    count = np.sum(where, axis, keepdims=options.get("keepdims", False))
    return np.where(count > lost, result, np.nan)[()]


implements(np.nansum)(_over_present(reductions.sum_))
implements(np.nanprod)(_over_present(reductions.prod))
implements(np.nanmean)(_over_present(statistics.mean))
implements(np.nanvar)(_over_present(_var_or_nan))
implements(np.nanstd)(_over_present(statistics.root_of(_var_or_nan)))
implements(np.nancumsum)(_nan_cumulative(reductions.cumsum, 0))
implements(np.nancumprod)(_nan_cumulative(reductions.cumprod, 1))
implements(np.nanmax)(_nan_extreme(reductions.max_, -np.inf))
implements(np.nanmin)(_nan_extreme(reductions.min_, np.inf))
implements(np.nanargmax)(_nan_arg_extreme(np.argmax, -np.inf))
implements(np.nanargmin)(_nan_arg_extreme(np.argmin, np.inf))
