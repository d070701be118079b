"""A lowered routine: its leaves have become tasks, each one launch of a native function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from dualcast.extend import ArrayType, Var, routine
from dualcast_numpy._native.builder import IRFunction
from dualcast_numpy._native.operations import DType

#: A loop checks for a cancellation after about this much work: some tens of times a second.
_WORK_BETWEEN_POLLS, _WORK_OF_A_TRIP = 1 << 30, 1 << 10
#: The work that is assumed for code with a ``while`` loop.
ENDLESS = 1 << 40


class Task(NamedTuple):
    """One launch of a native function, which the runtime calls once for each tile."""

    function: IRFunction
    #: The sizes and strides in its table, after the runtime's own words.
    numbers: list[int]
    #: Any thread may run any tile, in any order.
    tiles: int
    #: The rough cost of all tiles, in the units of ``Kernel.cost``.
    work: int
    buffers: tuple[routine.Address, ...]


class NativeNest(NamedTuple):
    """A nest as one function, with the bodies that it has the driver run."""

    function: IRFunction
    #: The sizes in its table.
    numbers: list[int]
    work: int
    buffers: tuple[routine.Address, ...]
    cursors: tuple[routine.Cursor, ...]
    bodies: list[list[Step]]


#: Lowering keeps a routine's control steps, and puts lowered steps in their bodies.
Control: TypeAlias = routine.Loop
Step: TypeAlias = Task | Control | NativeNest


def visit(step: routine.Step, visitor: Any) -> Any:
    """Gives a step to the visitor's method for its kind: ``call``, ``product`` or ``loop``."""
    return getattr(visitor, type(step).__name__.lower())(step)


def addresses(step: Step) -> tuple[routine.Address, ...]:
    """What a step refers to, leaving aside the steps in it."""
    return step.buffers if isinstance(step, (Task, NativeNest)) else routine.addresses(step)


def bodies(step: Control | NativeNest) -> list[Any]:
    if isinstance(step, NativeNest):
        return step.bodies
    return [body for body in (step.body, step.last) if body is not None]


def with_bodies(step: Control, body: Any, last: Any = None) -> Control:
    return step._replace(body=body, last=last)


def work_of(step: Step) -> int:
    """An estimate, in the units of ``Kernel.cost``."""
    if isinstance(step, (Task, NativeNest)):
        return step.work
    return step.trips * sum(map(work_of, bodies(step)[0]))


def poll_mask(loop: Control) -> int:
    """The trips whose numbers have all these bits set check for a cancellation."""
    trips = _WORK_BETWEEN_POLLS // (work_of(loop) // loop.trips + _WORK_OF_A_TRIP)
    return (1 << trips.bit_length()) - 1


def temporary(size: int, dtype: DType) -> routine.Address:
    """A new array, which the arena will place on a cache line. It may hold anything at first."""
    return routine.Address(Var(ArrayType((size,), dtype)))


def tasks_in(steps: Sequence[Step]) -> Iterator[Task | NativeNest]:
    """The steps that have a function, at any depth."""
    for step in steps:
        if isinstance(step, (Task, NativeNest)):
            yield step
        if not isinstance(step, Task):
            yield from (task for body in bodies(step) for task in tasks_in(body))
