"""Gives ``dualcast.numpy`` each of NumPy's names and submodules, when it is first asked for."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from dualcast._numpy.namespace import needs_wrapper, with_tracing

_OWN_MODULES = ("dualcast.numpy.linalg", "dualcast.numpy.fft")
#: These forward to NumPy's modules, except for the functions in ``_numpy/numerics/series.py``.
_FAMILIES = ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e")
_WRAPPED_MODULES = ("numpy.polynomial", *[f"numpy.polynomial.{name}" for name in _FAMILIES])


def lookup(module: str, name: str) -> Any:
    """What ``dualcast.<module>.<name>`` is, for ``module`` ``numpy`` or one inside it."""
    if f"{module}.{name}" in _WRAPPED_MODULES or f"dualcast.{module}.{name}" in _OWN_MODULES:
        return importlib.import_module(f"dualcast.{module}.{name}")
    value = getattr(importlib.import_module(module), name)
    if not needs_wrapper(value):
        return value
    wrapper = with_tracing(value)
    wrapper.__module__, wrapper.__qualname__ = f"dualcast.{module}", name  # for pickle
    return wrapper


def forwarded(names: dict[str, Any], name: str) -> Any:
    """``__getattr__`` for a module with these globals. Forwarding ``__path__`` would be wrong."""
    module = names["__name__"]
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return names.setdefault(name, lookup(module.removeprefix("dualcast."), name))


class Submodules:
    """Makes ``import dualcast.numpy.random`` give ``numpy.random``, and likewise the others."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith("dualcast.numpy.") or fullname in _OWN_MODULES:
            return None
        found = importlib.util.find_spec(fullname.removeprefix("dualcast."))
        return None if found is None else ModuleSpec(fullname, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's usual empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        theirs = importlib.import_module(name.removeprefix("dualcast."))
        if theirs.__name__ not in _WRAPPED_MODULES:
            sys.modules[name] = theirs
            return
        importlib.import_module("dualcast._numpy.numerics.series")
        names = vars(module)
        names |= {"__all__": theirs.__all__, "__doc__": theirs.__doc__, "__path__": []}
        names["__getattr__"] = lambda key: names.setdefault(key, lookup(theirs.__name__, key))
