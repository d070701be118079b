"""Recycled memory for large arrays. Page faults on fresh memory can cost more than a kernel."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np

#: Below this size the C allocator recycles memory well enough.
SMALLEST_BYTES = 1 << 16
#: A routine with fewer bytes of temporaries is too quick for their alignment to matter.
_WORTH_ALIGNING = 1 << 12
_BYTE = np.dtype(np.uint8)
_LINE, _PAGE, _HUGE_PAGE = 64, 4096, 2 << 20


class _Block(NamedTuple):
    size: int
    address: int
    memory: Any


class _Lease:
    """The base of a pooled array and so of all its views. When it dies, nothing uses the block."""

    __slots__ = ("__array_interface__", "block", "pool")

    def __init__(self, pool: Pool, block: _Block, shape: tuple[int, ...], dtype: Any) -> None:
        self.pool, self.block = pool, block
        data = (block.address, False)
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": data,
        }

    def __del__(self) -> None:
        self.pool.give_back(self.block)


class Pool:
    def __init__(self, most_idle_bytes: int) -> None:
        self.most_idle_bytes, self.idle_bytes = most_idle_bytes, 0
        #: The idle blocks of each size. The size that was returned last comes last.
        self._idle: dict[int, list[_Block]] = {}
        self._returned: deque[_Block] = deque()
        self._lock = threading.Lock()
        self._offsets = itertools.count(0, 5 * _LINE)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_BYTES:
            return np.empty(shape, dtype)
        step = 1 << size.bit_length() - 4  # eight sizes to an octave, so that near ones share
        size = -(-size // step) * step
        lease = _Lease(self, self._take(size) or self._allocate(size), shape, dtype)
        # NumPy would refuse to make the lease's own array writable again, but not a view of it.
        return np.asarray(lease)[...]

    def give_back(self, block: _Block) -> None:
        # The garbage collector can call this at any moment, even while this thread has the lock.
        self._returned.append(block)
        if self._lock.acquire(blocking=False):
            try:
                self._shelve()
            finally:
                self._lock.release()

    def after_fork(self) -> None:
        self._lock, self._idle, self.idle_bytes = threading.Lock(), {}, 0

    def _take(self, size: int) -> _Block | None:
        if not self._lock.acquire(blocking=False):  # a signal handler must not wait for itself
            return None
        try:
            self._shelve()
            return self._pop(size) if size in self._idle else None
        finally:
            self._lock.release()

    def _shelve(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if block.size <= self.most_idle_bytes:
                blocks = self._idle[block.size] = self._idle.pop(block.size, [])
                blocks.append(block)
                self.idle_bytes += block.size
        while self.idle_bytes > self.most_idle_bytes:
            self._pop(next(iter(self._idle)))

    def _empty_shelves(self) -> None:
        if self._lock.acquire(blocking=False):
            self._idle, self.idle_bytes = {}, 0
            self._lock.release()

    def _pop(self, size: int) -> _Block:
        block = self._idle[size].pop()
        if not self._idle[size]:
            del self._idle[size]
        self.idle_bytes -= size
        return block

    def _allocate(self, size: int) -> _Block:
        # NumPy asks for huge pages, but gets only those that lie wholly inside its allocation.
        page = _HUGE_PAGE if size >= _HUGE_PAGE else _PAGE
        try:
            memory = np.empty(size + _PAGE + page, np.uint8)
        except MemoryError:
            self._empty_shelves()
            memory = np.empty(size + _PAGE + page, np.uint8)
        start = memory.ctypes.data + -memory.ctypes.data % page
        # Blocks start on different lines of a page, so that streams do not fight for cache sets.
        return _Block(size, start + next(self._offsets) % _PAGE, memory)


def _most_idle_bytes() -> int:
    """What is kept while no array uses it: an eighth of the memory that the process may have."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(ValueError, OSError), open("/sys/fs/cgroup/memory.max") as file:
        limits.append(int(file.read()))  # a container's own
    return min(limits, default=4 << 30) // 8


_pool = Pool(_most_idle_bytes())
empty = _pool.empty


def aligned(size: int) -> Any:
    """Bytes for a routine's temporaries. Unless they are few, they start on a cache line."""
    if size > _WORTH_ALIGNING:
        return empty((max(size, SMALLEST_BYTES),), _BYTE)
    return np.empty(size, _BYTE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.after_fork)
