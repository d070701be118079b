"""A long loop of small steps as one function, with its kernels inlined.

Following a script costs tens of nanoseconds a launch, which is more than a small kernel takes.
Here each kernel's table is a constant too, so that LLVM removes its loops and fixes its masks.
The arithmetic is the same, and the number of trips remains a run-time argument.
"""

from __future__ import annotations

from dualcast.extend import Var, routine
from dualcast_numpy._native.builder import I64, PTR, Builder, Value, int64
from dualcast_numpy._native.runtime import Status, Table, data, stop_if_cancelled, word
from dualcast_numpy._native.steps import Loop, Task

#: Fewer trips would not repay code that serves only one loop.
_FEWEST_TRIPS = 1 << 12
#: Beside more work than this, in the units of ``Kernel.cost``, a trip's launches hardly count.
_MOST_WORK_OF_A_LAUNCH = 1 << 12
#: LLVM's time grows faster than the size of a function.
_MOST_LAUNCHES = 64


def inlined(loop: Loop, repeats: int) -> Loop | Task:
    """The loop as one launch, if that pays when the loops around it run it so often."""
    body = loop.bodies[0]
    tasks = [step for step in body if isinstance(step, Task) and step.tiles == 1]
    if (
        loop.parallel
        or repeats * loop.trips < _FEWEST_TRIPS
        or not 0 < len(tasks) == len(body) <= _MOST_LAUNCHES
        or loop.work > loop.trips * len(tasks) * _MOST_WORK_OF_A_LAUNCH
    ):
        return loop
    moving = {cursor.array for cursor in loop.cursors}
    fixed = dict.fromkeys(at.array for t in tasks for at in t.buffers if at.array not in moving)
    buffers = *map(routine.Address, fixed), *(cursor.start for cursor in loop.cursors)
    numbers = [loop.trips, loop.poll_mask, *(cursor.step for cursor in loop.cursors)]

    b = Builder(I64, PTR, PTR, PTR, I64)
    table, pointers, thread, _ = b.parameters
    trips, mask, *steps = (b.load(I64, word(b, table, len(Table) + i)) for i in range(len(numbers)))
    starts = [data(b, pointers, i) for i in range(len(buffers))]
    places = dict(zip(fixed, starts))
    with b.count(0, trips) as trip:
        for cursor, start, step in zip(loop.cursors, starts[len(fixed) :], steps):
            moves = b.binary("and", trip, 1) if cursor.alternates else trip
            places[cursor.array] = _advanced(b, start, cursor.array, b.binary("mul", moves, step))
        for task in tasks:
            _launch(b, task, places, thread)
        with b.when(b.compare("eq", b.binary("and", trip, mask), mask)):
            stop_if_cancelled(b, thread)
    b.ret(int(Status.DONE))
    return Task(b.finish(), numbers, 1, loop.work, buffers)


def _advanced(b: Builder, pointer: Value, array: Var, count: Value | int) -> Value:
    return b.offset(pointer, f"[{array.dtype.itemsize} x i8]", count)


def _launch(b: Builder, task: Task, places: dict[Var, Value], thread: Value) -> None:
    table = _on_the_stack(b, [int64(n) for n in (0, task.tiles, 1, *task.numbers)])
    pointers = [_advanced(b, places[at.array], at.array, at.offset) for at in task.buffers]
    status = b.inline(task.function, table, _on_the_stack(b, pointers), thread, int64(0))
    b.return_if(b.compare("ne", status, 0), status)


def _on_the_stack(b: Builder, values: list[Value]) -> Value:
    words = b.stack(I64, len(values))
    for index, value in enumerate(values):
        b.store(value, word(b, words, index))
    return words
