"""The backend's part that needs no compiler, which is all of it where llvmlite is missing."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast import PerformanceWarning
from dualcast.extend import Backend, Primitive
from dualcast_numpy import _pool
from dualcast_numpy._eager import Array, find_op

CPU = "cpu"
_DEVICES = (CPU,)
_NO_LLVM = (
    "llvmlite is not installed, so dc.jit, dc.scan and dc.broadcast run one NumPy call at a time. "
    "For native code, pip install llvmlite. It has wheels for Windows, macOS and Linux with glibc; "
    "on an Intel Mac, take llvmlite 0.45 and Python 3.13 or older"
)


class EagerBackend(Backend):
    """NumPy's arrays, and a NumPy call for each primitive."""

    name = "numpy"
    array_types = (np.ndarray, np.generic)

    def memory(self, device: str) -> int:
        return _pool.MEMORY

    def devices(self) -> Sequence[str]:
        return _DEVICES

    def device_of(self, array: Array) -> str:
        return CPU

    def dtypes(self, device: str) -> frozenset[np.dtype[Any]]:
        return super().dtypes(device) | {np.dtype(np.float16), np.dtype(np.longdouble)}

    def from_numpy(self, array: Array, device: str) -> Array:
        return self.copy(array)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def op(self, primitive: Primitive) -> Callable[..., Any] | None:
        function = find_op(primitive.name)
        if function is None and primitive.name.startswith("special."):
            return functools.partial(self._by_formula, primitive)
        return function

    def _by_formula(self, primitive: Primitive, *args: Array) -> Array:
        """A special function, by a NumPy call for each step of its formula."""
        outs = primitive.expand(args, {})
        assert outs is not None
        return outs[0]

    def copy(self, array: Array) -> Array:
        if array.nbytes < _pool.SMALLEST_BYTES or array.dtype.kind not in "biufc":
            return np.array(array, order="C")
        result = _pool.empty(array.shape, array.dtype)
        np.copyto(result, array)
        return result


class WithoutCompiler(EagerBackend):
    """The backend without llvmlite. It warns once that graphs are interpreted, not compiled."""

    _has_warned = False

    def describe(self, device: str) -> str:
        return f"{device} ({_NO_LLVM})"

    def op(self, primitive: Primitive) -> Callable[..., Any] | None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(_NO_LLVM, PerformanceWarning, stacklevel=1)
        return super().op(primitive)
