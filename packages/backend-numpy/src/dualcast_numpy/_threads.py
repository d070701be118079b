"""How many threads kernels may use, and starting one."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from dualcast.extend import ArgumentError, fork_lock
from dualcast_numpy import _cgroups

_AMPLE_STACK = 8 << 20
#: What native code may take of the stack of any thread, and of the main one.
_SPARE_STACK, _SPARE_MAIN_STACK = 16 << 10, 512 << 10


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


def start(thread: threading.Thread, extra: int = 0) -> None:
    """Start a thread with an ample stack, however small a one the program has set for its own."""
    with fork_lock:
        chosen = threading.stack_size(_AMPLE_STACK)  # it cannot be read without being set
        try:
            threading.stack_size(max(chosen, _AMPLE_STACK + extra))
            thread.start()
        finally:
            threading.stack_size(chosen)


def with_stack(size: int, function: Callable[[Any], bool], argument: Any) -> bool:
    """Call a function that needs this much stack: on a new thread, unless this one has it."""
    is_main = size > _SPARE_STACK and threading.current_thread() is threading.main_thread()
    if size <= (_SPARE_MAIN_STACK if is_main else _SPARE_STACK):
        return function(argument)
    outcome: Future[bool] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(argument))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    start(thread, extra=1 << size.bit_length() + 4)
    try:
        return outcome.result()
    finally:  # even after Ctrl-C, since the caller owns memory that the function uses
        outcome.exception()
