"""Sorting, and searching what is sorted."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from dualcast._backend.places import place_of
from dualcast._base.errors import ArgumentError
from dualcast._base.types import BOOL
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.levels import known
from dualcast._engine.ops import reductions, scalar
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.complexes.ordering import sorts_before
from dualcast._engine.ops.decompositions.data_movement import positions
from dualcast._engine.ops.structure import broadcast_to, gather
from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import flat_or_axis, take, take_along_axis
from dualcast._numpy.dispatch import implements, known_argument, require_choice
from dualcast._numpy.promotion import equally_shaped, promoted, refuse_where, value_of
from dualcast._numpy.views import as_handle, require_vectors


@implements(np.argsort)
def argsort(
    a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    """Always stable, which is a valid answer for every ``kind``."""
    require_choice("kind", kind, (None, "quicksort", "mergesort", "heapsort", "stable"))
    require_choice("stable", stable, (None, False, True))
    x, along = flat_or_axis(a, axis, scalars=True)
    if descending:  # equal elements keep their order, and NaN stays last
        x = -x if x.dtype.kind in "fc" else ~x
    return as_result(reductions.argsort(x, axis=along), fresh=True)


@implements(np.sort)
def sort(
    a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    return _in_order(a, argsort(a, axis, kind, stable=stable, descending=descending), axis)


def _in_order(a: Any, order: Any, axis: int | None) -> Any:
    """``take_along_axis`` without its checks, which would need every rank, used or not."""
    x, along = flat_or_axis(a, axis)
    indices = [positions(x.shape, other) for other in range(len(x.shape))]
    indices[along] = value_of(order)
    return as_result(gather(x, *indices), fresh=True)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Any:
    x = sort(a)
    return x if x.dtype.kind == "c" else x.astype("F" if x.dtype.char in "bhBH" else "D")


@implements(np.argpartition)
def argpartition(
    a: Any, kth: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False
) -> Any:
    """A sort, which is a partition at every ``kth``. Compiled code finds only the ranks in use."""
    require_choice("kind", kind, (None, "introselect"))
    x, along = flat_or_axis(a, axis, scalars=True)
    length = x.shape[along]
    if length and not all(-length <= k < length for k in views.as_shape(known_argument(kth))):
        raise ArgumentError(
            f"kth={kth} is out of bounds for an axis of length {length}",
            f"use positions from {-length} to {length - 1}",
        )
    return argsort(a, axis, descending=descending)


@implements(np.partition)
def partition(
    a: Any, kth: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False
) -> Any:
    return _in_order(a, argpartition(a, kth, axis, kind, descending=descending), axis)


def top_k(
    a: Any, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> Any:
    """Always sorted, which is a valid answer for ``sorted=False`` too."""
    require_choice("mode", mode, ("largest", "smallest"))
    x, along = flat_or_axis(a, axis)
    k, length = operator.index(known_argument(k)), x.shape[along]
    if k < 0 or 0 < length < k:
        raise ArgumentError(
            f"top_k cannot take {k} elements of an axis of length {length}",
            f"use a k from 0 to {length}",
        )
    order = argsort(a, axis, descending=mode == "largest")
    first = np.copy(views.along(order, along, slice(k)))
    return take_along_axis(a, first, axis), first


if hasattr(np, "top_k"):  # since NumPy 2.6
    implements(np.top_k)(top_k)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    keys = list(keys)
    equally_shaped(keys)
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    grid, x = promoted([a if sorter is None else take(a, sorter), v])
    require_choice("side", side, ("left", "right"))
    points, values = known(grid), known(x)
    if points is not None and values is not None and not place_of([points, values]):
        return as_result(np.searchsorted(points, values, side), fresh=True)
    if grid.shape != (0,):
        require_vectors("searchsorted", grid)
    # A binary search that takes the same steps for every value. NaN sorts last.
    count, length = broadcast_to(np.int64(0), x.shape), grid.shape[0]
    for bit in reversed(range(length.bit_length())):
        probe = count + (1 << bit)
        point = gather(grid, probe - 1)
        passed = sorts_before(point, x) if side == "left" else ~sorts_before(x, point)
        count = select(passed & scalar.less_equal(probe, length), probe, count)
    return as_result(count)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_handle(bins), "left" if right else "right"
    require_vectors("digitize", edges)
    falls, rises = np.any(edges[1:] < edges[:-1]), np.any(edges[1:] > edges[:-1])
    refuse_where(falls & rises, "digitize got bins that rise and fall", "sort them")
    count = searchsorted(np.where(falls, edges[::-1], edges), x, side)
    return np.where(falls, len(edges) - count, count)[()]


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """``assume_unique`` and ``kind`` only choose among NumPy's algorithms."""
    require_choice("kind", kind, (None, "sort", "table"))
    x, members = map(handle, promoted([element, views.reshape(test_elements, -1)]))
    if not members.size:
        return np.full_like(x, invert, BOOL)
    members = sort(members)
    found = take(members, searchsorted(members, x), mode="clip") == x
    return ~found if invert else found
