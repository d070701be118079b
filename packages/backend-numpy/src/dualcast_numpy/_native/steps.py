"""A routine once its code is written: launches of native functions, and loops over those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast.extend import ArrayType, Var, routine
from dualcast_numpy._native.builder import Function
from dualcast_numpy._native.operations import DType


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
