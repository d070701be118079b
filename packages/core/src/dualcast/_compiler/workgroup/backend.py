"""The base class of backends whose devices run C kernels in work-groups."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast._backend.protocol import KernelBackend, Launch
from dualcast._base.scopes import fork_lock
from dualcast._base.types import DType, Shape, type_of
from dualcast._compiler.workgroup.device import Geometry, Limits, Strided
from dualcast._compiler.workgroup.dialects import Dialect
from dualcast._compiler.workgroup.plans import (
    LaunchPlan,
    LibraryCommand,
    NotRecordableError,
    Placeholder,
    recorder,
)
from dualcast._engine.ops.reductions import argmax, argmin, argsort, matmul
from dualcast._engine.ops.structure import cumsum, scatter
from dualcast._ir.kernel import Kernel
from dualcast._ir.primitive import Primitive
from dualcast._ir.routine import Routine

if TYPE_CHECKING:
    from dualcast._compiler.workgroup.programs import Programs

_LIBRARY = frozenset({argmax, argmin, argsort, cumsum, matmul, scatter})
#: The groups of a loop that a GPU's compute unit holds at once, to hide memory latency.
_GROUPS_PER_UNIT = 4


class WorkGroupBackend(KernelBackend):
    """Prints kernels in a :attr:`dialect`, and packs their launches. Its arrays are ``Strided``.

    A subclass gives ``devices`` and the abstract methods here, and usually ``synchronize``. Its
    *memory* is any object that keeps a block of device memory alive. Work on a device must run in
    the order in which it was queued, and memory may be dropped while work on it is still queued.
    """

    dialect: Dialect
    #: Whether core may record a compiled call's launches as a :class:`LaunchPlan`, and replay
    #: that. It records on placeholders for memory, so :meth:`multiply` and ``op`` must then touch
    #: memory only through :meth:`enqueue`.
    replays = False

    def __init__(self) -> None:
        self._programs: dict[Any, Programs] = {}

    @abstractmethod
    def limits(self, device: Any) -> Limits:
        """What the device can do."""

    @abstractmethod
    def allocate(self, size: int, device: Any) -> Any:
        """New memory of at least ``size`` bytes, which is never 0."""

    @abstractmethod
    def upload(self, host: np.ndarray[Any, Any], device: Any) -> Any:
        """New memory that holds a copy of a dense host array, which is never empty."""

    @abstractmethod
    def download(self, memory: Any, start: int, host: np.ndarray[Any, Any], device: Any) -> None:
        """Wait for queued work, and fill a dense host array from byte ``start`` of the memory."""

    @abstractmethod
    def build(self, source: str, device: Any) -> bytes:
        """A program's binary, built with the dialect's options. Core keeps it on disk.

        If the build fails, raise a ``BackendError`` that shows the compiler's log.
        """

    @abstractmethod
    def load(self, binary: bytes, names: Sequence[str], device: Any) -> Sequence[Any]:
        """The named functions of a binary. Raise a ``BackendError`` if the driver refuses it.

        If one cannot run in groups of the size that it declares, raise a ``GroupSizeError``.
        """

    @abstractmethod
    def launch(
        self, function: Any, geometry: Geometry, arguments: Sequence[Any], device: Any
    ) -> None:
        """Queue a function. It may be called from several threads at once.

        An argument is memory, to be passed as a pointer to its start, or ``bytes``, to be passed
        by value as one struct that is aligned to 8 bytes.
        """

    def multiply(self, a: Strided, b: Strided, out: Strided) -> bool:
        """Queue ``out = a @ b`` by a library such as cuBLAS, or give False to have a kernel do it.

        The three have one dtype and two axes or more, and the leading axes broadcast. ``out`` is
        dense and not empty. Core then turns any -0.0 in it into 0.0.
        """
        return False

    def enqueue(self, work: Callable[..., None], *memories: Any) -> None:
        """Call ``work(*memories)``, which queues a library's work, or add it to the plan."""
        if noted := recorder.get():
            noted.note(LibraryCommand(work, memories))
        else:
            work(*memories)

    def compile_plan(self, plan: LaunchPlan, device: Any) -> Callable[[list[Any]], bool] | None:
        """A function that queues a plan, given the memory of its first buffers.

        It may be called from several threads at once. Core queues the commands itself if there is
        no function, and for any call in which it gives False or raises a ``BackendError``.
        """
        return None

    def _record(self, run: Callable[..., Any], arrays: Sequence[Strided], device: Any) -> Any:
        return self._programs_of(device).recorded(run, arrays)

    def _programs_of(self, device: Any) -> Programs:
        if device not in self._programs:
            with fork_lock:
                from dualcast._compiler.workgroup.programs import Programs  # loads the printer

            self._programs.setdefault(device, Programs(self, device))
        return self._programs[device]

    def dtypes(self, device: Any) -> frozenset[DType]:
        lacking = set() if self.limits(device).float64 else {np.dtype(np.float64)}
        return self.kernel_dtypes - lacking

    def type_of(self, array: Strided) -> tuple[Shape, DType]:
        return array.shape, array.dtype

    def empty(self, shape: Shape, dtype: DType, device: Any) -> Strided:
        size = (math.prod(shape) or 1) * dtype.itemsize
        memory = Placeholder(size) if recorder.get() else self.allocate(size, device)
        return Strided(memory, device, shape, dtype)

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Strided:
        if not array.size:
            return self.empty(array.shape, array.dtype, device)
        return Strided(self.upload(array, device), device, array.shape, array.dtype)

    def to_numpy(self, array: Strided) -> np.ndarray[Any, Any]:
        if recorder.get():
            raise NotRecordableError
        host = np.empty(array.shape, array.dtype)
        if host.size:
            dense = array if array.strides is None else self.copy(array)
            self.download(dense.memory, dense.offset * host.itemsize, host, array.device)
        return host

    def copy(self, array: Strided) -> Strided:
        return self._programs_of(array.device).library("copy", type_of(array), array)

    def op(self, primitive: Primitive) -> Callable[..., Any] | None:
        if primitive not in _LIBRARY:
            return None

        def function(*arrays: Strided, **params: Any) -> Strided:
            (result,) = primitive.infer([type_of(array) for array in arrays], params)
            programs = self._programs_of(arrays[0].device)
            return programs.library(primitive.name, result, *arrays, **params)

        return function

    def addressable(self, array: Strided, device: Any) -> tuple[Strided, Shape | None]:
        return array, array.strides

    def view(self, array: Strided, shape: Shape, strides: Shape, offset: int) -> Strided:
        return array.viewed(shape, strides, offset)

    def compile(self, kernel: Kernel, device: Any) -> Launch:
        return self.compile_all([kernel], device)[0]

    def compile_all(self, kernels: Sequence[Kernel], device: Any) -> list[Launch]:
        return self._programs_of(device).launches(kernels)

    def compile_program(self, routines: Sequence[Routine], device: Any) -> list[Launch]:
        by_library = type(self).multiply is not WorkGroupBackend.multiply
        return self._programs_of(device).sequences(routines, by_library=by_library)

    def compile_loop(self, routine: Routine, device: Any) -> Launch | None:
        return self._programs_of(device).loop(routine)

    def _compile_members(self, routine: Routine, device: Any) -> Launch | None:
        """One launch for an uncut scan whose members are independent, on a GPU."""
        return self._programs_of(device).members(routine)

    def workers(self, device: Any) -> int:
        limits = self.limits(device)
        return limits.compute_units * (1 if limits.vector_lanes else _GROUPS_PER_UNIT)

    def source(self, kernel: Kernel, device: Any) -> str:
        return self._programs_of(device).source(kernel)
