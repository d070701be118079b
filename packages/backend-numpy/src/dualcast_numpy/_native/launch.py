"""Compiles row programs, and runs them on one thread or several."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast.extend import BackendError, Kernel, Launch, kernel
from dualcast_numpy import _pool, _threads
from dualcast_numpy._native import jit, runtime, tiling
from dualcast_numpy._native.emit import emit
from dualcast_numpy._native.reductions import COMBINERS, accumulator_dtype, neutral
from dualcast_numpy._native.runtime import Control, Status

#: The work, in units of ``Kernel.cost``, that pays for waking a thread, or for giving up the GIL.
_WORTH_A_THREAD, _WORTH_THE_GIL = 3 << 19, 1 << 15

_FAILED, _PENDING = int(Status.FAILED), int(Status.PENDING)

Entry = Callable[[tuple[Any, ...]], int]


class _Runtime(NamedTuple):
    alone: Entry
    leading: Entry
    helping: Entry
    code: object


@functools.cache
def _runtime() -> _Runtime:
    probe = np.empty(1)
    if ctypes.c_void_p.from_address(id(probe) + runtime.DATA_OFFSET).value != probe.ctypes.data:
        raise BackendError(
            "NumPy's arrays are not laid out in memory as native kernels expect",
            "use CPython with a released version of NumPy 2",
        )
    code = jit.link(runtime.functions(), jit.host())
    # These are called with the GIL, and raise whatever a signal handler has raised meanwhile.
    entry = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)
    alone, leading, helping = (code[f"run_{n}"].address for n in ("alone", "leading", "helping"))
    return _Runtime(entry(alone), entry(leading), entry(helping), code)


def compile_all(programs: Sequence[Kernel], target: jit.Target | None) -> list[Launch]:
    target = target or jit.host()
    tilings = [tiling.choose(program, target.lanes) for program in programs]
    emitted = [emit(program, tiles, target.has_masks) for program, tiles in zip(programs, tilings)]
    codes = jit.load([function for function, _ in emitted], target)
    tables = [table for _, table in emitted]
    return [_Launcher(*parts).launch() for parts in zip(programs, tilings, codes, tables)]


class _Partial(NamedTuple):
    """A reduction that spans several tiles, whose results are combined afterwards, in order."""

    buffer: int
    op: str
    shape: tuple[int, int]

    def combine(self, parts: Any, out: Any) -> None:
        wide, ufunc = accumulator_dtype(self.op, out.dtype), getattr(np, COMBINERS[self.op])
        out.reshape(-1)[:] = ufunc.reduce(parts, 0, wide, initial=neutral(self.op, wide))


class _Launcher:
    def __init__(
        self, program: Kernel, tiles: tiling.Tiling, code: jit.Code, numbers: list[int]
    ) -> None:
        self._code, self._runtime = code, _runtime()
        count, work = math.prod(tiles.counts), math.prod(tiles.shape) * program.cost
        loops = any(isinstance(s, kernel.While) for s in kernel.walk(program.body))
        # Nobody knows how long a loop takes, so one with several tiles always gets help.
        self._most_threads = count if loops else min(count, 1 + work // _WORTH_A_THREAD)
        releases_gil = loops or work > _WORTH_THE_GIL
        self._table = np.array([code.address, count, releases_gil, *numbers], np.int64)
        self._partials = []
        for s in program.body:
            if isinstance(s, kernel.Reduce):
                size, copies, _ = tiles.partials(s.at)
                if copies > 1:
                    self._partials.append(_Partial(s.buffer, s.op, (copies, size)))

    def launch(self) -> Launch:
        if self._partials:
            return self._in_parts
        return self._alone if self._most_threads == 1 else self._together

    def _alone(self, buffers: Sequence[Any]) -> bool:
        return self._runtime.alone((self._table, None, *buffers)) == _FAILED

    def _together(self, buffers: Sequence[Any]) -> bool:
        helpers = min(self._most_threads, _threads.count()) - 1
        if not helpers:
            return self._alone(buffers)
        control = np.zeros(len(Control), np.int64)
        # Helpers hold the arrays and the code, so even one that is left behind harms nothing.
        arrays = (self._table, control, *buffers, self._code)
        job = _threads.Job(self._runtime.helping, arrays)
        try:
            job.offer(helpers)
            status = self._runtime.leading(arrays)
            while status == _PENDING:
                job.wait()
                status = self._runtime.leading(arrays)
        except BaseException:
            control[Control.STOP] = Status.CANCELLED
            raise
        finally:
            job.withdraw()
        return status == _FAILED

    def _in_parts(self, buffers: Sequence[Any]) -> bool:
        arrays = list(buffers)
        for partial in self._partials:
            arrays[partial.buffer] = _pool.empty(partial.shape, buffers[partial.buffer].dtype)
        if self._alone(arrays) if self._most_threads == 1 else self._together(arrays):
            return True
        with np.errstate(all="ignore"):
            for partial in self._partials:
                partial.combine(arrays[partial.buffer], buffers[partial.buffer])
        return False
