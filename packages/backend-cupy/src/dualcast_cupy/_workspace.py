"""Lays out a plan's temporaries in one block of memory, its *workspace*."""

from __future__ import annotations

import bisect
from collections.abc import Collection

from dualcast.extend import workgroup

#: As CUDA aligns an allocation, so that cuBLAS picks the same kernels.
_ALIGNMENT = 256


def laid_out(plan: workgroup.LaunchPlan, copied: Collection[int]) -> tuple[dict[int, int], int]:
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
