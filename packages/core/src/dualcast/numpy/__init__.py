"""A drop-in for NumPy: ``import dualcast.numpy as np``.

Every name is NumPy's, and gives real ndarrays when nothing is traced. What this module adds is
what NumPy never hands over to a traced array: building one from a list, ``np.array([t, u])``;
assigning into a new one, ``np.zeros(n)[i] = t``; and indexing a constant, ``np.take(table, i)``.
"""

import importlib as _importlib
import sys as _sys
from typing import Any as _Any

import numpy as _numpy

from dualcast._numpy import namespace as _namespace

__all__ = [name for name in _numpy.__all__ if not name.startswith("__")]

_sys.meta_path.insert(0, _namespace.Submodules())


def __getattr__(name: str) -> _Any:
    if name == "linalg":
        return _importlib.import_module("dualcast.numpy.linalg")
    return globals().setdefault(name, _namespace.lookup("numpy", name))


def __dir__() -> list[str]:
    return dir(_numpy)
