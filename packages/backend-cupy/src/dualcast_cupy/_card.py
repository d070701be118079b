"""One GPU: its memory, its programs, and the order of its work.

Work goes to CuPy's current stream. Core counts on it running in the order in which it was queued,
since it shares constants between calls. So a change of stream first waits for the card.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cupy
import numpy as np
from cupy import cuda
from cupy.cuda import runtime

from dualcast import PerformanceWarning
from dualcast.extend import BackendError, new_lock, workgroup
from dualcast_cupy import _cublas_api, _nvrtc
from dualcast_cupy._cublas import Gemm

T = TypeVar("T")

#: Up to this size, a copy to the card does not wait for the work before it.
_SMALL_BYTES = 64 << 10
#: The size of :attr:`Card.workspace`.
WORKSPACE_BYTES = 16 << 20
#: The runtime and the driver number their errors alike.
_NO_MEMORY, _NOT_INITIALIZED, _NO_DRIVER, _NO_DEVICE = 2, 3, 35, 100
#: What CuPy raises when one of NVIDIA's libraries fails, or the build of one of its own kernels.
#: They go by name, since importing one of these classes loads its library.
_LIBRARY_ERRORS = {"CUBLASError", "CUSOLVERError", "CuFFTError", "CompileException", "NVRTCError"}
_FIXES = {
    _NOT_INITIALIZED: "if this process was forked after CUDA was used, start it with "
    "multiprocessing's 'spawn' method; otherwise check the driver with nvidia-smi",
    _NO_DRIVER: "install or update NVIDIA's driver, or install the CuPy for the version of CUDA "
    "that nvidia-smi shows",
    _NO_DEVICE: "check that nvidia-smi lists a GPU, that CUDA_VISIBLE_DEVICES does not hide it, "
    "and that a container was started with access to it",
}
_OTHER_FIX = "restart the process, and check the card with python -m dualcast check cupy"
_CUDA_ERRORS = runtime.CUDARuntimeError, cuda.driver.CUDADriverError


def all_cards() -> tuple[Card, ...]:
    """This makes no context, so it takes no memory on any card."""
    if runtime.is_hip:
        raise BackendError(
            "this CuPy is built for AMD's ROCm, and the kernels are for CUDA",
            "use the opencl backend",
        )
    try:
        count = runtime.getDeviceCount()
        return tuple(map(Card, range(count)))
    except runtime.CUDARuntimeError as error:
        causes = {
            _NO_DRIVER: "NVIDIA's driver is missing, or too old for this CuPy",
            _NO_DEVICE: "no NVIDIA GPU is visible",
        }
        raise BackendError(
            f"{causes.get(error.status, 'CUDA failed to start')} ({error})",
            _FIXES.get(error.status, "check the driver with nvidia-smi"),
        ) from error


class Card:
    def __init__(self, index: int) -> None:
        facts, compiler = runtime.getDeviceProperties(index), _nvrtc.version()
        self.index, self.name = index, facts["name"].decode(errors="replace")
        self._capability = 10 * facts["major"] + facts["minor"]
        self.bytes = facts["totalGlobalMem"]
        self.description = (
            f"{self.name} ({self.bytes / 2**30:.1f} GiB, compute capability "
            f"{self._capability / 10}, CuPy {cupy.__version__}, NVRTC {compiler})"
        )
        self.limits = workgroup.Limits(
            identity=f"{self.name} sm_{self._capability} NVRTC {compiler}",
            compute_units=facts["multiProcessorCount"],
        )
        self._last_stream: Any = None
        self._lock = new_lock()
        #: The stream that the holder of that lock is capturing, or 0.
        self._capturing = 0
        #: Held during a capture, which a wait for the whole card would spoil.
        self._no_waiting = new_lock()

    def __repr__(self) -> str:
        return f"GPU {self.index}, {self.name}"

    def allocate(self, size: int) -> Any:
        return self._here("allocate memory", cuda.alloc, size)

    @functools.cached_property
    def workspace(self) -> Any:
        """Small plans share this: work runs in order, and no temporary outlives its call."""
        return self.allocate(WORKSPACE_BYTES)

    def upload(self, host: np.ndarray[Any, Any]) -> Any:
        return self._here("take an array", self._in_order, self._upload, host)

    def download(self, memory: Any, start: int, host: np.ndarray[Any, Any]) -> None:
        self._here("give an array back", self._in_order, self._download, memory.ptr + start, host)

    def finish(self) -> None:
        with self._no_waiting:
            self._here("finish its work", runtime.deviceSynchronize)

    def build(self, source: str) -> bytes:
        return _nvrtc.built(source, _nvrtc.architecture(self._capability))

    def load(self, binary: bytes, names: Sequence[str]) -> list[Any]:
        def functions() -> list[Any]:
            module = cuda.Module()  # each of its functions keeps it loaded
            module.load(binary)
            return [module.get_function(name) for name in names]

        return self._here("load a program", functions)

    def launch(self, function: Any, geometry: workgroup.Geometry, values: Sequence[Any]) -> None:
        # CuPy passes a NumPy array of one element by value, however large the element is.
        packed = [np.frombuffer(x, _blob(len(x))) if type(x) is bytes else x for x in values]
        grid, block = (geometry.groups,), (geometry.group_size,)
        self._here("run a kernel", self._in_order, function, grid, block, packed)

    @functools.cached_property
    def blas(self) -> _cublas_api.Handle | None:
        """None if cuBLAS is missing."""
        try:
            return self._here("multiply matrices", _cublas_api.Handle)
        except ImportError as error:
            warnings.warn(
                f"cuBLAS cannot be loaded ({str(error).splitlines()[0]}), so matrix products use a "
                "slower kernel. To get it, install CuPy with its [ctk] extra.",
                PerformanceWarning,
                stacklevel=1,
            )
            return None

    def multiply(self, gemm: Gemm, dtype: np.dtype[Any], starts: Sequence[int], *abc: Any) -> None:
        """Queue ``c = a @ b``, given their memory and the bytes at which they start in it."""
        assert self.blas
        addresses = [memory.ptr + start for memory, start in zip(abc, starts)]
        self.queue("multiply matrices", self.blas.multiply, gemm, dtype, *addresses)

    def queue(self, doing: str, action: Callable[..., T], *args: Any) -> T:
        """Call ``action(stream, *args)``, for a library that must be told the stream's handle."""
        return self._here(doing, self._in_order, self._with_stream, action, args)

    def _with_stream(self, action: Callable[..., T], args: Sequence[Any]) -> T:
        runtime.setDevice(self.index)  # a new thread has no context for the driver's functions
        return action(self._capturing or self._last_stream[0], *args)

    def captured(self, work: Callable[[int], None]) -> int:
        """The CUDA graph of what ``work(stream)`` queues. The caller must destroy it."""
        return self.queue("record a CUDA graph", self._capture, work)

    def _capture(self, current: int, work: Callable[[int], None]) -> int:
        stream = self._stream_for_capture.ptr
        with self._no_waiting:
            try:
                self._capturing = stream
                runtime.streamBeginCapture(stream, runtime.streamCaptureModeRelaxed)
                work(stream)
                return runtime.streamEndCapture(stream)
            except BaseException:
                with contextlib.suppress(*_CUDA_ERRORS):  # it fails if the capture is spoilt
                    runtime.graphDestroy(runtime.streamEndCapture(stream))
                raise
            finally:
                self._capturing = 0

    @functools.cached_property
    def _stream_for_capture(self) -> Any:
        """The default stream cannot be captured, and the user's may be in use by other threads."""
        return cuda.Stream(non_blocking=True)

    def run(self, what: str, function: Callable[[], T]) -> T:
        """Queue the work of CuPy's own functions."""
        return self._here(f"run {what}", self._in_order, function)

    def _here(self, doing: str, action: Callable[..., T], *args: Any) -> T:
        """Do something with this card as the thread's current device."""
        try:
            outer = runtime.getDevice()
            if outer == self.index:
                return action(*args)
            runtime.setDevice(self.index)
            try:
                return action(*args)
            finally:
                runtime.setDevice(outer)
        except cuda.memory.OutOfMemoryError as error:
            raise self._out_of_memory(error) from error
        except _CUDA_ERRORS as error:
            if error.status == _NO_MEMORY:
                raise self._out_of_memory(error) from error
            raise self._failure(doing, error, _FIXES.get(error.status, _OTHER_FIX)) from error
        except Exception as error:
            if type(error).__name__ not in _LIBRARY_ERRORS:
                raise
            if str(error).endswith("_ALLOC_FAILED"):  # as each library names that status
                raise self._out_of_memory(error) from error
            raise self._failure(doing, error, _OTHER_FIX) from error

    def _in_order(self, action: Callable[..., T], *args: Any) -> T:
        """Queue something on the current stream, after all that was queued before."""
        pointer = cuda.get_current_stream().ptr
        # This one pointer stands for another stream in each thread.
        stream = pointer, threading.get_ident() if pointer == runtime.streamPerThread else 0
        with self._lock:
            if stream != self._last_stream:
                if self._last_stream is not None:  # it may be destroyed, so an event cannot be used
                    runtime.deviceSynchronize()
                self._last_stream = stream
            return action(*args)

    def _upload(self, host: np.ndarray[Any, Any]) -> Any:
        stream, memory = _stream_for_copies(), cuda.alloc(host.nbytes)
        # The caller may change the array at once. CUDA has read ordinary memory by the time the
        # call returns, but it reads pinned memory later.
        is_small = host.nbytes <= _SMALL_BYTES
        source = host.copy() if is_small else host
        kind = runtime.memcpyHostToDevice
        runtime.memcpyAsync(memory.ptr, source.ctypes.data, host.nbytes, kind, stream.ptr)
        if not is_small:
            stream.synchronize()
        return memory

    def _download(self, address: int, host: np.ndarray[Any, Any]) -> None:
        stream, kind = _stream_for_copies(), runtime.memcpyDeviceToHost
        runtime.memcpyAsync(host.ctypes.data, address, host.nbytes, kind, stream.ptr)
        stream.synchronize()

    def _out_of_memory(self, error: Exception) -> BackendError:
        return BackendError(
            f"{self}, with {self.bytes / 2**30:.1f} GiB, is out of memory: {error}",
            "use a smaller batch or dtype, drop arrays that you no longer need, or use "
            "dc.checkpoint; nvidia-smi shows what other processes hold",
        )

    def _failure(self, doing: str, error: Exception, fix: str) -> BackendError:
        return BackendError(f"{self}, failed to {doing}: {error}", fix)


def _stream_for_copies() -> Any:
    stream = cuda.get_current_stream()
    if stream.is_capturing():  # a replay would use host memory that has long been freed
        raise BackendError(
            "dualcast must copy between the host and the GPU here, and the current stream is "
            "capturing a CUDA graph",
            "call the function outside begin_capture() and end_capture()",
        )
    return stream


@functools.cache
def _blob(size: int) -> np.dtype[Any]:
    return np.dtype((np.void, size))
