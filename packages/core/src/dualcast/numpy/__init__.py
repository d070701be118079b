"""A drop-in for NumPy: ``import dualcast.numpy as np``.

Every name is NumPy's, and gives real ndarrays when nothing is traced. What this module adds is
what NumPy never hands over to a traced array: building one from a list, ``np.array([t, u])``;
assigning into a new one, ``np.zeros(n)[i] = t``; and indexing a constant, ``np.take(table, i)``.
It is also the Array API namespace of traced arrays, and its ``vectorize`` is ``dc.elementwise``.
"""

import importlib as _importlib
import sys as _sys
from typing import Any as _Any

import numpy as _numpy

from dualcast._numpy import array_api as _standard
from dualcast._numpy import namespace as _namespace
from dualcast.numpy import _forwarding
from dualcast.numpy._vectorize import vectorize as vectorize

__all__ = [name for name in _numpy.__all__ if not name.startswith("__")]

_sys.meta_path.insert(0, _forwarding.Submodules())

__array_namespace_info__ = _standard.NamespaceInfo
finfo, iinfo = _standard.of_dtype(_numpy.finfo), _standard.of_dtype(_numpy.iinfo)
finfo.__module__ = iinfo.__module__ = vectorize.__module__ = __name__
r_, c_ = _namespace.Joiner(_numpy.r_), _namespace.Joiner(_numpy.c_)


def __getattr__(name: str) -> _Any:
    if name == "special" and "scipy.special" in _sys.modules:
        return _importlib.import_module("dualcast.numpy._special")
    return globals().setdefault(name, _forwarding.lookup("numpy", name))


def __dir__() -> list[str]:
    return dir(_numpy)
