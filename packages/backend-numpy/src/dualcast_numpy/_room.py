"""Asks beforehand for memory whose lack would end the process, as it does inside LLVM."""

from __future__ import annotations

import mmap

#: A thread's stack, and the heap that the C library reserves for it.
FOR_A_THREAD = 160 << 20
FOR_LLVM = 256 << 20


def exists(size: int) -> bool:
    """Whether this many bytes could be had now. No page is touched."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (OSError, MemoryError):
        return False
    return True


def require(size: int, doing: str) -> None:
    if not exists(size):
        raise MemoryError(
            f"{doing} needs about {size >> 20} MiB, which this process cannot get: free some "
            "arrays, or raise its limit (ulimit -v)"
        )
