"""``numpy.linalg``, whose functions also take lists of traced values."""

from typing import Any as _Any

import numpy as _numpy

from dualcast._numpy import namespace as _namespace

__all__ = list(_numpy.linalg.__all__)


def __getattr__(name: str) -> _Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _namespace.lookup("numpy.linalg", name))


def __dir__() -> list[str]:
    return __all__
