"""The full CPU backend: eager NumPy, and native kernels through llvmlite."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dualcast.extend import (
    ArrayType,
    BackendError,
    Kernel,
    KernelBackend,
    Launch,
    Primitive,
    Var,
    compiled_op,
    fork_lock,
    routine,
)
from dualcast_numpy import _memory_limits, _pool, _threads
from dualcast_numpy._eager import FROM_MATH, Array, flat_targets
from dualcast_numpy._eager_backend import CPU, EagerBackend

if TYPE_CHECKING:
    from dualcast_numpy._native.jit import CpuTarget

Shape: TypeAlias = tuple[int, ...]

#: From this size, a kernel beats a loop in Python even counting its compilation over a few calls.
_WORTH_A_KERNEL = 4096
#: From this size, a kernel beats some dozens of NumPy calls.
_WORTH_FUSING = 1 << 15


class NumpyBackend(EagerBackend, KernelBackend):
    """Eager NumPy, and native kernels for ``target``, which by default is this processor."""

    compiles_nests = True

    def __init__(self, target: CpuTarget | None = None) -> None:
        self._target = target

    def op(self, primitive: Primitive) -> Callable[..., Any] | None:
        function = super().op(primitive)
        if function is None:
            return None
        if primitive.name == "scatter":
            return functools.partial(self._scatter, function)
        if primitive.name not in FROM_MATH:
            return function

        def quickest(x: Array) -> Array:
            native = x.size >= _WORTH_A_KERNEL and x.dtype.char in "fd" and x.dtype.isnative
            return compiled_op(primitive, self, x) if native else function(x)

        return quickest

    def _scatter(
        self, eager: Callable[..., Array], x: Array, *indices: Array, shape: Shape, combine: str
    ) -> Array:
        """NumPy's ``add.at`` is slow. It is kept for small arrays and for sparse scalar entries."""
        rest, is_float = shape[len(indices) :], x.dtype.char in "fd" and x.dtype.isnative
        is_sparse = math.prod(rest) == 1 and x.size < math.prod(shape)
        if x.size < _WORTH_FUSING or not is_float or is_sparse or 0 in shape:
            return eager(x, *indices, shape=shape, combine=combine)
        with _loading_the_compiler():
            from dualcast_numpy._native.scattering import add_rows
        targets = indices[0] if len(indices) == 1 else flat_targets(indices, shape)
        result = _pool.empty(shape, x.dtype)
        x, _ = self.addressable(np.broadcast_to(x, targets.shape + rest), CPU)
        has_dense_rows = x[(0,) * targets.ndim + (...,)].flags.c_contiguous
        add_rows(x if has_dense_rows else self.copy(x), targets, result, self._target)
        return result

    def _by_formula(self, primitive: Primitive, *args: Array) -> Array:
        if max(x.size for x in args) >= _WORTH_FUSING and args[0].dtype.char in "fd":
            return compiled_op(primitive, self, *args)
        return super()._by_formula(primitive, *args)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: str) -> Array:
        if math.prod(shape) * dtype.itemsize < _pool.SMALLEST_BYTES:
            return np.empty(shape, dtype)  # which spares a small array one call
        return _pool.empty(shape, dtype)

    def addressable(self, array: Array, device: str) -> tuple[Array, tuple[int, ...] | None]:
        if type(array) is not np.ndarray:
            array = np.asarray(array)
        flags = array.flags
        if not flags.aligned:
            return self.copy(array), None
        if flags.c_contiguous:
            return array, None
        size = array.itemsize
        if any(stride % size for stride in array.strides):
            return self.copy(array), None
        return array, tuple([stride // size for stride in array.strides])

    def workers(self, device: str) -> int:
        return _threads.cores()  # results must not depend on the number of threads in use

    def compile(self, kernel: Kernel, device: str) -> Launch:
        arrays = tuple(Var(ArrayType((), buffer.dtype)) for buffer in kernel.buffers)
        call = routine.Call(kernel, tuple(map(routine.Address, arrays)))
        return self.compile_program([routine.Routine(arrays, (call,))], device)[0]

    def compile_program(self, routines: Sequence[routine.Routine], device: str) -> list[Launch]:
        if not routines:
            return []
        _threads.count()  # so that a bad setting shows at once, and not on the first large array
        with _loading_the_compiler():
            from dualcast_numpy._native.launch import compile_all
        with fork_lock:
            return compile_all(routines, self._target)


@contextlib.contextmanager
def _loading_the_compiler() -> Iterator[None]:
    """Around an import of native code, which is put off because LLVM is slow to load."""
    with fork_lock:
        try:
            yield
        except (ImportError, OSError) as error:
            _memory_limits.require(_memory_limits.FOR_LLVM, "loading the compiler")
            raise BackendError(
                f"llvmlite is installed, but cannot be loaded: {error}",
                "reinstall it, or uninstall it to run without native code",
            ) from error
