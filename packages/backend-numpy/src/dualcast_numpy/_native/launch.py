"""Compiles routines, and runs them on one thread or several."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast.extend import Launch, Var, routine
from dualcast_numpy import _pool, _threads
from dualcast_numpy._native import jit
from dualcast_numpy._native.arena import Arena
from dualcast_numpy._native.builder import IRFunction
from dualcast_numpy._native.lowering import Lowering
from dualcast_numpy._native.nests.escapes import PYTHON
from dualcast_numpy._native.runtime import Status
from dualcast_numpy._native.script import ScriptWriter
from dualcast_numpy._native.steps import NativeNest, Step, tasks_in, work_of
from dualcast_numpy._native.thread_team import NO_CREW, new_scratch, team

#: The work, in units of ``Kernel.cost``, that pays for waking a thread, or for giving up the GIL.
_WORTH_A_THREAD, _WORTH_THE_GIL = 1 << 21, 1 << 15
#: The same for a thread that the routine keeps awake anyway.
_WORTH_A_WAITING_THREAD = 1 << 18

_FAILED = int(Status.FAILED)


def compile_all(routines: Sequence[routine.Routine], target: jit.CpuTarget | None) -> list[Launch]:
    target = target or jit.host()
    lowerings = [Lowering(target) for _ in routines]
    lowered = [lowering.steps(each.body) for lowering, each in zip(lowerings, routines)]
    nested = [any(isinstance(step, NativeNest) for step in steps) for steps in lowered]
    arguments = [(*each.arguments, *[PYTHON] * flag) for each, flag in zip(routines, nested)]
    return [
        functools.partial(lowering.escapes.around, launch) if flag else launch
        for launch, lowering, flag in zip(launches(arguments, lowered, target), lowerings, nested)
    ]


def launches(
    arguments: Sequence[Sequence[Var]], lowered: Sequence[Sequence[Step]], target: jit.CpuTarget
) -> list[Launch]:
    """A launch for each lowered routine, which takes the matching ``arguments``."""
    functions = list(dict.fromkeys(task.function for steps in lowered for task in tasks_in(steps)))
    codes = dict(zip(functions, jit.load(functions, target)))
    return [_Launcher(own, steps, codes) for own, steps in zip(arguments, lowered)]


class _Launcher:
    def __init__(
        self,
        arguments: Sequence[Var],
        steps: Sequence[Step],
        codes: dict[IRFunction, jit.LoadedCode],
    ) -> None:
        self._team, self._codes = team(), codes  # holding ``codes`` keeps the code loaded
        work, cores = sum(map(work_of, steps)), _threads.cores()
        busy = work > 4 * _WORTH_A_THREAD
        writer = ScriptWriter(codes, _WORTH_A_WAITING_THREAD if busy else _WORTH_A_THREAD)
        arena = Arena(steps, arguments, cores)
        words = writer.script(arguments, steps, arena, releases_gil=work > _WORTH_THE_GIL)
        self._script = np.array(words, np.int64)
        self._size = arena.size
        self._needs_scratch = any(task.function.scratch for task in tasks_in(steps))
        # A parallel loop has temporaries for only so many threads.
        self._most_threads = min(writer.threads, cores) if arena.inner else writer.threads

    def __call__(self, arguments: Sequence[Any]) -> bool:
        crew = NO_CREW
        if self._most_threads > 1:
            crew = self._team.crew(min(self._most_threads, _threads.count()) - 1)
        arena = _pool.aligned(self._size) if self._size else NO_CREW  # any array will do
        if not self._needs_scratch:
            return self._team.run((self._script, crew, NO_CREW, *arguments, arena)) == _FAILED
        # Scratch is not thread-local, since a signal handler may call in while a kernel uses it.
        spare = self._team.scratches
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = new_scratch()
        status = self._team.run((self._script, crew, scratch, *arguments, arena))
        spare.append(scratch)
        return status == _FAILED
