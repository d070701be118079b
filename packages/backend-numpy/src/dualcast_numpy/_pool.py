"""A memory pool for large arrays. Page faults on fresh memory can cost more than a kernel."""

from __future__ import annotations

import itertools
import math
import weakref
from collections import OrderedDict, defaultdict
from typing import Any, NamedTuple

import numpy as np

from dualcast_numpy import _memory_limits

#: Below this size the C allocator recycles memory well enough.
SMALLEST_BYTES = 1 << 16
#: A routine with fewer bytes of temporaries is too quick for their alignment to matter.
_WORTH_ALIGNING = 1 << 12
_BYTE = np.dtype(np.uint8)
LINE, PAGE, _HUGE_PAGE = 64, 4096, 2 << 20
#: Large arrays start this far apart within a page, so that they do not fight for cache sets.
STAGGER = 5 * LINE


class _Allocation(NamedTuple):
    size: int
    address: int
    memory: Any


class _Lease:
    """The base of a pooled array and so of all its views. When it dies, nothing uses the block."""

    __slots__ = ("__array_interface__", "__weakref__", "block")

    def __init__(self, block: _Allocation, shape: tuple[int, ...], dtype: Any) -> None:
        self.block = block
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (block.address, False),
        }


class ArrayPool:
    """Keeps the blocks that it lent most recently, up to ``most_bytes`` in use or idle.

    A block comes back by a weak reference's built-in callback. Python code there would swallow a
    Ctrl-C. Each step on the containers is atomic, so there is no lock for a signal handler to wait
    on, or for an interrupt or a fork to leave held.
    """

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.kept_bytes = most_bytes, 0
        #: Each block, by a weak reference to its lease, from the least recently lent.
        self._kept: OrderedDict[weakref.ref[_Lease], _Allocation] = OrderedDict()
        #: For each size, the references whose leases have died.
        self._idle: defaultdict[int, list[weakref.ref[_Lease]]] = defaultdict(list)
        self._offsets = itertools.count(0, STAGGER)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_BYTES:
            return np.empty(shape, dtype)
        step = 1 << size.bit_length() - 4  # eight size classes to each power of two
        size = -(-size // step) * step
        lease = _Lease(self._take(size) or self._allocate(size), shape, dtype)
        if size <= self.most_bytes:
            self._kept[weakref.ref(lease, self._idle[size].append)] = lease.block
            self.kept_bytes += size
        # NumPy would refuse to make the lease's own array writable again, but not a view of it.
        return np.asarray(lease)[...]

    def _take(self, size: int) -> _Allocation | None:
        idle = self._idle[size]
        while idle:
            try:
                block = self._kept.pop(idle.pop())
            except LookupError:  # it was evicted, or another thread was quicker
                continue
            self.kept_bytes -= size
            return block
        return None

    def _shrink_to(self, most_bytes: int) -> None:
        """Evict the oldest blocks. One that is in use is freed with its last view."""
        try:
            while self.kept_bytes > most_bytes:
                size = self._kept.popitem(last=False)[1].size
                self.kept_bytes -= size
        except KeyError:
            self.kept_bytes = 0

    def _allocate(self, size: int) -> _Allocation:
        if size <= self.most_bytes:
            self._shrink_to(self.most_bytes - size)
        # NumPy asks for huge pages, but gets only those that lie wholly inside its allocation.
        page = _HUGE_PAGE if size >= _HUGE_PAGE else PAGE
        try:
            memory = np.empty(size + PAGE + page, _BYTE)
        except MemoryError:
            self._shrink_to(-1)
            memory = np.empty(size + PAGE + page, _BYTE)
        start = memory.ctypes.data + -memory.ctypes.data % page
        return _Allocation(size, start + next(self._offsets) % PAGE, memory)


#: The bytes that the process may have.
MEMORY = _memory_limits.in_all()
_pool = ArrayPool(MEMORY // 8)
empty = _pool.empty


def aligned(size: int) -> Any:
    """Bytes for a routine's temporaries. Unless they are few, they start on a cache line."""
    if size > _WORTH_ALIGNING:
        return empty((max(size, SMALLEST_BYTES),), _BYTE)
    return np.empty(size, _BYTE)
