"""How much memory is available. LLVM ends the process if it runs out, so check beforehand."""

from __future__ import annotations

import contextlib
import mmap
import os

from dualcast_numpy import _cgroups

#: A thread's stack, and the heap that the C library reserves for it.
FOR_A_THREAD = 160 << 20
FOR_LLVM = 256 << 20


def in_all() -> int:
    """The bytes that the process may have."""
    limits = _cgroups.memory_limits()
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(ImportError):
        import resource

        caps = (resource.getrlimit(cap)[0] for cap in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [cap for cap in caps if cap > 0]  # as ulimit and batch systems set them
    return min(limits, default=4 << 30)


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
