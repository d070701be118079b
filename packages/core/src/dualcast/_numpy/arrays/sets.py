"""``unique``, set operations and others whose result's shape depends on the values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import on_host, place_of, placed, warn_via_host
from dualcast._base.errors import UnknownValueError
from dualcast._engine.boundary import as_result
from dualcast._engine.levels import concrete
from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import concatenate, take
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.promotion import holds_traced, value_of
from dualcast._numpy.views import as_handle


def host_values(x: Any, name: str) -> Any:
    """The values of an array on the host, for a function that takes a shape from them."""
    try:
        value = concrete(value_of(x))
    except UnknownValueError:
        raise UnknownValueError(
            f"the shape of the result of {name} depends on values, which jit and vmap do not know",
            "keep the shape with np.where or np.sort, or call it outside jit and vmap",
        ) from None
    if place := place_of([value]):
        warn_via_host(name, place)
    return np.asarray(on_host(value))


def _as_output(array: Any) -> Any:
    return as_result(placed(array), fresh=True)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Always sorted, which ``sorted=False`` permits. Of equal elements it takes the first."""
    _, *found = np.unique(host_values(ar, "unique"), True, True, True, axis, equal_nan=equal_nan)
    wanted = zip(found, (return_index, return_inverse, return_counts))
    values, extras = take(ar, found[0], axis), [_as_output(x) for x, flag in wanted if flag]
    return (values, *extras) if extras else values


def _named_unique(function: Any) -> Callable[..., Any]:
    """One of the Array API's forms, which give some fields of a named tuple."""

    def implementation(x: Any, /) -> Any:
        fields = ("values", "indices", "inverse_indices", "counts")
        found = dict(zip(fields, unique(x, True, True, True, equal_nan=False)))
        kind = type(function(0))
        return kind(*[found[name] for name in kind._fields])

    return implementation


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    implements(_function)(_named_unique(_function))
implements(np.unique_values)(lambda x, /: unique(x, equal_nan=False))


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(concatenate([as_handle(ar1), as_handle(ar2)], None))


@implements(np.intersect1d)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    seen = host_values(ar1, "intersect1d"), host_values(ar2, "intersect1d")
    common, first, second = np.intersect1d(*seen, assume_unique, return_indices=True)
    values = take(ar1, first).astype(common.dtype)
    return (values, _as_output(first), _as_output(second)) if return_indices else values


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    x = views.reshape(ar1, -1) if assume_unique else unique(ar1)
    return take(x, np.flatnonzero(~np.isin(*(host_values(a, "setdiff1d") for a in (x, ar2)))))


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    halves = setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)
    return np.sort(concatenate(halves))


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    require_choice("trim", trim.lower(), ("fb", "bf", "f", "b"))
    x, key = as_handle(filt), []
    axes = axis_indices(axis, x.ndim)
    for along, places in enumerate(np.nonzero(host_values(x, "trim_zeros"))):
        start, stop = (places.min(), places.max() + 1) if places.size else (x.shape[along], 0)
        sides = trim.lower() if along in axes else ""
        key.append(slice(start if "f" in sides else None, stop if "b" in sides else None))
    return x[tuple(key)]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    views.require_vectors("compress", value_of(condition), empty=True)
    return take(a, np.flatnonzero(host_values(_as_condition(condition), "compress")), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(host_values(_as_condition(condition), "extract")))


def _as_condition(condition: Any) -> Any:
    """A list of plain numbers stays on the host."""
    is_array = holds_traced(condition) or hasattr(condition, "dtype")
    return condition if is_array else np.array(condition)
