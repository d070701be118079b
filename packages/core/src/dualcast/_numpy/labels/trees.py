"""Labelled objects in the trees that transforms take apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualcast._base.trees import WRAPPERS, Wrapping, flatten, map_leaves, one_level
from dualcast._engine.boundary import PLAIN_DTYPES
from dualcast._engine.handles import Traced
from dualcast._numpy.labels import xarray_objects
from dualcast._numpy.labels.libraries import library_of
from dualcast._numpy.labels.pandas_objects import as_traced_pandas, is_pandas


def as_results(tree: Any) -> Any:
    """A function's results, with labelled constants wrapped so that they flatten as traced ones."""
    return tree if type(tree) is Traced else map_leaves(_as_result, tree, whole=WRAPPERS)


def _as_result(x: Any) -> Any:
    if not library_of(type(x)) or one_level(x) is not None:
        return x
    dtypes = set(x.dtypes) if is_pandas(x) and x.ndim == 2 else {getattr(x, "dtype", None)}
    if len(dtypes) != 1 or dtypes.pop() not in PLAIN_DTYPES:
        return x
    return as_traced_pandas(x) if is_pandas(x) else xarray_objects.as_traced_array(x)


def labels_in(tree: Any) -> list[Wrapping]:
    """The labels of each object in a tree that holds traced values."""
    opened = map(one_level, flatten(tree, whole=WRAPPERS)[0])
    return [parts[0][0] for parts in opened if parts is not None]


def same_labels(first: Sequence[Wrapping], second: Sequence[Wrapping]) -> bool:
    """Whether two trees hold the same labels, in any order, as the keys of a dict may be."""
    return len(first) == len(second) and all(any(map(a.matches, second)) for a in first)
