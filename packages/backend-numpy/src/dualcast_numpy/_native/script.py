"""Encodes a lowered routine as a script: the bytecode that ``driver`` defines and interprets."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from dualcast.extend import Var, routine
from dualcast_numpy._native import jit
from dualcast_numpy._native.arena import Arena
from dualcast_numpy._native.builder import IRFunction
from dualcast_numpy._native.driver import NestWord, Opcode
from dualcast_numpy._native.steps import (
    Control,
    NativeNest,
    Step,
    Task,
    bodies,
    poll_mask,
    visit,
    work_of,
)


def _instruction(op: Opcode, *operands: int) -> list[int]:
    return [len(operands) + 2, op, *operands]


class _Pointer(NamedTuple):
    register: int
    offset: int


class ScriptWriter:
    """Writes one script. Registers are used as a stack, from ``free`` up."""

    def __init__(self, codes: dict[IRFunction, jit.LoadedCode], worth_a_thread: int) -> None:
        self.codes, self.worth_a_thread = codes, worth_a_thread
        self.places: dict[Var, _Pointer] = {}
        #: The most registers, and the most threads, that any instruction so far can use.
        self.registers = self.threads = 1

    def script(
        self, arguments: Sequence[Var], steps: Sequence[Step], arena: Arena, releases_gil: bool
    ) -> list[int]:
        """The words of a script whose arrays are the arguments, and then the arena's memory."""
        self.places = {var: _Pointer(i, 0) for i, var in enumerate(arguments)}
        self.registers = count = len(arguments) + 1
        words = self.body(steps, arena, _Pointer(len(arguments), 0), count)
        return [count, self.registers, releases_gil, *words]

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
                words += self.task(step, free)
            else:
                offset, size, arenas = arena.inner[position]
                start = _Pointer(base.register, base.offset + offset)
                if isinstance(step, NativeNest):
                    words += self.nest(step, arenas, start, free)
                else:
                    words += self.control(step, arenas, start, size, free)
        return words + _instruction(Opcode.END)

    def buffers(self, addresses: Sequence[routine.Address], free: int) -> list[int]:
        self.registers = max(self.registers, free + len(addresses))
        return [free, len(addresses), *(n for at in addresses for n in self.pointer(at))]

    def task(self, task: Task, free: int) -> list[int]:
        threads = self.threads_for(task.tiles, task.work)
        table = self.codes[task.function].address, task.tiles, threads
        return _instruction(Opcode.CALL, *self.buffers(task.buffers, free), *table, *task.numbers)

    def nest(self, step: NativeNest, arenas: list[Arena], start: _Pointer, free: int) -> list[int]:
        self.places |= {c.array: _Pointer(i, 0) for i, c in enumerate(step.cursors, free)}
        inner = free + len(step.cursors)
        buffers = self.buffers(step.buffers, inner)
        words = [self.body(*pair, start, inner) for pair in zip(step.bodies, arenas)]
        first = len(NestWord) + len(words) + len(step.numbers)
        *distances, _ = itertools.accumulate(map(len, words), initial=first)
        functions = (
            self.codes[step.function].address,
            *map(jit.runtime_address, ("follow", "escape")),
        )
        table = *functions, free, *distances, *step.numbers
        return _instruction(Opcode.NEST, *buffers, *table, *itertools.chain(*words))

    def control(
        self, step: Control, arenas: list[Arena], start: _Pointer, size: int, free: int
    ) -> list[int]:
        """Writes the step's bodies, each of which begins by moving the cursors, and then itself."""
        base, points = _Pointer(free, 0) if step.parallel else start, []
        for register, (array, first, stride, alternates) in enumerate(step.cursors, free + 1):
            distance, mask = stride * array.dtype.itemsize, 1 if alternates else -1
            points += _instruction(Opcode.POINT, register, *self.pointer(first), distance, mask)
            self.places[array] = _Pointer(register, 0)
        inner = free + 1 + len(step.cursors)
        self.registers = max(self.registers, inner)
        words = [points + self.body(*pair, base, inner) for pair in zip(bodies(step), arenas)]
        return visit(step, _ControlInstruction(self, words, start, size, free))


class _ControlInstruction(NamedTuple):
    """A control visitor that gives the instruction for a step whose ``bodies`` are written."""

    writer: ScriptWriter
    bodies: list[list[int]]
    #: Where the bodies' temporaries start, and how far apart those of two threads are.
    start: _Pointer
    size: int
    #: A register that the instruction may use.
    free: int

    def loop(self, loop: routine.Loop) -> list[int]:
        writer, bodies, start, size, free = self
        if not loop.parallel:
            return _instruction(Opcode.LOOP, loop.trips, poll_mask(loop), *bodies[0])
        threads = writer.threads_for(loop.trips, work_of(loop))
        table = jit.runtime_address("block"), loop.trips, threads
        last = len(bodies[0]) if bodies[1:] else 0
        words = [word for body in bodies for word in body]
        fields = writer.registers, free, *start, size, last
        return _instruction(Opcode.PARALLEL, *table, *fields, *words)
