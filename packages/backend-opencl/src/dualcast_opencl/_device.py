"""One OpenCL device: its queue, its memory pool and its compiler.

All work goes through one in-order queue. So a block that is back in the pool can be handed out at
once: whatever still uses it was queued earlier, and ends before its next user starts.
"""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from dualcast.extend import BackendError, new_lock, workgroup
from dualcast_opencl._driver_caches import pocl_cache, pyopencl_cache
from dualcast_opencl._search import is_pocl, kind_of

T = TypeVar("T")

#: The most memory that is kept while no array uses it, and its largest share of the device's.
_MOST_IDLE_BYTES, _IDLE_SHARE = 1 << 30, 4
_SMALL_BYTES = 1 << 20
_DECLARED_SIZE = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
_NO_MEMORY = {
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
}

#: The drivers' threads and handles do not survive a fork.
_forked = False


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _limits(device: cl.Device) -> workgroup.Limits:
    platform, is_cpu = device.platform, kind_of(device) == "CPU"
    return workgroup.Limits(
        identity=repr((platform.version, device.name, device.version, device.driver_version)),
        compute_units=device.max_compute_units,
        group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        groups=min(2**31 - 1, 2 ** (device.address_bits - 8) - 1),
        argument_bytes=device.max_parameter_size,
        local_bytes=device.local_mem_size,
        float64="cl_khr_fp64" in device.extensions.split(),
        vector_lanes=_vector_lanes(device) if is_cpu else 0,
    )


def _vector_lanes(device: cl.Device) -> int:
    # PoCL 3.0 builds for Zen 3 on Zen 4, but reports the AVX-512 that the processor has. Its LLVM
    # then loops for ever on vectors of that width.
    if is_pocl(device) and device.version.endswith("-znver3"):
        return 8
    return min(max(device.native_vector_width_float, 8), 16)


def _size_text(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size:,} bytes"


def _lacks_resources(error: Exception) -> bool:
    return isinstance(error, cl.Error) and error.code == cl.status_code.OUT_OF_RESOURCES


def _damaged(whose: str, folder: str, error: Exception) -> BackendError:
    return BackendError(
        f"{whose}'s own cache seems damaged, as by a build that was killed or a full disk: {error}",
        f"delete {folder}, and start the program again",
    )


class _Connection:
    def __init__(self, device: cl.Device) -> None:
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        # Without this flag PoCL allocates at the first use, and ends the process if it cannot.
        at_once = cl.mem_flags.ALLOC_HOST_PTR if kind_of(device) == "CPU" else 0
        self.flags = cl.mem_flags.READ_WRITE | at_once
        self.pool = MemoryPool(ImmediateAllocator(self.queue, self.flags))


class _JustBuilt(threading.local):
    """A thread's latest program, by its binary. Some Apple drivers cannot reload a binary."""

    def __init__(self) -> None:
        self.programs: dict[bytes, cl.Program] = {}


class Device:
    def __init__(self, device: cl.Device, masks: dict[str, Any]) -> None:
        self._device, self.name = device, device.name.strip()
        self.limits = _limits(device)._replace(**masks)
        self.description = (
            f"{self.name} ({kind_of(device)}, {_size_text(device.global_mem_size)}, "
            f"{'with' if self.limits.float64 else 'no'} float64, "
            f"{device.platform.name} {device.driver_version})"
        )
        self._options = [*workgroup.OPENCL.options, "-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        #: PoCL has a disk cache of its own, and asking it for a binary would compile each kernel a
        #: second time. So there, the source stands for the binary.
        self.keeps_own_code = is_pocl(device)
        self._just_built = _JustBuilt()
        self._capacity, self._largest = device.global_mem_size, device.max_mem_alloc_size
        self._most_idle = min(_MOST_IDLE_BYTES, self._capacity // _IDLE_SHARE)
        self._opened: _Connection | None = None
        #: A kernel object holds its arguments until it is queued, so launches need a lock.
        self._lock = new_lock()

    def __repr__(self) -> str:
        return self.name

    def _open(self) -> _Connection:
        """A context holds memory on a GPU, so only a device that is used gets one."""
        if _forked:
            raise BackendError(
                "OpenCL cannot be used in a process that was forked after the driver was loaded",
                "start the process with multiprocessing's 'spawn' or 'forkserver' method, or fork "
                "before the first use of OpenCL",
            )
        if self._opened is None:
            with self._lock:
                try:
                    self._opened = self._opened or _Connection(self._device)
                except cl.Error as error:
                    raise self._failure("be opened", error) from error
        return self._opened

    def allocate(self, size: int) -> Any:
        return self._with_room(size, self._pooled, size)

    def _pooled(self, size: int) -> Any:
        connection = self._open()
        pool = connection.pool
        with self._lock:
            # Drivers may promise more than they have, and then fail later or end the process.
            if size > self._largest or pool.active_bytes + size > self._capacity:
                raise MemoryError(f"{_size_text(pool.active_bytes)} are in use")
            if size > self._largest - self._largest // 16:  # the pool might round it up too far
                return cl.Buffer(connection.context, connection.flags, size)
            memory = pool.allocate(size)
            managed = pool.managed_bytes
            if managed - pool.active_bytes > self._most_idle or managed > self._capacity:
                pool.free_held()
        return memory

    def upload(self, host: np.ndarray[Any, Any]) -> Any:
        connection, size = self._open(), host.nbytes
        if size < _SMALL_BYTES:  # a write to a pooled buffer would have to wait for the queue
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            return self._with_room(size, cl.Buffer, connection.context, flags, 0, host)
        memory = self.allocate(size)
        self._with_room(size, cl.enqueue_copy, connection.queue, memory, host)
        return memory

    def download(self, memory: Any, start: int, host: np.ndarray[Any, Any]) -> None:
        try:
            cl.enqueue_copy(self._open().queue, host, memory, src_offset=start)
        except cl.Error as error:
            raise self._failure("give an array back", error) from error

    def finish(self) -> None:
        try:
            self._open().queue.finish()
        except cl.Error as error:
            raise self._failure("finish its work", error) from error

    def build(self, source: str) -> bytes:
        try:
            program = self._built(source)
            binary = source.encode() if self.keeps_own_code else bytes(program.binaries[0])
        except cl.Error as error:
            raise self._failure("build a program", error) from error
        self._just_built.programs = {binary: program}
        return binary

    def load(self, binary: bytes, names: Sequence[str]) -> list[cl.Kernel]:
        try:
            program = self._just_built.programs.get(binary)
            if program is None and self.keeps_own_code:
                program = self._built(binary.decode(errors="replace"))
            elif program is None:
                program = self._built([self._device], [binary])
            kernels = [cl.Kernel(program, name) for name in names]
            self._require_groups_fit(kernels)
            return kernels
        except cl.Error as error:
            if is_pocl(self._device) and error.code == cl.status_code.INVALID_KERNEL_NAME:
                raise _damaged("PoCL", pocl_cache(), error) from error
            raise self._failure("load a program", error) from error
        except Exception as error:
            if type(error).__module__ == "sqlite3":  # which some builds of Python cannot import
                raise _damaged("pyopencl", pyopencl_cache(), error) from error
            raise

    def _built(self, *code: Any) -> cl.Program:
        """A program from its source, or from its devices and binaries.

        ``Program.build`` warns of any log, which some drivers always write, and a warning cannot
        be silenced for one thread alone. So this calls the layer below it.
        """
        program = cl._cl._Program(self._open().context, *code)
        try:
            program._build(options=" ".join(self._options).encode(), devices=None)
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise BackendError(
                f"a kernel failed to build on {self.description}, with {error}. "
                f"The compiler's log:\n{log}",
                "update the driver or choose another device; if it still fails, report this log",
            ) from error
        return cl.Program(program)

    def _require_groups_fit(self, kernels: Sequence[cl.Kernel]) -> None:
        """A kernel that needs many registers may have a lower limit than its device."""
        for kernel in kernels:
            most = self._group_fact(kernel, cl.kernel_work_group_info.WORK_GROUP_SIZE)
            if most < self._group_fact(kernel, _DECLARED_SIZE)[0]:
                raise workgroup.GroupSizeError(most)

    def _group_fact(self, kernel: cl.Kernel, name: cl.kernel_work_group_info) -> Any:
        return kernel.get_work_group_info(name, self._device)

    def launch(
        self, kernel: cl.Kernel, geometry: workgroup.Geometry, values: Sequence[Any]
    ) -> None:
        queue, (groups, size) = self._open().queue, geometry
        with self._lock:
            for index, value in enumerate(values):
                kernel.set_arg(index, value)
            # Some drivers give a buffer its memory only now.
            self._with_room(0, cl.enqueue_nd_range_kernel, queue, kernel, (groups * size,), (size,))

    def _with_room(self, size: int, action: Callable[..., T], *args: Any) -> T:
        """Do something that needs memory. If there is none, free what can be, and try again."""
        for last_try in (False, True):
            try:
                return action(*args)
            except (cl.Error, MemoryError) as error:
                if isinstance(error, cl.Error) and error.code not in _NO_MEMORY:
                    raise self._failure("take work", error) from error
                if last_try and not size and _lacks_resources(error):
                    raise self._failure("run a kernel", error) from error
                if last_try or size > self._largest:
                    raise self._out_of_memory(size, error) from error
            gc.collect()
            self._open().pool.free_held()
            self.finish()  # the driver keeps a freed block until the work on it is done
        raise AssertionError

    def _out_of_memory(self, size: int, error: Exception) -> BackendError:
        wanted = f"an array of {_size_text(size)}" if size else "a kernel's arrays"
        return BackendError(
            f"{self.name} is out of memory for {wanted}: it has "
            f"{_size_text(self._capacity)}, and at most "
            f"{_size_text(self._largest)} for one array ({error})",
            "use a smaller batch or dtype, drop arrays that you no longer need, or use "
            "dc.checkpoint",
        )

    def _failure(self, doing: str, error: Exception) -> BackendError:
        cause = f"{self.description} failed to {doing}: {error}"
        fix = "check the device with python -m dualcast check opencl, and update its driver"
        if _lacks_resources(error):
            cause += (
                ". Drivers say that of a kernel that ran past their time limit, needs too many "
                "registers or has crashed, and some say it when memory is short"
            )
            fix = f"restart the process, and use shorter loops or smaller arrays; or else {fix}"
        return BackendError(cause, fix)
