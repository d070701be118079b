"""One block of memory on a card that holds the temporaries of every plan.

Plans can share it, since a card's work runs in order and no temporary outlives its call.
"""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Collection

from dualcast.extend import BackendError, workgroup
from dualcast_cupy._card import Card

#: As CUDA aligns an allocation, so that cuBLAS picks the same kernels.
_ALIGNMENT = 256
#: A plan whose temporaries take more than this share of the card allocates them on each call.
_LARGEST_SHARE = 1 / 32

_newest: weakref.WeakValueDictionary[Card, Workspace] = weakref.WeakValueDictionary()


class Workspace:
    """It is freed with the last plan that uses it."""

    def __init__(self, size: int, card: Card) -> None:
        self.size, self.memory = size, card.allocate(size)


def workspace(size: int, card: Card) -> Workspace:
    """At least so many bytes. Raises a ``BackendError`` if that is too many to keep."""
    most, found = int(card.bytes * _LARGEST_SHARE), _newest.get(card)
    if size > most:
        raise BackendError(f"a workspace may take only {most} bytes", "allocate on each call")
    if found is None or found.size < size:
        # Older plans keep the older blocks. Doubling bounds those by the size of the newest.
        size = max(size, _ALIGNMENT, min(2 * found.size, most) if found else 0)
        found = _newest[card] = Workspace(size, card)
    return found


def layout(plan: workgroup.LaunchPlan, copied: Collection[int]) -> tuple[dict[int, int], int]:
    """The offsets of the temporaries and of the ``copied`` buffers, and the bytes that all take.

    A temporary goes in the first gap that fits it, among those that are alive with it.
    """
    offsets: dict[int, int] = {}
    alive: list[tuple[int, int]] = []
    total = 0

    def place(number: int) -> None:
        nonlocal total
        size, start = -(-plan.buffers[number].size // _ALIGNMENT) * _ALIGNMENT, 0
        for first, end in alive:
            if first - start >= size:
                break
            start = end
        bisect.insort(alive, (start, start + size))
        offsets[number], total = start, max(total, start + size)

    for number in copied:
        place(number)
    if alive:
        alive = [(0, total)]
    for new, dead in plan.lifetimes():
        for number in new:
            place(number)
        for number in dead:
            del alive[bisect.bisect_left(alive, (offsets[number],))]
    return offsets, total
