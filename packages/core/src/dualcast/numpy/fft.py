"""``numpy.fft``, whose functions also take lists of traced values."""

import functools as _functools
from typing import Any as _Any

import numpy as _numpy

from dualcast._base.errors import DTypeError as _DTypeError
from dualcast.numpy import _forwarding

__all__ = list(_numpy.fft.__all__)


def _with_dtype(name: str) -> _Any:
    """The Array API gives these functions a ``dtype``, which NumPy's lack."""
    function, astype = _forwarding.lookup("numpy.fft", name), _forwarding.lookup("numpy", "astype")

    @_functools.wraps(function)
    def frequencies(n: int, d: _Any = 1.0, device: _Any = None, *, dtype: _Any = None) -> _Any:
        if dtype is not None and _numpy.dtype(dtype).kind != "f":
            raise _DTypeError(f"{name} cannot give {_numpy.dtype(dtype)}", "name a float dtype")
        result = function(n, d, device=device)
        return result if dtype is None else astype(result, dtype)

    del frequencies.__wrapped__  # whose signature has no dtype
    return frequencies


fftfreq, rfftfreq = _with_dtype("fftfreq"), _with_dtype("rfftfreq")


def __getattr__(name: str) -> _Any:
    return _forwarding.forwarded(globals(), name)


def __dir__() -> list[str]:
    return __all__
