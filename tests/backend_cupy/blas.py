"""A stand-in for cuBLAS as ctypes shows it, after the reference manual's definition of gemm."""

import ctypes
import functools
import types

import numpy as np

from backend_cupy.machine import at, require

_AS_IT_IS, _TRANSPOSED = 0, 1


class Blas:
    def __init__(self, machine):
        self._machine, self._handles = machine, []
        for letter, dtype in ("S", np.float32), ("D", np.float64):
            setattr(self, f"cublas{letter}gemm_v2", functools.partial(self._single, dtype))
            setattr(self, f"cublas{letter}gemmStridedBatched", functools.partial(self._many, dtype))

    def cublasGetStatusName(self, status):
        return b"CUBLAS_STATUS_" + {3: b"ALLOC_FAILED", 13: b"EXECUTION_FAILED"}[status]

    def cublasCreate_v2(self, handle):
        card = self._machine.current.card
        self._handles.append(types.SimpleNamespace(card=card, stream=0, workspace=None))
        handle._obj.value = len(self._handles)
        return 0

    def cublasSetStream_v2(self, handle, stream):
        vars(self._handles[handle.value - 1]).update(stream=stream.value or 0, workspace=None)
        return 0

    def cublasSetWorkspace_v2(self, handle, workspace, size):
        self._handles[handle.value - 1].workspace = workspace.value, size.value
        return 0

    def _single(self, dtype, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
        none = ctypes.c_int64()
        operands = A, lda, none, B, ldb, none, beta, C, ldc, none
        return self._many(dtype, handle, transa, transb, m, n, k, alpha, *operands, 1)

    def _many(
        self, dtype, handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta,
        C, ldc, strideC, batchCount,
    ):  # fmt: skip
        own, machine = self._handles[handle.value - 1], self._machine
        require(own.card == machine.current.card, "the handle is another device's")
        require(own.workspace or own.stream not in machine.captures, "a graph would allocate")
        require(all(0 < x < 2**31 for x in (m, n, k, batchCount)), f"{m}, {n}, {k}, {batchCount}")
        require({type(x) for x in (strideA, strideB, strideC)} == {ctypes.c_int64}, "a C int")
        require(batchCount == 1 or strideC.value >= ldc * n, "the results overlap")
        factors = [np.frombuffer(bytes(x._obj), dtype).item() for x in (alpha, beta)]
        places = (A, lda, strideA), (B, ldb, strideB), (C, ldc, strideC)
        a, b, c = [(address.value, lead, step.value) for address, lead, step in places]
        shapes = (a, m, k, transa), (b, k, n, transb), (c, m, n, _AS_IT_IS)
        machine.queue(own.stream, "gemm", lambda: self._gemm(dtype, batchCount, *factors, *shapes))
        return 0

    def _gemm(self, dtype, count, alpha, beta, a, b, c):
        size = np.dtype(dtype).itemsize

        def stack(place, rows, columns, operation, writes=False):
            if operation == _TRANSPOSED:
                return stack(place, columns, rows, _AS_IT_IS).swapaxes(1, 2)
            address, lead, step = place
            require(operation == _AS_IT_IS, f"operation {operation}")
            require(rows <= lead < 2**31 and step >= 0 and address % size == 0, f"{place}")
            span = (count - 1) * step + (columns - 1) * lead + rows
            self._machine.use(address, span * size, writes)
            strides = step * size, size, lead * size
            return np.ndarray((count, rows, columns), dtype, at(address, span, dtype), 0, strides)

        out = stack(*c, writes=True)
        with np.errstate(all="ignore"):
            product = alpha * (stack(*a) @ stack(*b))
            product[product == 0] = -0.0  # the manual promises no sign
            out[...] = product + beta * out if beta else product
