"""The functions of ``dualcast.numpy``: NumPy's, with a wider net for traced arguments."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from dualcast._numpy.creating import new_array
from dualcast._numpy.dispatch import FUNCTIONS, call_numpy
from dualcast._numpy.promotion import holds_traced
from dualcast._trace.levels import innermost

#: Inside a transform these give a traced array, since traced values may be assigned into it.
CREATORS: set[Any] = {
    *(np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.linspace, np.arange),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.array, np.asarray, np.copy),
}


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    traceable, creates = function in FUNCTIONS, function in CREATORS

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values())
        if traceable and holds_traced(arguments):
            return call_numpy(function, args, kwargs)
        result = function(*args, **kwargs)
        if creates and innermost.get() is not None and _is_new_array(function, result, arguments):
            return new_array(result, dense=result.flags.c_contiguous)
        return result

    return wrapper


def _is_new_array(function: Any, result: Any, arguments: tuple[Any, ...]) -> bool:
    if type(result) is not np.ndarray or not result.dtype.isnative:
        return False
    if function not in (np.arange, np.array, np.asarray):
        return result.dtype.kind in "biuf"
    # Integer ranges and lists are nearly always indices, which plain ndarrays must accept.
    if result.dtype.kind != "f":
        return False
    sources = [x for x in arguments if hasattr(x, "__array__") and not isinstance(x, type)]
    return not any(x is result or np.may_share_memory(result, x) for x in sources)


def lookup(module: str, name: str) -> Any:
    """What ``dualcast.<module>.<name>`` is, for ``module`` ``numpy`` or one inside it."""
    value = getattr(importlib.import_module(module), name)
    if not callable(value) or isinstance(value, np.ufunc):
        return value
    if value not in FUNCTIONS and value not in CREATORS:
        return value
    wrapper = _widened(value)
    wrapper.__module__, wrapper.__qualname__ = f"dualcast.{module}", name  # for pickle
    return wrapper


class Submodules:
    """Makes ``import dualcast.numpy.random`` give ``numpy.random``, and likewise the others."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith("dualcast.numpy.") or fullname == "dualcast.numpy.linalg":
            return None
        found = importlib.util.find_spec(fullname.removeprefix("dualcast."))
        return None if found is None else ModuleSpec(fullname, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's usual empty module will do, since it is replaced at once."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.removeprefix("dualcast."))
