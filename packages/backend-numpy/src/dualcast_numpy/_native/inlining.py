"""Compiles a long loop of small steps as one function, with its kernels inlined.

Interpreting a script costs tens of nanoseconds a launch, which is more than a small kernel takes.
Here each kernel's table is a constant too, so that LLVM removes its loops and fixes its masks.
The arithmetic is the same, and the number of trips remains a run-time argument.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dualcast.extend import Var, routine
from dualcast_numpy._native.builder import I64, PTR, Builder, Passes, Value, int64
from dualcast_numpy._native.runtime import Status, data, number, polling_loop, stop_unless_done
from dualcast_numpy._native.steps import (
    Control,
    Step,
    Task,
    bodies,
    poll_mask,
    visit,
    work_of,
)

#: Fewer trips would not repay compiling code that serves only one loop.
_FEWEST_TRIPS = 1 << 8
#: If a launch does more work than this, in the units of ``Kernel.cost``, its overhead is small.
_MOST_WORK_OF_A_LAUNCH = 1 << 15
#: LLVM's time grows faster than the size of a function.
_MOST_LAUNCHES = 64


def inlined(step: Control, repeats: int) -> Control | Task:
    """The step as one task, if that pays when the loops around it run it ``repeats`` times.

    Inner steps are inlined first, so a whole nest can become one task.
    """
    inside = [each for body in bodies(step) for each in body]
    if step.parallel or not are_worth_inlining(inside, repeats * step.trips):
        return step
    inliner = _Inliner(step, inside)
    visit(step, inliner)
    inliner.b.ret(Status.DONE)
    return Task(
        inliner.b.finish()._replace(passes=Passes.ALL),
        inliner.numbers,
        1,
        work_of(step),
        inliner.buffers,
    )


def are_worth_inlining(steps: Sequence[Step], times: int) -> bool:
    tasks = [step for step in steps if isinstance(step, Task) and step.tiles == 1]
    if times < _FEWEST_TRIPS or not 0 < len(tasks) == len(steps) <= _MOST_LAUNCHES:
        return False
    return sum(map(work_of, tasks)) <= len(tasks) * _MOST_WORK_OF_A_LAUNCH


def write_inlined(
    b: Builder, tasks: Sequence[Any], places: Mapping[Var, Value], thread: Value
) -> None:
    """The code of tasks that :func:`are_worth_inlining`, whose arrays start at these places."""
    for task in tasks:
        table = b.stack_words([int64(n) for n in (0, task.tiles, 1, *task.numbers)])
        own = [_advanced(b, places[at.array], at.array, at.offset) for at in task.buffers]
        stop_unless_done(b, b.inline(task.function, table, b.stack_words(own), thread, int64(0)))


class _Inliner:
    """A control visitor that writes the function for one step, whose bodies hold only tasks."""

    def __init__(self, step: Control, tasks: Sequence[Task]) -> None:
        self.b = Builder(I64, PTR, PTR, PTR, I64)
        self.table, self.pointers, self.thread, _ = self.b.parameters
        moving = {cursor.array for cursor in step.cursors}
        self.fixed = {at.array: None for t in tasks for at in t.buffers if at.array not in moving}
        self.buffers = *map(routine.Address, self.fixed), *routine.addresses(step)
        self.numbers: list[int] = []
        self.places: dict[Var, Value] = {}

    def loop(self, loop: routine.Loop) -> None:
        b, cursors = self.b, loop.cursors
        numbers = [loop.trips, poll_mask(loop), *(cursor.step for cursor in cursors)]
        (trips, mask, *steps), starts = self.begin(numbers)
        with polling_loop(b, self.thread, trips, mask) as trip:
            for cursor, start, step in zip(cursors, starts, steps):
                moves = b.binary("and", trip, 1) if cursor.alternates else trip
                distance = b.mul(moves, step)
                self.places[cursor.array] = _advanced(b, start, cursor.array, distance)
            write_inlined(b, bodies(loop)[0], self.places, self.thread)

    def begin(self, numbers: list[int]) -> tuple[list[Value], list[Value]]:
        """Loads these numbers, as run-time arguments, and pointers to the step's own addresses."""
        b, self.numbers = self.b, numbers
        values = [number(b, self.table, i) for i in range(len(numbers))]
        pointers = [data(b, self.pointers, i) for i in range(len(self.buffers))]
        self.places.update(zip(self.fixed, pointers))
        return values, pointers[len(self.fixed) :]


def _advanced(b: Builder, pointer: Value, array: Var, count: Value | int) -> Value:
    return b.offset(pointer, f"[{array.dtype.itemsize} x i8]", count)
