"""NumPy's functions that change an array in place."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._base.types import Value
from dualcast._engine.boundary import is_weak
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops.structure import reshape_to
from dualcast._engine.snapshots import private
from dualcast._numpy import views
from dualcast._numpy.arrays.creation import new_array
from dualcast._numpy.arrays.manipulation import bounded, flat_or_axis, index_along, resize, take
from dualcast._numpy.dispatch import implements
from dualcast._numpy.indexing import axis_index, flat_places, selected_before
from dualcast._numpy.outputs import store_into
from dualcast._numpy.promotion import as_dtype, operand, result_dtype, truth, value_of
from dualcast._numpy.selection import overwritten


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = operand(src)
    if is_weak(source):
        source = handle(as_dtype(source, result_dtype([operand(dst), source])))
    store_into(dst, new_array(views.cast_as(source, dst.dtype, casting)), "copyto", where)


def _put(target: Any, places: Any, values: Any, name: str) -> None:
    """Write values, repeated as often as need be, at positions of the flattened target."""
    new = handle(as_dtype(operand(values), target.dtype))
    if not new.size:
        return
    where = flat_places(places, (math.prod(target.shape),))
    part = value_of(resize(new, where.shape))
    if isinstance(target, Traced):
        target._assign_part(lambda x, part: overwritten(x, where, part), private(part))
    else:
        store_into(target, new_array(overwritten(value_of(target), where, part)), name)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    _put(a, bounded(ind, a.size, mode), v, "put")


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if isinstance(arr, Traced) and axis is not None:
        arr[index_along(arr.shape, value_of(indices), axis_index(axis, arr.ndim))] = values
        return
    x, along = flat_or_axis(arr, axis)
    result = new_array(x)
    result[index_along(x.shape, value_of(indices), along)] = values
    store_into(arr, result.reshape(arr.shape), "put_along_axis")


def _reshaped_mask(array: Any, mask: Any) -> Value:
    return views.reshape(handle(truth(value_of(mask))), array.shape)._now


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    new = handle(as_dtype(operand(values), a.dtype))
    if new.size:
        store_into(a, resize(new, a.shape), "putmask", handle(_reshaped_mask(a, mask)))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    chosen, new = _reshaped_mask(arr, mask), handle(as_dtype(operand(vals), arr.dtype))
    values = take(new, handle(selected_before(chosen)), mode="wrap")
    store_into(arr, values, "place", handle(chosen))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"an array of shape {a.shape} has no main diagonal", "pass a matrix")
    step = sum(a.shape[1] ** power for power in range(a.ndim))
    end = a.size if wrap else min(a.size, a.shape[1] ** a.ndim)
    _put(a, np.arange(0, end, step), val, "fill_diagonal")


class FlatIterator:
    """``x.flat``: the elements in C order. Unlike a reshape, it writes through in any layout."""

    def __init__(self, base: Traced) -> None:
        self.base = new_array(base._now) if base._is_scalar() else base

    def copy(self) -> Any:
        return new_array(reshape_to(self.base._now, (len(self),)))

    def __len__(self) -> int:
        return math.prod(self.base.shape)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.copy()[index]

    def __setitem__(self, index: Any, new: Any) -> None:
        flat = self.copy()
        flat[index] = new
        self.base._assign(reshape_to(value_of(flat), self.base.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.copy().__array__(dtype, copy)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other
