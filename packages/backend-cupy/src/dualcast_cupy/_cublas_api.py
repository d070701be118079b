"""The few functions of cuBLAS that products need, through ctypes.

CuPy's binding is of no use here: it refuses to run while a CUDA graph is being captured.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from cuda import pathfinder
from cupy import cuda

from dualcast_cupy._cublas import Gemm

#: What NVIDIA recommends for its largest cards. Without one, a captured product allocates its own.
_WORKSPACE_BYTES = 32 << 20
_ONE_AND_ZERO = {4: (c_float(1), c_float(0)), 8: (c_double(1), c_double(0))}


class CUBLASError(RuntimeError):
    """Its text is the name of cuBLAS's status."""


def library() -> Any:
    try:
        found = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (pathfinder.DynamicLibNotFoundError, OSError) as error:
        raise ImportError(str(error)) from error
    found.cublasGetStatusName.restype = ctypes.c_char_p
    return found


class Handle:
    """cuBLAS on the current card. It keeps the default math mode, so no setting brings in TF32."""

    def __init__(self) -> None:
        self._library, self._handle = library(), c_void_p()
        self._workspace, self._stream = cuda.alloc(_WORKSPACE_BYTES), -1
        self._check(self._library.cublasCreate_v2(byref(self._handle)))

    def multiply(
        self, stream: int, gemm: Gemm, dtype: np.dtype[Any], a: int, b: int, c: int
    ) -> None:
        """Queue ``c = a @ b``, given their addresses. Only one thread may do so at a time."""
        if stream != self._stream:
            self._move_to(stream)
        count, rows, inner, columns, left, right = gemm
        one, zero = map(byref, _ONE_AND_ZERO[dtype.itemsize])
        # cuBLAS reads columns first, so it sees each matrix transposed: c.T = b.T @ a.T.
        head = self._handle, int(right.turned), int(left.turned), columns, rows, inner, one
        first, second = (c_void_p(b), right.pitch), (c_void_p(a), left.pitch)
        out, name = (zero, c_void_p(c), columns), f"cublas{'SD'[dtype.itemsize == 8]}gemm"
        if count == 1:
            self._check(getattr(self._library, f"{name}_v2")(*head, *first, *second, *out))
            return
        steps = [*map(c_int64, (right.step, left.step, rows * columns))]
        stacks = *first, steps[0], *second, steps[1], *out, steps[2]
        self._check(getattr(self._library, f"{name}StridedBatched")(*head, *stacks, count))

    def _move_to(self, stream: int) -> None:
        self._stream, room = -1, (c_void_p(self._workspace.ptr), c_size_t(_WORKSPACE_BYTES))
        self._check(self._library.cublasSetStream_v2(self._handle, c_void_p(stream)))
        self._check(self._library.cublasSetWorkspace_v2(self._handle, *room))  # that has reset it
        self._stream = stream

    def _check(self, status: int) -> None:
        if status:
            raise CUBLASError(self._library.cublasGetStatusName(status).decode())
