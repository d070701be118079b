"""``numpy.linalg``, whose functions also take lists of traced values."""

from typing import Any as _Any

import numpy as _numpy

from dualcast.numpy import _forwarding

__all__ = list(_numpy.linalg.__all__)


def __getattr__(name: str) -> _Any:
    return _forwarding.forwarded(globals(), name)


def __dir__() -> list[str]:
    return __all__
