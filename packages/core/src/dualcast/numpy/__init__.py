"""A drop-in for NumPy: ``import dualcast.numpy as np``.

Every name is NumPy's, and gives real ndarrays when nothing is traced. What this module adds is
what NumPy never hands over to a traced array: building one from a list, ``np.array([t, u])``;
assigning into a new one, ``np.zeros(n)[i] = t``; and indexing a constant, ``np.take(table, i)``.
"""

from typing import Any as _Any

import numpy as _numpy

from dualcast._numpy.namespace import lookup as _lookup

__all__ = [name for name in _numpy.__all__ if not name.startswith("__")]


def __getattr__(name: str) -> _Any:
    value = globals()[name] = _lookup(name)
    return value


def __dir__() -> list[str]:
    return dir(_numpy)
