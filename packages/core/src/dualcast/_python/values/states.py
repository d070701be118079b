"""The abstract interpreter's states, and how they merge where control flow joins.

Numbers merge by ``select`` (if-conversion). States that differ in anything else (a function, None,
the length of a tuple) stay apart and go on separately, until the difference is overwritten or dead.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dualcast._base.bytecode.decode import Program
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import can_merge, chosen
from dualcast._python.values.models import (
    UNBOUND,
    CannotLift,
    Item,
    LocalClosureCell,
    Outside,
    leaves,
    numbers_in,
    skeleton,
    with_numbers,
)
from dualcast._python.values.paths import Path

_MOST_APART = 64


class CallFrame(NamedTuple):
    """What all states of one call share."""

    program: Program
    #: The function whose globals the code has.
    owner: Outside
    #: Whether it is the user's code, and so a place that an error can point to.
    users: bool
    #: In a generator, what folds each value into the total, which is kept as the last variable.
    step: Item
    #: The closure cells that were there before the call.
    outer_nonlocals: frozenset[LocalClosureCell]


@dataclass
class PathState:
    """Some of the elements, at one instruction of one call."""

    path: Path
    index: int
    variables: list[Item]
    stack: list[Item]
    #: The contents of the closure cells of this call and of all that enclose it.
    nonlocals: dict[LocalClosureCell, Item]

    def moved(self, path: Path, index: int) -> PathState:
        return PathState(
            path, index, self.variables.copy(), self.stack.copy(), self.nonlocals.copy()
        )

    def returning(self, result: Item) -> PathState:
        """The outcome of a call on this path: a state with only the result on its stack."""
        return PathState(self.path, 0, [], [result], self.nonlocals)

    def pop(self, count: int) -> list[Item]:
        start = len(self.stack) - count
        items, self.stack[start:] = self.stack[start:], []
        return items

    def forget(self, frame: CallFrame) -> None:
        """Unbind dead variables, so that they do not prevent a merge."""
        program = frame.program
        for slot in range(len(program.names)):
            if not program.live[self.index] >> slot & 1:
                self.variables[slot] = UNBOUND
        if program.live_cells is not None:
            live = program.live_cells[self.index]
            variables = enumerate(self.variables)
            held = [x for i, x in variables if live >> i & 1 or type(x) is not LocalClosureCell]
            needed = self.closed_over([*held, *self.stack, *frame.outer_nonlocals])
            self.nonlocals = {c: x if c in needed else UNBOUND for c, x in self.nonlocals.items()}

    def closed_over(self, items: Iterable[Item]) -> set[LocalClosureCell]:
        """The closure cells that some items refer to, directly or through other closure cells."""
        found: set[LocalClosureCell] = set()
        pending = list(items)
        while pending:
            for leaf in leaves(pending.pop()):
                if isinstance(leaf, LocalClosureCell) and leaf not in found:
                    found.add(leaf)
                    pending.append(self.nonlocals.get(leaf))
        return found

    def _parts(self) -> dict[Hashable, Item]:
        parts: dict[Hashable, Item] = dict(enumerate(self.variables))
        parts.update({("stack", depth): item for depth, item in enumerate(self.stack)})
        parts.update(self._cells())
        return parts

    def _cells(self) -> list[tuple[LocalClosureCell, Item]]:
        return sorted(self.nonlocals.items(), key=lambda entry: entry[0].serial)

    def skeleton(self) -> Hashable:
        return tuple([(place, skeleton(item)) for place, item in self._parts().items()])

    def numbers(self) -> dict[Hashable, Item]:
        """Every number in the state, by its place."""
        parts = self._parts().items()
        return {(place, i): x for place, item in parts for i, x in enumerate(numbers_in(item))}

    def with_numbers(self, path: Path, numbers: Sequence[Item]) -> PathState:
        remaining = iter(numbers)
        variables = [with_numbers(item, remaining) for item in self.variables]
        stack = [with_numbers(item, remaining) for item in self.stack]
        cells = {cell: with_numbers(item, remaining) for cell, item in self._cells()}
        return PathState(path, self.index, variables, stack, cells)


def merged(cx: LiftContext, states: Sequence[PathState]) -> list[PathState]:
    """As few states as can stand for these, which are all at one instruction."""
    if len(states) < 2:
        return list(states)
    groups: dict[Hashable, list[PathState]] = {}
    for state in states:
        groups.setdefault(state.skeleton(), []).append(state)
    result = [state for group in groups.values() for state in _merged_group(cx, group)]
    if len(result) > _MOST_APART:
        raise CannotLift("its variables hold too many different types, depending on the element")
    return result


def _merged_group(cx: LiftContext, states: list[PathState]) -> list[PathState]:
    apart: list[PathState] = []
    while len(states) > 1:
        first = _siblings(cx, states)
        both = _merged_pair(cx, states[first], states[first + 1])
        if both is not None:
            states[first : first + 2] = [both]
            continue
        last = states.pop()
        for position in reversed(range(len(states))):
            both = _merged_pair(cx, states[position], last)
            if both is not None:
                states[position] = both
                break
        else:
            apart.insert(0, last)
    return states + apart


def _siblings(cx: LiftContext, states: Sequence[PathState]) -> int:
    """The two sides of one ``if`` merge first, so that the selects nest as the source does."""
    for first in reversed(range(len(states) - 1)):
        a, b = states[first].path, states[first + 1].path
        if cx.scope.paths.either(a, b).size < min(a.size, b.size):
            return first
    return len(states) - 2


def _merged_pair(cx: LiftContext, a: PathState, b: PathState) -> PathState | None:
    pairs: list[tuple[Any, Any]] = list(zip(a.numbers().values(), b.numbers().values()))
    if not all(can_merge(cx, x, y) for x, y in pairs):
        return None
    paths = cx.scope.paths
    condition = paths.separator(a.path, b.path)
    numbers = [chosen(cx, condition, x, y) for x, y in pairs]
    return a.with_numbers(paths.either(a.path, b.path), numbers)
