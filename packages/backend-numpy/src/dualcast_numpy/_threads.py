"""How many threads kernels may use, and starting one."""

from __future__ import annotations

import os
import threading

from dualcast.extend import ArgumentError, fork_lock
from dualcast_numpy import _cgroups

_AMPLE_STACK = 8 << 20


def cores() -> int:
    """How many cores the process may run on, and has the quota to keep busy."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([found or 1, *_cgroups.cpu_limits()])


def count() -> int:
    """How many threads a kernel may use, the calling one included."""
    setting = os.environ.get("DUALCAST_NUM_THREADS", "").strip()
    if not setting:
        return cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentError(
            f"DUALCAST_NUM_THREADS is {setting!r}, which is not a positive whole number",
            "set it to 1 or more, or unset it to use every core that this process may run on",
        )
    return min(int(setting), cores())


def start(thread: threading.Thread) -> None:
    """Start a thread with an ample stack, however small a one the program has set for its own."""
    with fork_lock:
        chosen = threading.stack_size(_AMPLE_STACK)  # it cannot be read without being set
        try:
            threading.stack_size(max(chosen, _AMPLE_STACK))
            thread.start()
        finally:
            threading.stack_size(chosen)
