"""The helper threads. They sleep until a launch offers them work, and never block a caller."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from dualcast.extend import ArgumentError

#: A waiting caller wakes this often, in case a signal went to another thread.
_NAP_SECONDS = 0.05


def count() -> int:
    """How many threads a kernel may use, the calling one included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    setting = os.environ.get("DUALCAST_NUM_THREADS", "").strip()
    if not setting:
        return cores or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentError(
            f"DUALCAST_NUM_THREADS is {setting!r}, which is not a positive whole number",
            "set it to 1 or more, or unset it to use every core that this process may run on",
        )
    return min(int(setting), cores or 1)


class Job:
    """A call that helpers may join in. Its caller does whatever work they do not get to."""

    def __init__(self, function: Callable[[Any], object], argument: Any) -> None:
        self._call: tuple[Callable[[Any], object], Any] | None = function, argument
        self._returned: queue.SimpleQueue[None] = queue.SimpleQueue()

    def offer(self, helpers: int) -> None:
        team = _team
        if team.size < helpers:
            team.grow(helpers)
        for _ in range(min(helpers, team.size)):
            team.jobs.put(self)

    def wait(self) -> None:
        """Sleep until a helper has returned, or for a short while."""
        with contextlib.suppress(queue.Empty):
            self._returned.get(timeout=_NAP_SECONDS)

    def withdraw(self) -> None:
        """Let go of the argument. Helpers that come later find nothing to do."""
        self._call = None

    def join_in(self) -> None:
        call = self._call
        if call is not None:
            call[0](call[1])
            self._returned.put(None)


class _Team:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.size = 0
        self._lock = threading.RLock()

    def grow(self, size: int) -> None:
        # Where no more threads can be had, as at shutdown, callers work with those there are.
        with self._lock, contextlib.suppress(RuntimeError):
            while self.size < size:
                name = f"dualcast-{self.size + 1}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self.size += 1

    def _serve(self) -> None:
        while True:
            self.jobs.get().join_in()


_team = _Team()


def _forget_team() -> None:
    global _team
    _team = _Team()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_team)
