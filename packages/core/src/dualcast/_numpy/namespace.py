"""The functions of ``dualcast.numpy``: NumPy's, wrapped to find traced values in lists too."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, at, here, moved_to
from dualcast._backend.registry import devices_may_appear, find_place, owner_of
from dualcast._base.trees import DEEPEST, too_deep
from dualcast._base.types import NUMERIC, PYTHON_NUMBERS
from dualcast._engine.boundary import as_result, is_array, lower, public
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import Tracer, innermost
from dualcast._engine.placement import place_for, portable
from dualcast._numpy.array_api import NamespaceInfo
from dualcast._numpy.arrays.creation import new_array
from dualcast._numpy.arrays.manipulation import joined_by
from dualcast._numpy.dispatch import BY_VALUE, FUNCTIONS, call_implementation, call_numpy, to_device
from dualcast._numpy.labels.calls import call_function
from dualcast._numpy.promotion import holds_traced

#: Inside a transform these give a traced array, since traced values may be assigned into it.
CREATORS: set[Any] = {
    *(np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.linspace, np.arange),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.array, np.asarray, np.copy),
}
#: These also make an array from numbers alone, which must appear on the current device.
_TABLES: set[Any] = {
    *(np.tri, np.logspace, np.geomspace, np.indices, np.fromfunction, np.fromiter, np.vander),
    *(np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser),
}


def needs_wrapper(value: Any) -> bool:
    """Whether one of NumPy's objects is a function that :func:`with_tracing` improves on."""
    if not callable(value) or isinstance(value, np.ufunc):
        return False
    return any(value in table for table in (FUNCTIONS, BY_VALUE, CREATORS, _TABLES))


def with_tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not devices_may_appear() and "device" not in kwargs and "like" not in kwargs:
            return plain(function, args, kwargs)
        device, like = kwargs.pop("device", None), kwargs.pop("like", None)
        if device is not None or like is not None:
            with at(place_for([like]) if device is None else find_place(device)):
                return create(function, [*map(_to_current_device, args)], kwargs, device_given=True)
        if _holds((*args, *kwargs.values()), lambda x: owner_of(type(x))):
            return portable(lambda *a, **k: plain(function, a, k))(*args, **kwargs)
        return plain(function, args, kwargs)

    plain = create if function in CREATORS else _call
    # wraps() leaves our annotations on a built-in's wrapper, where typing cannot resolve them.
    wrapper.__annotations__ = getattr(function, "__annotations__", {})
    return wrapper


def _holds(x: Any, wanted: Callable[[Any], Any], depth: int = 0) -> bool:
    if type(x) in (list, tuple):
        if depth == DEEPEST:
            raise too_deep("a list")
        return any(_holds(item, wanted, depth + 1) for item in x)
    return type(x) not in PYTHON_NUMBERS and bool(wanted(x))


def _to_current_device(x: Any) -> Any:
    """Move an argument of a function that was given ``device=`` or ``like=``."""
    if not is_array(x):
        return x
    if isinstance(lower(x), Tracer):
        return to_device(x, NamespaceInfo().default_device())
    value = moved_to(lower(x), here.get())
    if value is lower(x) and isinstance(x, Traced):
        return x
    return handle(value) if type(value) is Resident else value


def _call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function is np.fromiter and args and innermost.get() is not None:
        count = args[2] if len(args) > 2 else kwargs.get("count", -1)
        args = [list(itertools.islice(args[0], None if count < 0 else count)), *args[1:]]
    if holds_traced((*args, *kwargs.values())):
        return call_function(function, args, kwargs)
    if function in (np.sort, np.argsort):
        return _sorted_as_standard(function, args, dict(kwargs))
    result, place = function(*args, **kwargs), here.get()
    if place is None or function in BY_VALUE:
        return result

    def put(x: Any) -> Any:
        made = _is_from_scalars(x, (*args, *kwargs.values())) and x.shape
        return as_result(place.put(x)) if made else x

    return type(result)(map(put, result)) if type(result) in (list, tuple) else put(result)


def _sorted_as_standard(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The Array API sorts stably by default, and can sort downwards, which NumPy cannot."""
    if kwargs.get("descending"):
        return call_implementation(function, FUNCTIONS[function], args, kwargs)
    kwargs.pop("descending", None)
    if function is np.argsort and len(args) < 3 and kwargs.get("kind") is None:
        kwargs.setdefault("stable", True)
    return function(*args, **kwargs)


def create(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, device_given: bool = False
) -> Any:
    """Call one of :data:`CREATORS`. An array made from scalars goes to the current device.

    A scalar result stays on the host, where any device can use it, unless ``device_given``.
    """
    arguments = (*args, *kwargs.values())
    if function in FUNCTIONS and holds_traced(arguments):
        result = call_numpy(function, args, kwargs)
        value = result._now if innermost.get() is None and isinstance(result, Traced) else None
        return public(value) if type(value) is Resident and value.place.native else result
    result = function(*args, **kwargs)
    place = here.get()
    # A list is converted whatever it holds, as it would be where it met a device's array.
    sources = [x for x in arguments if type(x) not in (list, tuple)]
    if place is not None and _is_from_scalars(result, sources) and (device_given or result.shape):
        if function in (np.zeros, np.ones, np.empty) and result.size:
            result = np.broadcast_to(result.flat[0], result.shape)  # the device fills it itself
        return as_result(place.put(result))
    if innermost.get() is not None and _is_new_array(function, result, arguments):
        return new_array(result, dense=result.flags.c_contiguous)
    return result


def _is_from_scalars(result: Any, arguments: Sequence[Any]) -> bool:
    if type(result) is not np.ndarray or result.dtype.kind not in NUMERIC:
        return False
    return not _holds(arguments, lambda x: isinstance(x, np.ndarray) and x.ndim > 0)


def _is_new_array(function: Any, result: Any, arguments: tuple[Any, ...]) -> bool:
    if type(result) is not np.ndarray or not result.dtype.isnative:
        return False
    if function not in (np.arange, np.array, np.asarray):
        return result.dtype.kind in NUMERIC
    # Integer ranges and lists are nearly always indices, which plain ndarrays must accept.
    if result.dtype.kind not in "fc":
        return False
    sources = [x for x in arguments if hasattr(x, "__array__") and not isinstance(x, type)]
    return not any(x is result or np.may_share_memory(result, x) for x in sources)


class Joiner:
    """``r_`` or ``c_``, which also take traced values."""

    def __init__(self, original: Any) -> None:
        self.__wrapped__ = original

    @portable
    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        return joined_by(self.__wrapped__, items) if holds_traced(items) else self.__wrapped__[key]
