"""A stand-in for CuPy's binding of cuBLAS, after the reference manual's definition of gemm."""

import numpy as np

from backend_cupy.machine import at, require


class Blas:
    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1

    class CUBLASError(RuntimeError):
        def __init__(self, status):
            super().__init__("CUBLAS_STATUS_" + {3: "ALLOC_FAILED", 13: "EXECUTION_FAILED"}[status])
            self.status = status

    def __init__(self, machine):
        self._machine, self._cards = machine, []

    def create(self):
        self._cards.append(self._machine.current.card)
        return len(self._cards)

    def sgemm(self, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
        matrices = (A, lda, 0), (B, ldb, 0), (C, ldc, 0)
        self._gemm(np.float32, handle, transa, transb, m, n, k, alpha, beta, *matrices, 1)

    def dgemm(self, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
        matrices = (A, lda, 0), (B, ldb, 0), (C, ldc, 0)
        self._gemm(np.float64, handle, transa, transb, m, n, k, alpha, beta, *matrices, 1)

    def sgemmStridedBatched(
        self, handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta,
        C, ldc, strideC, batchCount,
    ):  # fmt: skip
        matrices = (A, lda, strideA), (B, ldb, strideB), (C, ldc, strideC)
        self._gemm(np.float32, handle, transa, transb, m, n, k, alpha, beta, *matrices, batchCount)

    def dgemmStridedBatched(
        self, handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta,
        C, ldc, strideC, batchCount,
    ):  # fmt: skip
        matrices = (A, lda, strideA), (B, ldb, strideB), (C, ldc, strideC)
        self._gemm(np.float64, handle, transa, transb, m, n, k, alpha, beta, *matrices, batchCount)

    def _gemm(self, dtype, handle, transa, transb, m, n, k, alpha, beta, a, b, c, count):
        machine, size = self._machine, np.dtype(dtype).itemsize
        require(self._cards[handle - 1] == machine.current.card, "the handle is another device's")
        require(all(0 < x < 2**31 for x in (m, n, k, count)), f"sizes {m}, {n}, {k}, {count}")
        require(count == 1 or c[2] >= c[1] * n, "the results overlap")

        def stack(place, rows, columns, operation, writes=False):
            if operation == self.CUBLAS_OP_T:
                return stack(place, columns, rows, self.CUBLAS_OP_N).swapaxes(1, 2)
            address, lead, step = place
            require(operation == self.CUBLAS_OP_N, f"operation {operation}")
            require(rows <= lead < 2**31 and step >= 0 and address % size == 0, f"{place}")
            span = (count - 1) * step + (columns - 1) * lead + rows
            machine.use(address, span * size, writes)
            strides = step * size, size, lead * size
            return np.ndarray((count, rows, columns), dtype, at(address, span, dtype), 0, strides)

        out = stack(c, m, n, self.CUBLAS_OP_N, writes=True)
        (alpha,), (beta,) = at(alpha, 1, dtype), at(beta, 1, dtype)
        with np.errstate(all="ignore"):
            product = alpha * (stack(a, m, k, transa) @ stack(b, k, n, transb))
            product[product == 0] = -0.0  # the manual promises no sign
            out[...] = product + beta * out if beta else product
        machine.note("gemm")
