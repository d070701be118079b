"""Compiles routines to scripts for the driver, and runs them on one thread or several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast.extend import Launch, Var, routine
from dualcast_numpy import _pool, _threads
from dualcast_numpy._native import jit
from dualcast_numpy._native.arena import Arena
from dualcast_numpy._native.builder import Function
from dualcast_numpy._native.driver import Op
from dualcast_numpy._native.runtime import Status
from dualcast_numpy._native.tasks import Loop, Lowering, Step, Task
from dualcast_numpy._native.team import NO_CREW, team

#: The work, in units of ``Kernel.cost``, that pays for waking a thread, or for giving up the GIL.
_WORTH_A_THREAD, _WORTH_THE_GIL = 1 << 21, 1 << 15
#: The same for a thread that the routine keeps awake anyway.
_WORTH_A_WAITING_THREAD = 1 << 18
#: A loop looks for a cancellation after about this much work: some tens of times a second.
_WORK_BETWEEN_POLLS, _WORK_OF_A_TRIP = 1 << 30, 1 << 10

_FAILED = int(Status.FAILED)
_END = [2, Op.END]


def compile_all(routines: Sequence[routine.Routine], target: jit.Target | None) -> list[Launch]:
    target = target or jit.host()
    lowered = [Lowering(target).steps(each.body) for each in routines]
    functions = list(dict.fromkeys(task.function for steps in lowered for task in _tasks(steps)))
    codes = dict(zip(functions, jit.load(functions, target)))
    return [_Launcher(each.arguments, steps, codes) for each, steps in zip(routines, lowered)]


def _tasks(steps: Sequence[Step]) -> Iterator[Task]:
    for step in steps:
        if isinstance(step, Task):
            yield step
        else:
            yield from (task for body in step.bodies for task in _tasks(body))


class _Pointer(NamedTuple):
    register: int
    offset: int


class _Writer:
    """Writes the instructions of a script. Registers are used as a stack, from ``free`` up."""

    def __init__(self, codes: dict[Function, jit.Code], worth_a_thread: int) -> None:
        self.codes, self.worth_a_thread = codes, worth_a_thread
        self.places: dict[Var, _Pointer] = {}
        self.registers = self.threads = 1

    def pointer(self, at: routine.Address) -> _Pointer:
        register, offset = self.places[at.array]
        return _Pointer(register, offset + at.offset * at.array.dtype.itemsize)

    def threads_for(self, tiles: int, work: int) -> int:
        threads = min(tiles, 1 + work // self.worth_a_thread)
        self.threads = max(self.threads, threads)
        return threads

    def body(self, steps: Sequence[Step], arena: Arena, base: _Pointer, free: int) -> list[int]:
        for array, offset in arena.offsets.items():
            self.places[array] = _Pointer(base.register, base.offset + offset)
        words: list[int] = []
        for position, step in enumerate(steps):
            if isinstance(step, Task):
                operands = self.call(step, free)
            else:
                offset, size, arenas = arena.inner[position]
                start = _Pointer(base.register, base.offset + offset)
                operands = self.loop(step, arenas, start, size, free)
            words += [len(operands) + 1, *operands]
        return words + _END

    def call(self, task: Task, free: int) -> list[int]:
        self.registers = max(self.registers, free + len(task.buffers))
        pairs = [number for at in task.buffers for number in self.pointer(at)]
        threads = self.threads_for(task.tiles, task.work)
        table = self.codes[task.function].address, task.tiles, threads
        return [Op.CALL, free, len(task.buffers), *pairs, *table, *task.numbers]

    def loop(
        self, loop: Loop, arenas: list[Arena], start: _Pointer, size: int, free: int
    ) -> list[int]:
        base, points = _Pointer(free, 0) if loop.parallel else start, []
        for register, (array, first, step, alternates) in enumerate(loop.cursors, free + 1):
            stride, mask = step * array.dtype.itemsize, 1 if alternates else -1
            points += [7, Op.POINT, register, *self.pointer(first), stride, mask]
            self.places[array] = _Pointer(register, 0)
        inner = free + 1 + len(loop.cursors)
        self.registers = max(self.registers, inner)
        bodies = [points + self.body(*pair, base, inner) for pair in zip(loop.bodies, arenas)]
        if not loop.parallel:
            trips = _WORK_BETWEEN_POLLS // (loop.work // loop.trips + _WORK_OF_A_TRIP)
            return [Op.LOOP, loop.trips, (1 << trips.bit_length()) - 1, *bodies[0]]
        table = team().block, loop.trips, self.threads_for(loop.trips, loop.work)
        last = len(bodies[0]) if bodies[1:] else 0
        words = [word for body in bodies for word in body]
        return [Op.PARALLEL, *table, self.registers, free, *start, size, last, *words]


class _Launcher:
    def __init__(
        self, arguments: Sequence[Var], steps: Sequence[Step], codes: dict[Function, jit.Code]
    ) -> None:
        self._team, self._codes = team(), codes  # which keep the code in memory
        work, count = sum(step.work for step in steps), len(arguments)
        busy = work > 4 * _WORTH_A_THREAD
        writer = _Writer(codes, _WORTH_A_WAITING_THREAD if busy else _WORTH_A_THREAD)
        writer.places = {var: _Pointer(i, 0) for i, var in enumerate(arguments)}
        cores = _threads.cores()
        arena = Arena(steps, arguments, cores)
        words = writer.body(steps, arena, _Pointer(count, 0), count + 1)
        header = count + 1, max(writer.registers, count + 1), work > _WORTH_THE_GIL
        self._script = np.array([*header, *words], np.int64)
        self._size = arena.size
        self._most_threads = min(writer.threads, cores) if arena.inner else writer.threads

    def __call__(self, arguments: Sequence[Any]) -> bool:
        crew = NO_CREW
        if self._most_threads > 1:
            crew = self._team.crew(min(self._most_threads, _threads.count()) - 1)
        arena = _pool.aligned(self._size) if self._size else NO_CREW  # any array will do
        return self._team.run((self._script, crew, *arguments, arena)) == _FAILED
