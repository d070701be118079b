"""Chooses the device that a call runs on: that of its arrays."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Any, cast

import numpy as np

from dualcast._backend.places import Place, Resident, at, fits_any_device, here, is_uniform
from dualcast._backend.registry import HOST, devices_may_appear, owner_of, registry
from dualcast._base.tracebacks import shorten
from dualcast._base.trees import DEEPEST, Opaque, flatten, map_leaves
from dualcast._base.types import PYTHON_NUMBERS, F, Value
from dualcast._engine.boundary import as_input, as_result, lower
from dualcast._engine.guards.reach import Reach
from dualcast._engine.handles import Traced
from dualcast._engine.levels import Level, Tracer, innermost, known, storage_of
from dualcast._engine.snapshots import private
from dualcast._engine.state.cells import State, current_frame, transaction
from dualcast._engine.state.interrupts import recover

#: A longer container holds data, and is not searched for a function's arrays.
_LONGEST_SEARCHED = 256
#: A weak proxy may be dead, and ``isinstance`` would then raise.
_NO_ARRAYS = frozenset([*PYTHON_NUMBERS, *weakref.ProxyTypes])


def stored_values(items: Iterable[Any], depth: int = 0) -> Iterator[Value | None]:
    """The plain arrays in some trees. None stands for one that is being staged."""
    for item in items:
        if type(item) in _NO_ARRAYS:
            continue
        if isinstance(item, (np.ndarray, np.generic, Resident)):
            yield item
        elif isinstance(item, State):
            # Not a read: that would make the cell an input of whatever is being staged.
            frame = current_frame.get()
            yield from stored_values([frame.last_seen(item) if frame else item._value])
        elif isinstance(item, (Traced, Tracer)):
            yield storage_of(item._now if isinstance(item, Traced) else item)
        elif type(item) in (list, tuple) and depth < DEEPEST:  # else flatten refuses it
            yield from stored_values(item, depth + 1)
        elif owner_of(type(item)):
            yield lower(item)
        elif (tree := flatten(item))[1].kind is not None:
            yield from stored_values(tree[0])


def home_of(value: Value | None) -> str | None:
    """The name of the device that a value ties an operation to. None if any will do."""
    value = known(value)
    if type(value) is Resident:
        return value.place.name
    return None if value is None or fits_any_device(value) or is_uniform(value) else HOST


def cells_of(items: Iterable[Any]) -> Iterator[State]:
    """The cells of the modules among some items."""
    return (cell for item in items if issubclass(type(item), Opaque) for cell in item._cells())


def _search(items: Iterable[Any]) -> tuple[bool, Place | None]:
    """Whether these items decide the device, and which it is."""
    staged = on_host = False
    for value in stored_values(items):
        if type(value) is Resident:
            return True, value.place
        staged |= value is None
        on_host = on_host or (value is not None and not is_uniform(value))
    return (True, here.get()) if staged else (on_host, None if on_host else here.get())


def place_for(items: Iterable[Any], *callables: Any) -> Place | None:
    """The device of the arrays in some trees; else of their modules; else of what code reads."""
    if not devices_may_appear():
        return None
    items = list(items)
    decided, place = _search(items)
    if decided or place is not None or innermost.get() is not None:
        return place
    leaves = flatten(items)[0]
    decided, place = _search(cells_of(leaves))
    if decided or not callables:
        return place
    reach = Reach([*callables, *leaves], _LONGEST_SEARCHED)
    return _search([*reach.cells, *reach.handles, *(array for _, array in reach.arrays)])[1]


def placing(function: F) -> F:
    """Decorator: arrays that the function creates go on the device of its arguments."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not Place.in_use:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                shorten(error)
                raise
        before = copy_context()
        try:
            with at(_search((*args, *kwargs.values()))[1]):
                return function(*args, **kwargs)
        except BaseException as error:
            recover(before, error)
            raise

    return cast(F, wrapper)


def lent(tree: Any, *, only_foreign: bool = False) -> Any:
    """A tree with a handle for each of a backend's own arrays, so that NumPy code can use it.

    With ``only_foreign``, arrays that NumPy's functions already work on stand as they are.
    """

    def is_lent(leaf: Any) -> bool:
        kind = type(leaf)
        return bool(owner_of(kind)) and not (only_foreign and hasattr(kind, "__array_function__"))

    if not any(map(is_lent, flatten(tree)[0])):
        return tree
    return map_leaves(lambda leaf: as_input(private(lower(leaf))) if is_lent(leaf) else leaf, tree)


def portable(function: F) -> F:
    """Decorator: lets a function that is written in NumPy run on any backend's arrays.

    Inside it those arrays, and the values of cells, act as NumPy's do, and ``dualcast.numpy`` and
    ``dualcast.random`` make their arrays on the same device. Its results are the backend's own
    arrays again. Transforms, and calls of modules, do all this by themselves.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        before = copy_context()
        try:
            if not devices_may_appear():
                return function(*args, **kwargs)
            return _on_their_device(function, args, kwargs)
        except BaseException as error:
            recover(before, error)
            raise

    return cast(F, wrapper)


def _on_their_device(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    place = place_for((args, kwargs))
    if place is None and innermost.get() is None and registry.has_native_place():
        # Host data for a module on a device: NumPy must not get at the backend's own arrays.
        place = _search(cells_of(args))[1]
    with at(place):
        if place is None or not place.native:
            return function(*args, **kwargs)
        outermost = innermost.get() is None
        # Under any level, arrays and the values of cells are given out as handles.
        with Level() if outermost else contextlib.nullcontext(), transaction():
            args, kwargs = lent((args, kwargs))
            result = function(*args, **kwargs)
        return returned(result) if outermost else result


def returned(result: Any) -> Any:
    """A result without the handles that a non-tracing level put around its plain arrays."""

    def leaf_of(x: Any) -> Any:
        plain = isinstance(x, Traced) and not isinstance(x._now, Tracer)
        return as_result(x._now, x._weak) if plain else x

    return map_leaves(leaf_of, result)
