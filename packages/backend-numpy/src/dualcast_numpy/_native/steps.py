"""A routine once its code is written: launches of native functions, and loops over those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast.extend import ArrayType, Var, routine
from dualcast_numpy._native.builder import Function
from dualcast_numpy._native.operations import DType

#: A loop looks for a cancellation after about this much work: some tens of times a second.
_WORK_BETWEEN_POLLS, _WORK_OF_A_TRIP = 1 << 30, 1 << 10


class Task(NamedTuple):
    """One launch."""

    function: Function
    #: Its table, after the runtime's own words.
    numbers: list[int]
    #: Any thread may run any tile, in any order.
    tiles: int
    #: The rough cost of all tiles, in the units of ``Kernel.cost``.
    work: int
    buffers: tuple[routine.Address, ...]


class Loop(NamedTuple):
    trips: int
    cursors: tuple[routine.Cursor, ...]
    #: One, or two if the last trip has its own.
    bodies: tuple[Sequence[Step], ...]
    parallel: bool

    @property
    def work(self) -> int:
        return self.trips * sum(step.work for step in self.bodies[0])

    @property
    def poll_mask(self) -> int:
        """The trips whose numbers have all these bits look for a cancellation."""
        trips = _WORK_BETWEEN_POLLS // (self.work // self.trips + _WORK_OF_A_TRIP)
        return (1 << trips.bit_length()) - 1


Step: TypeAlias = Task | Loop


def temporary(size: int, dtype: DType) -> routine.Address:
    """A new array, which the arena will place on a cache line. It may hold anything at first."""
    return routine.Address(Var(ArrayType((size,), dtype)))


def tasks_in(steps: Sequence[Step]) -> Iterator[Task]:
    for step in steps:
        if isinstance(step, Task):
            yield step
        else:
            yield from (task for body in step.bodies for task in tasks_in(body))
