"""The functions of ``dualcast.numpy``: NumPy's, with a wider net for traced arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._numpy.building import new_array
from dualcast._numpy.dispatch import FUNCTIONS, call_numpy
from dualcast._numpy.promotion import holds_traced
from dualcast._trace.levels import innermost

#: Inside a transform these give a traced array, since traced values may be assigned into it.
_CREATORS = {
    *(np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.array, np.copy),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.linspace, np.arange),
}


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    traceable, creates = function in FUNCTIONS, function in _CREATORS

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if traceable and holds_traced((*args, *kwargs.values())):
            return call_numpy(function, args, kwargs)
        result = function(*args, **kwargs)
        if creates and innermost.get() is not None and _is_new_array(function, result, args):
            return new_array(result, dense=result.flags.c_contiguous)
        return result

    return wrapper


def _is_new_array(function: Any, result: Any, args: tuple[Any, ...]) -> bool:
    if type(result) is not np.ndarray or not result.dtype.isnative:
        return False
    # Integer ranges and lists are nearly always indices, which plain ndarrays must accept.
    kinds = "f" if function in (np.arange, np.array) else "biuf"
    return result.dtype.kind in kinds and not any(result is arg for arg in args)


def lookup(name: str) -> Any:
    value = getattr(np, name)
    if (
        callable(value)
        and not isinstance(value, np.ufunc)
        and (value in FUNCTIONS or value in _CREATORS)
    ):
        return _widened(value)
    return value
