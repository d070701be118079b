"""An ndarray's indexing, attributes and methods on a cell, which may expose its memory.

To undo a call that fails, a module copies a cell's contents before anyone can mutate them in place.
Arithmetic cannot mutate them, so it needs no copy of a layer's weights. The operations here can
return a view or write in place, so they tell the cell, through ``State._lending``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._engine.handles import ArrayLike
from dualcast._engine.snapshots import SMALL_BYTES
from dualcast._engine.state.cells import State, current_log
from dualcast._numpy.dispatch import member_of

#: These read only the shape and the dtype.
_METADATA = frozenset(["shape", "dtype", "ndim", "size", "itemsize", "nbytes"])
SHAPE_ONLY = frozenset(
    [np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.shape, np.ndim, np.size]
)
#: These may change their first argument.
_WRITERS = frozenset(
    [np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis, np.nan_to_num]
)
#: The methods that neither change the array nor give a view of it.
_READERS = frozenset(["sum", "prod", "mean", "var", "std", "max", "min", "dot", "take", "copy"])


def _member(contents: Any, name: str) -> Any:
    return getattr(contents if hasattr(contents, "dtype") else np.asarray(contents), name)


def _exposed_contents(cell: State) -> Any:
    return cell._lending(contents := cell._operand, contents)


def _transposed(cell: State, name: str) -> Any:
    """``x @ weight.T`` must not copy a large weight, so in a module's call it is read-only."""
    view = _member(contents := cell._operand, name)
    if type(view) is np.ndarray and view.nbytes > SMALL_BYTES and current_log.get() is not None:
        view.flags.writeable = False
        return view
    return cell._lending(contents, view)


def _method(cell: State, name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        contents = cell._operand
        return cell._lending(contents, _member(contents, name)(*args, **kwargs))

    return method


def of_contents(name: str) -> property:
    """An attribute or a method of an array, on a cell."""
    if name in _METADATA:
        return property(lambda cell: _member(cell._outline, name))
    if name in ("T", "mT"):
        return property(lambda cell: _transposed(cell, name))
    if name in _READERS or name in ("reshape", "astype"):
        return property(lambda cell: _method(cell, name))
    return property(lambda cell: _member(_exposed_contents(cell), name))


@member_of(State, "__getitem__")
def _getitem(cell: State, key: Any) -> Any:
    contents = cell._operand
    return cell._lending(contents, contents[key._operand if isinstance(key, State) else key])


@member_of(State, "__array_function__")
def _array_function(cell: State, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    call = ArrayLike.__array_function__  # type: ignore[attr-defined]
    if args and args[0] is cell and (function in SHAPE_ONLY or function in _WRITERS):
        first = cell._outline if function in SHAPE_ONLY else cell.value
        return call(cell, function, types, (first, *args[1:]), kwargs)
    return cell._lending(cell._outline, call(cell, function, types, args, kwargs))


member_of(State, "__iter__")(lambda cell: iter(_exposed_contents(cell)))
member_of(State, "__len__")(lambda cell: len(cell._outline))
