"""Private copies of arrays that the user can still change."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._backend.places import Resident
from dualcast._backend.registry import backend_of
from dualcast._base.types import Value
from dualcast._engine.levels import Tracer

#: Up to this size a copy is cheaper than any bookkeeping to avoid it.
SMALL_BYTES = 1 << 14


def private(value: Value) -> Value:
    """A copy that no other code refers to. An immutable value is returned as it is."""
    if isinstance(value, (Tracer, np.generic)):
        return value
    if type(value) is np.ndarray and value.nbytes <= SMALL_BYTES:
        return value.copy()
    if type(value) is Resident and not value.place.native:
        return value
    return backend_of([value]).copy(value)


def same_bits(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    """Equality under which NaN equals itself and the two zeros differ."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= SMALL_BYTES or a.dtype.kind not in "biuf" or a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


def unrepeated(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view with length 1 along each axis that only repeats one element."""
    return array[tuple(slice(0, 1) if step == 0 else slice(None) for step in array.strides)]


class Snapshots:
    """Copies constants as they are used, but only once while their contents stay the same.

    A loop that multiplies by the same matrix a thousand times then holds one copy of it.
    """

    def __init__(self) -> None:
        self._copies: dict[tuple[Any, ...], np.ndarray[Any, Any]] = {}

    def take(self, value: Value) -> Value:
        if not isinstance(value, np.ndarray) or value.nbytes <= SMALL_BYTES:
            return private(value)
        if 0 in value.strides:
            return np.broadcast_to(self.shared(unrepeated(value)), value.shape)
        return self.shared(value)

    def shared(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """A copy that is the same object for as long as the array's contents are the same."""
        place = (array.__array_interface__["data"][0], array.shape, array.strides)
        copy = self._copies.get(place)
        if copy is None or not same_bits(copy, array):
            copy = self._copies[place] = private(array)
        return copy
