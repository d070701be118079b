"""Notices a change in anything that a function can read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dualcast._backend.registry import backend_of
from dualcast._trace.boundary import is_array
from dualcast._trace.reach import Reach, Slot, same
from dualcast._trace.snapshots import same_bits


def _contents(array: Any) -> np.ndarray[Any, Any]:
    if isinstance(array, np.ndarray) or not is_array(array):
        return np.asarray(array)
    return backend_of([array]).to_numpy(array)


def _same_items(old: tuple[Any, ...], container: Any) -> bool:
    return len(old) == len(container) and all(map(same, old, container))


def _is_log(old: tuple[Any, ...], container: Any) -> bool:
    """Whether a container has changed as a record of calls does."""
    if _same_items(old, container):
        return False
    if isinstance(container, Mapping):
        return all(type(container[key]) is int for key in container if key not in old)
    return len(container) > len(old) or all(type(item) is int for item in container)


class Guard:
    """A snapshot of all that the roots can read."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.reach = reach = Reach(roots)
        self._slots, self._containers = list(reach.slots.values()), reach.containers
        self._arrays = [(name, array, np.array(_contents(array))) for name, array in reach.arrays]

    def forget_effects(self) -> None:
        """Stop watching the counters and logs that have changed since the snapshot.

        When a function changes them while it is traced, they are effects and not inputs, and
        watching them would retrace it for ever.
        """
        self._slots = [slot for slot in self._slots if not self._is_counter(slot)]
        self._containers = [entry for entry in self._containers if not _is_log(entry[2], entry[1])]

    def _is_counter(self, slot: Slot) -> bool:
        """An int that has changed, and that the code loads only in order to store it again."""
        # In d["n"] += 1 the key appears once, as a string.
        allowed = 0 if slot.is_named else 1
        changed = type(slot.value) is int and not same(slot.value, slot.get())
        return changed and self.reach.surplus[slot.name] <= allowed

    def compared(self) -> dict[str, int]:
        """The bytes that each check compares, by the name of the array."""
        return {name: copy.nbytes for name, _, copy in self._arrays}

    def change(self) -> str | None:
        """The name of something that has changed, if anything has."""
        for slot in self._slots:
            value = slot.get()
            if value is not slot.value and not same(slot.value, value):
                return slot.name
        for name, container, items in self._containers:
            if not _same_items(items, container):
                return name
        for name, array, copy in self._arrays:
            if not same_bits(copy, _contents(array)):
                return name
        return None

    def holds(self) -> bool:
        return self.change() is None
