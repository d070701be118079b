"""How many threads kernels may use."""

from __future__ import annotations

import os

from dualcast.extend import ArgumentError


def cores() -> int:
    """How many cores the process may run on."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return found or 1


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
