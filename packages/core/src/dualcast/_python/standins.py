"""``math`` and ``cmath`` for traced numbers, in code that runs as ordinary Python.

``math.sin`` asks for a float, which would drop a derivative. So while such code runs, its own
references to the module and to its functions are bound to stand-ins. The module itself is never
changed, and a stand-in passes plain numbers straight on, so other threads notice nothing.
``isinstance`` and ``hasattr`` get one too, or a traced element would take another branch.
"""

from __future__ import annotations

import cmath
import contextlib
import functools
import math
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from dualcast._base.libraries import OWN_PACKAGES, top_package
from dualcast._base.scopes import lock_before_fork
from dualcast._base.trees import flatten, map_leaves
from dualcast._checks.strict.operations import is_strict, watch_formula
from dualcast._engine.boundary import as_result
from dualcast._engine.guards.reach import Reach
from dualcast._engine.guards.slots import MISSING, Slot
from dualcast._engine.handles import ArrayLike, DeviceArray, Traced
from dualcast._engine.levels import Tracer
from dualcast._engine.state.cells import State
from dualcast._numpy.promotion import as_dtype, operand
from dualcast._python.interpreter import pure_functions
from dualcast._python.operations import math_calls
from dualcast._python.unfused import known_number, lifted
from dualcast._python.values.reads import StandIn

#: A longer container holds data, such as a log that grows with each call, and not functions.
_LONGEST_SEARCHED = 64
_PLAIN = frozenset({int, float, complex, np.float32, np.float64, np.complex64, np.complex128})


class _Function(StandIn):
    def __init__(self, original: Callable[..., Any]) -> None:
        self.original, self.__name__ = original, original.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.original
        if not kwargs and _PLAIN.issuperset(map(type, args)):
            return function(*args)
        if function in pure_functions.REWRITTEN:  # their iterables can be read only once
            args = tuple(tuple(arg) if isinstance(arg, Iterator) else arg for arg in args)
        leaves, structure = flatten((args, kwargs))
        if not any(isinstance(leaf, ArrayLike) for leaf in leaves):
            return function(*args, **kwargs)
        leaves = [operand(leaf) if isinstance(leaf, ArrayLike) else leaf for leaf in leaves]
        args, kwargs = structure.build(leaves)
        values = [known_number(leaf) if isinstance(leaf, Traced) else leaf for leaf in leaves]
        if any(value is None for value in values):
            return lifted(function, args, kwargs)
        plain_args, plain_kwargs = structure.build(values)
        result = function(*plain_args, **plain_kwargs)  # raises what Python raises
        if function is math.isclose:  # the checks of slopes must see its comparisons
            lifted(function, args, kwargs) if is_strict.get() else isclose(*args, **kwargs)
        if isinstance(result, int) or not any(map(is_followed, leaves)):
            return result
        if function in math_calls.FUNCTIONS:
            return _apply(function, args)
        return lifted(function, args, kwargs)

    def __repr__(self) -> str:
        return repr(self.original)


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    """As ``math.isclose`` for finite numbers, on traced ones."""
    with np.errstate(all="ignore"):
        return abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)


def is_followed(leaf: Any) -> bool:
    """Whether it is a handle on a tracer, and not on a plain value."""
    return isinstance(leaf, Traced) and isinstance(leaf._now, Tracer)


def as_plain(x: Any) -> Any:
    """An object of the class that a traced value would have if it were not traced."""
    if not isinstance(x, Traced):
        return x
    if not x._is_scalar():
        return np.empty(0, x.dtype)
    return x.dtype.type().item() if x._weak else x.dtype.type()


def _apply(function: Any, args: tuple[Any, ...]) -> Any:
    dtype = math_calls.argument_dtype(function, np.dtype(np.float64))
    with np.errstate(all="ignore"):
        values = [as_dtype(x, dtype) for x in args]
        result = watch_formula(function.__name__, math_calls.FUNCTIONS[function].formula, *values)
    return map_leaves(lambda value: as_result(value, weak=True), result)


math_stand_in = functools.cache(_Function)


def _replacement(value: Any) -> StandIn | None:
    if value is math or value is cmath:
        return _MODULES[value]
    in_math = math_calls.is_from_math(value)
    return math_stand_in(value) if in_math else value if isinstance(value, StandIn) else None


class _Module(StandIn):
    def __getattr__(self, name: str) -> Any:
        value = getattr(self.original, name)
        return _replacement(value) or value


class _TypeQuery(StandIn):
    """``isinstance`` or ``hasattr``, which sees a traced scalar as the number it stands for."""

    def __call__(self, x: Any, about: Any) -> bool:
        return self.original(as_plain(x) if isinstance(x, Traced) and not x.shape else x, about)


def _stand_in_for(slot: Slot) -> StandIn | None:
    # A global that does not exist is a built-in, which the stand-in hides for a while.
    if slot.value is MISSING and slot.key in _TYPE_QUERIES:
        return _TYPE_QUERIES[slot.key]
    return _replacement(slot.value)


_MODULES = {module: _Module(module) for module in (math, cmath)}
_TYPE_QUERIES = {query.__name__: _TypeQuery(query) for query in (isinstance, hasattr)}
_lock = lock_before_fork()
#: The running calls that need each place to hold its stand-in.
_users: dict[Hashable, set[object]] = {}


def reaches_transform(*roots: Any) -> bool:
    """Whether these callables may trace numbers of their own, as by calling ``grad``."""
    return any(map(_is_transform, Reach(roots, _LONGEST_SEARCHED).values()))


def asks_for_types(reach: Reach) -> bool:
    """Whether the code reached may branch on a type in a way that no stand-in can answer."""
    return (
        reach.has_name("isscalar")
        or any(map(_is_users_type, reach.slots.values()))
        or any(x is np.isscalar or _is_single_dispatch(x) for x in reach.values())
    )


def _is_users_type(slot: Slot) -> bool:
    """Whether it is the built-in ``type``, outside our layers, which use it only for names."""
    if slot.key != "type" or slot.value is not MISSING or type(slot.holder) is not dict:
        return False
    return top_package(slot.holder.get("__name__")) not in OWN_PACKAGES


def _is_single_dispatch(value: Any) -> bool:
    return type(value) is types.FunctionType and {"dispatch", "registry"} <= vars(value).keys()


def _is_transform(value: Any) -> bool:
    if type(value) is types.ModuleType:
        return value.__name__ == "dualcast"
    if issubclass(type(value), (State, DeviceArray)):
        return False
    module = str((value if type(value) is types.FunctionType else type(value)).__module__)
    return module in ("dualcast", "dualcast.testing") or module.startswith(
        ("dualcast._transforms", "dualcast._modules")
    )


@contextlib.contextmanager
def differentiable_math(reach: Reach) -> Iterator[None]:
    """Let the ``math`` of the code reached take traced numbers, inside the block."""
    found = [(slot, _stand_in_for(slot)) for slot in reach.slots.values()]
    places = [(slot, stand_in) for slot, stand_in in found if stand_in is not None]
    call = object()
    try:
        with _lock:
            for slot, stand_in in places:
                _users.setdefault(slot.place, set()).add(call)
                if slot.get() is stand_in.original or slot.get() is MISSING:
                    slot.put(stand_in)
        yield
    finally:
        try:
            _release(call, places)
        except BaseException:  # Ctrl-C waits until the user's names are their own again
            _release(call, places)
            raise


def _release(call: object, places: list[tuple[Slot, StandIn]]) -> None:
    with _lock:
        for slot, stand_in in places:
            _users.get(slot.place, set()).discard(call)
            _put_back(slot, stand_in)


def _put_back(slot: Slot, stand_in: StandIn) -> None:
    if not _users.get(slot.place):
        _users.pop(slot.place, None)
        if slot.get() is not stand_in:  # the function has rebound the name itself
            return
        if isinstance(stand_in, _TypeQuery):
            del slot.holder[slot.key]
        else:
            slot.put(stand_in.original)
