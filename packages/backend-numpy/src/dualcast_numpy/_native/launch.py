"""Compiles row programs, and runs them on one thread or several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast.extend import Kernel, Launch, kernel
from dualcast_numpy import _pool, _threads
from dualcast_numpy._native import jit, tiling
from dualcast_numpy._native.emit import emit
from dualcast_numpy._native.reductions import COMBINERS, accumulator_dtype, neutral
from dualcast_numpy._native.runtime import Status
from dualcast_numpy._native.team import NO_CREW, team

#: The work, in units of ``Kernel.cost``, that pays for waking a thread, or for giving up the GIL.
_WORTH_A_THREAD, _WORTH_THE_GIL = 1 << 21, 1 << 15

_FAILED = int(Status.FAILED)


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
        self._code, self._team = code, team()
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
        return self._in_parts if self._partials else self._whole

    def _whole(self, buffers: Sequence[Any]) -> bool:
        crew = NO_CREW
        if self._most_threads > 1:
            crew = self._team.crew(min(self._most_threads, _threads.count()) - 1)
        return self._team.run((self._table, crew, *buffers)) == _FAILED

    def _in_parts(self, buffers: Sequence[Any]) -> bool:
        arrays = list(buffers)
        for partial in self._partials:
            arrays[partial.buffer] = _pool.empty(partial.shape, buffers[partial.buffer].dtype)
        if self._whole(arrays):
            return True
        with np.errstate(all="ignore"):
            for partial in self._partials:
                partial.combine(arrays[partial.buffer], buffers[partial.buffer])
        return False
