"""Detects a change in anything that a function can read, which makes its trace stale."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.trees import Opaque, flatten
from dualcast._engine.boundary import is_array, lower
from dualcast._engine.guards.reach import Reach, is_atom, same
from dualcast._engine.guards.slots import MISSING, Slot, identity_test
from dualcast._engine.handles import Traced
from dualcast._engine.snapshots import same_bits

#: After this many checks a guard generates code for a faster one, unless it has too many slots.
_CHECKS_TO_COMPILE, _MOST_COMPILED = 8, 20_000


def _contents(array: Any) -> np.ndarray[Any, Any]:
    if isinstance(array, (np.ndarray, np.void)) or not is_array(array):
        return np.asarray(array)
    return np.asarray(on_host(lower(array)))


def same_items(old: tuple[Any, ...], container: Any) -> bool:
    return len(old) == len(container) and all(map(same, old, container))


def _is_constant(value: Any) -> bool:
    return not any(issubclass(type(leaf), (Traced, Opaque)) for leaf in flatten(value)[0])


def _is_filled(slot: Slot) -> bool:
    """Whether a place that was empty now holds a constant."""
    value = slot.get()
    return (
        slot.value is MISSING or (slot.value is None and issubclass(type(value), np.ndarray))
    ) and _is_constant(value)


def _is_extended(container: Any, old: tuple[Any, ...]) -> bool:
    """Whether a mapping has only gained constants."""
    if not isinstance(container, Mapping):
        return False
    keys = tuple(container)
    new = [container[key] for key in keys[len(old) :]]
    return same_items(old, keys[: len(old)]) and _is_constant(new)


class Guard:
    """A snapshot of all that the roots can read, within limits on containers and arrays."""

    def __init__(
        self, roots: Iterable[Any], longest: float = math.inf, most_bytes: float = math.inf
    ) -> None:
        self.reach = reach = Reach(roots, longest)
        self._slots, self._containers = list(reach.slots.values()), reach.containers
        self._arrays = [
            (name, array, np.array(_contents(array)))
            for name, array in reach.arrays
            if type(array) is not Resident  # it never changes, so it need not leave its device
            and getattr(array, "nbytes", most_bytes) <= most_bytes
        ]
        self._checks = 0
        self._untouched: Callable[[], bool] = bool  # gives False, until there is a quick test

    def forget_effects(self) -> None:
        """Stop watching the counters and logs that have changed since the snapshot.

        When a function changes them while it is traced, they are effects and not inputs, and
        watching them would retrace it for ever.
        """
        self._slots = [slot for slot in self._slots if not self._is_counter(slot)]
        self._containers = [entry for entry in self._containers if not self._is_log(*entry)]

    def forget_memos(self) -> None:
        """Stop watching the caches that have been filled with constants since the snapshot."""
        self._slots = [slot for slot in self._slots if not _is_filled(slot)]
        self._containers = [entry for entry in self._containers if not _is_extended(*entry[1:])]

    def _is_log(self, name: str, container: Any, old: tuple[Any, ...]) -> bool:
        """A container that has changed, and that the code only appends to or counts in."""
        uses = self.reach.surplus[name]
        if same_items(old, container):
            return False
        if isinstance(container, Mapping):
            return uses <= 1 and all(type(container[k]) is int for k in container if k not in old)
        if len(container) == len(old):
            return uses <= 1 and all(type(item) is int for item in container)
        return uses <= 0

    def _is_counter(self, slot: Slot) -> bool:
        """An int that has changed, and that the code loads only in order to store it again."""
        # In d["n"] += 1 the key appears once, as a string.
        allowed = 0 if slot.is_named else 1
        changed = type(slot.value) is int and not same(slot.value, slot.get())
        if slot.is_named and slot.name not in self.reach.surplus:  # a library counts, and may look
            return False
        return changed and self.reach.surplus[slot.name] <= allowed

    def replaced(self) -> set[int]:
        """The ids of the objects that would have to come back for the guard to hold again."""
        gone = {id(s.value) for s in self._slots if not is_atom(s.value) and s.get() is not s.value}
        for _, container, items in self._containers:
            gone |= {id(x) for x in items if not is_atom(x)} - set(map(id, container))
        return gone - {id(MISSING)}

    def compared(self) -> dict[str, int]:
        """The bytes that each check compares, by name, of arrays that could be arguments."""
        parts = self.reach.sparse_parts
        return {name: copy.nbytes for name, array, copy in self._arrays if id(array) not in parts}

    def change(self) -> str | None:
        """The name of something that has changed, if anything has."""
        if not self._untouched() and (name := self._rebound()) is not None:
            return name
        for name, array, copy in self._arrays:
            if not same_bits(copy, _contents(array)):
                return name
        # An iterator's position cannot be read, so it may always have changed.
        return self.reach.iterators[0] if self.reach.iterators else None

    def _rebound(self) -> str | None:
        """The name of a slot or a container that differs by more than an equal number or text."""
        self._checks += 1
        size = len(self._slots) + len(self._containers)
        if self._checks == _CHECKS_TO_COMPILE and size <= _MOST_COMPILED:
            self._untouched = identity_test(self._slots, [entry[1:] for entry in self._containers])
        for slot in self._slots:
            value = slot.get()
            if value is not slot.value and not same(slot.value, value):
                return slot.name
        for name, container, items in self._containers:
            if not same_items(items, container):
                return name
        return None

    def holds(self) -> bool:
        return self.change() is None
