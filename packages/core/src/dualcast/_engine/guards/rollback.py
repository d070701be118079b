"""Undoes what a function does to the Python objects that it can reach."""

from __future__ import annotations

import collections
import io
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from dualcast._base.libraries import package_of
from dualcast._engine.guards.guard import Guard, same_items
from dualcast._engine.guards.host_generators import rewinder
from dualcast._engine.guards.reach import same
from dualcast._engine.guards.slots import MISSING
from dualcast._engine.snapshots import same_bits

#: Modules whose objects talk to another process or thread, which cannot be undone.
_CHANNELS = {"queue", "_queue", "multiprocessing", "socket", "sqlite3"}


def _is_channel(thing: Any) -> bool:
    if issubclass(type(thing), io.IOBase):
        return thing is not sys.stdout and thing is not sys.stderr
    return package_of(type(thing)) in _CHANNELS


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    if isinstance(container, dict):
        for key in container.keys() - items:
            del container[key]
    elif isinstance(container, list | set | collections.deque):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)


class Rollback(Guard):
    """A snapshot that can be put back: variables, attributes, containers, arrays and generators."""

    def __init__(self, roots: Iterable[Any]) -> None:
        super().__init__(roots)
        self._rewinds = [rewinder(generator) for _, generator in self.reach.generators]
        self.is_possible = self.holds() and not any(map(_is_channel, self.reach.objects()))

    def undo(self) -> bool:
        """Restore the snapshot, and return whether that has fully succeeded."""
        for rewind in self._rewinds:
            rewind()
        if self.holds():
            return True
        for _, container, items in self._containers:
            if not same_items(items, container):
                _refill(container, items)
        for slot in self._slots:
            is_pandas = type(slot.holder).__module__.startswith("pandas")
            if slot.value is not MISSING and not is_pandas and not same(slot.value, slot.get()):
                slot.put(slot.value)
        for _, array, copy in self._arrays:
            if type(array) is np.ndarray and not same_bits(copy, array):
                array[...] = copy
        return self.holds()
