"""Detects Python side effects of a function that is traced once and then stands for many calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dualcast._base.errors import TracingError
from dualcast._engine.guards.guard import Guard
from dualcast._engine.guards.host_generators import generator_state
from dualcast._engine.guards.reach import Reach

#: An eager loop or vmap checks on every call, so it skips containers and arrays larger than these.
LONGEST_WATCHED, _MOST_BYTES_WATCHED = 256, 1 << 16


class HostDraws:
    """Notices a host random generator that advances while a function is traced."""

    def __init__(self, reach: Reach) -> None:
        self._states = [(name, g, generator_state(g)) for name, g in reach.generators]

    def advanced(self) -> str | None:
        """The name of a generator that has, if one has."""
        return next((name for name, g, state in self._states if generator_state(g) != state), None)

    def require_none(self, transform: str) -> None:
        if (name := self.advanced()) is not None:
            raise TracingError(
                f"the function drew from a host random generator ({name}) while {transform} "
                "traced it, so every call, step or lane would repeat those numbers",
                "draw from dc.random, or draw outside and pass the numbers as an argument",
            )


class Effects:
    """Notices what a loop body or a branch does in Python while it is traced."""

    def __init__(self, roots: Iterable[Any], transform: str) -> None:
        self._transform = transform
        self._guard = Guard(roots, LONGEST_WATCHED, _MOST_BYTES_WATCHED)
        self.reach = self._guard.reach
        self._draws = HostDraws(self.reach)

    def require_none(self) -> None:
        self._draws.require_none(self._transform)
        self.require_no_change()

    def require_no_change(self) -> None:
        self._guard.forget_effects()
        self._guard.forget_memos()
        change = self._guard.change()
        if change is not None:
            raise TracingError(
                f"the function changes {change!r}, but {self._transform} traces it once, whichever "
                "steps or branches then run",
                "return the new value (in the carry, for a loop), or keep it in a dc.State that "
                "is made beforehand",
            )
