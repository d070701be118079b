"""Memory planning: a routine's temporaries share one block, reused as their lifetimes end."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from dualcast.extend import Var, routine
from dualcast_numpy._native.steps import Step, Task, addresses, bodies
from dualcast_numpy._pool import LINE, PAGE, STAGGER

#: Keeps the planning of a very long routine linear.
_GAPS_TRIED = 256


def _arrays(step: Step) -> Iterator[Var]:
    """The arrays that a step uses at any depth, except the cursors that it defines."""
    yield from (at.array for at in addresses(step))
    if isinstance(step, Task):
        return
    own = {cursor.array for cursor in step.cursors}
    for body in bodies(step):
        yield from (array for inner in body for array in _arrays(inner) if array not in own)


class _Space:
    """A first-fit allocator of offsets, which grows at the top if no gap is large enough."""

    def __init__(self) -> None:
        self.size = self._top = 0
        #: In order. None touches another, or the top.
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> tuple[int, int]:
        size = -(-size // LINE) * LINE + STAGGER * (size >= PAGE)
        for index, (start, end) in enumerate(self._gaps[:_GAPS_TRIED]):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] * (start + size < end)
                return start, start + size
        self._top += size
        self.size = max(self.size, self._top)
        return self._top - size, self._top

    def give_back(self, span: tuple[int, int]) -> None:
        (start, end), gaps = span, self._gaps
        if start == end:
            return
        index = bisect.bisect_left(gaps, span)
        if index < len(gaps) and gaps[index][0] == end:
            end = gaps.pop(index)[1]
        if index and gaps[index - 1][1] == start:
            index -= 1
            start = gaps.pop(index)[0]
        if end == self._top:
            self._top = start
        else:
            gaps.insert(index, (start, end))


class Arena:
    """The offsets of the temporaries of some steps. The ``known`` arrays are placed elsewhere.

    A temporary belongs to the innermost body that holds all its uses. Each body of a control step
    has an arena inside this one: one for each of ``threads``, if the step is parallel.
    """

    def __init__(self, steps: Sequence[Step], known: Collection[Var], threads: int) -> None:
        self.offsets: dict[Var, int] = {}
        #: By the position of a control step: where its bodies' arenas start, how far apart those
        #: of two threads are, and those arenas.
        self.inner: dict[int, tuple[int, int, list[Arena]]] = {}
        starting, ending = _lifetimes(steps, known)
        space, spans, visible = _Space(), {}, {*known}.union(*starting.values())
        for position, step in enumerate(steps):
            for array in starting[position]:
                spans[array] = space.take(math.prod(array.shape) * array.dtype.itemsize)
                self.offsets[array] = spans[array][0]
            if not isinstance(step, Task):
                outer = visible.intersection(_arrays(step)) | {c.array for c in step.cursors}
                trips = step.trips if isinstance(step, routine.Loop) and step.parallel else 0
                # One thread runs all of a parallel loop's trip, and any loops in it.
                arenas = [Arena(b, outer, 1 if trips else threads) for b in bodies(step)]
                size = max((arena.size for arena in arenas), default=0)
                copies = min(threads, trips or 1)
                span = space.take(size * copies)
                self.inner[position] = span[0], size * (copies > 1), arenas
                space.give_back(span)
            for array in ending[position]:
                space.give_back(spans[array])
        self.size: int = space.size


def _lifetimes(
    steps: Sequence[Step], known: Collection[Var]
) -> tuple[dict[int, list[Var]], dict[int, list[Var]]]:
    """By position, the temporaries of these steps that are first used there, and last used."""
    first: dict[Var, int] = {}
    last: dict[Var, int] = {}
    for position, step in enumerate(steps):
        for array in _arrays(step):
            if array not in known:
                first.setdefault(array, position)
                last[array] = position
    starting, ending = defaultdict(list), defaultdict(list)
    named = {at.array for step in steps for at in addresses(step)}  # and not only inside a body
    for array, position in first.items():
        if last[array] > position or array in named:
            starting[position].append(array)
            ending[last[array]].append(array)
    return starting, ending
