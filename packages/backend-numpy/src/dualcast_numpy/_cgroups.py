"""The limits that a container or a batch system sets through Linux's control groups, v1 or v2."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator

_MEMBERSHIPS, _MOUNT = "/proc/self/cgroup", "/sys/fs/cgroup"


@functools.cache
def cpu_limits() -> list[int]:
    """Each quota of processor time that binds the process, in cores, rounded up."""
    limits = []
    for folder in _folders("cpu"):
        v1 = (os.path.join(folder, f"cpu.cfs_{part}_us") for part in ("quota", "period"))
        match _numbers(os.path.join(folder, "cpu.max")) or [n for p in v1 for n in _numbers(p)]:
            case [quota, period] if quota > 0:
                limits.append(-(-quota // period))
    return limits


def memory_limits() -> list[int]:
    """Each limit on memory that binds the process, in bytes."""
    names = "memory.max", "memory.limit_in_bytes"
    paths = [os.path.join(folder, name) for folder in _folders("memory") for name in names]
    return [limit for path in paths for limit in _numbers(path)]


def _folders(controller: str) -> Iterator[str]:
    """The process's groups and their ancestors. A container may have its own mounted at the top."""
    with contextlib.suppress(OSError, ValueError), open(_MEMBERSHIPS) as memberships:
        for line in memberships:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            if not controllers or controller in controllers.split(","):  # v2 names none
                top = os.path.join(_MOUNT, controller) if controllers else _MOUNT
                names = [name for name in path.split("/") if name]
                yield from (os.path.join(top, *names[:n]) for n in range(len(names) + 1))


def _numbers(path: str) -> list[int]:
    """The integers in a file. There are none if it is absent, or says "max" for no limit."""
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        return [int(word) for word in file.read().split()]
    return []
