"""The Python side of the thread pool: starts the helpers, and holds the native entry points."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from typing import Any

import numpy as np

from dualcast.extend import BackendError, fork_lock
from dualcast_numpy import _memory_limits, _pool, _threads
from dualcast_numpy._native import driver, jit
from dualcast_numpy._native.runtime import SCRATCH_BYTES, CrewWord, MailboxWord

#: A mailbox fills cache lines of its own, to avoid false sharing.
_MAILBOX_WORDS = 32

NO_CREW = np.zeros(len(CrewWord), np.int64)


def new_scratch() -> Any:
    memory = np.empty(SCRATCH_BYTES + _pool.LINE, np.uint8)
    return memory[-memory.ctypes.data % _pool.LINE :]


def _held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
    return lock


def _require_known_layout() -> None:
    probe = np.empty(1)
    if ctypes.c_void_p.from_address(id(probe) + driver.DATA_OFFSET).value != probe.ctypes.data:
        raise BackendError(
            "NumPy's arrays are not laid out in memory as native kernels expect",
            "use CPython with a released version of NumPy 2",
        )


class Team:
    """Helpers start when they are first wanted, and last as long as the process."""

    def __init__(self) -> None:
        _require_known_layout()
        run, serve = map(jit.runtime_address, ("run", "serve"))
        #: It is called with the GIL, and raises whatever a signal handler has raised meanwhile.
        self.run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)(run)
        self._serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(serve)
        #: The scratch buffers that no caller is using.
        self.scratches: list[Any] = []
        self._forget_helpers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._mailboxes: list[Any] = []
        self._crews = {0: NO_CREW}

    def crew(self, size: int) -> Any:
        """The array that lets a launch use this many helpers."""
        crew = self._crews.get(size)
        if crew is None:
            # Where no more threads can be had, as at shutdown, use the existing ones.
            with fork_lock, contextlib.suppress(RuntimeError, MemoryError):
                needed = _memory_limits.FOR_A_THREAD
                while len(self._mailboxes) < size and _memory_limits.exists(needed):
                    self._mailboxes.append(self._start_helper())
            addresses = [mailbox.ctypes.data for mailbox in self._mailboxes[:size]]
            crew = np.array([len(addresses), *addresses], np.uint64)
            if len(addresses) == size:  # or else the next call tries again
                self._crews[size] = crew
        return crew

    def _start_helper(self) -> Any:
        mailbox = np.zeros(_MAILBOX_WORDS, np.uint64)
        mailbox[MailboxWord.BELL], mailbox[MailboxWord.DONE] = _held_lock(), _held_lock()
        mailbox[MailboxWord.SHARE] = len(self._mailboxes) + 1
        scratch = new_scratch()
        mailbox[MailboxWord.SCRATCH] = scratch.ctypes.data
        # The helper never stops using them, not even while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((mailbox, scratch)))
        name, args = f"dualcast-{len(self._mailboxes) + 1}", (mailbox.ctypes.data,)
        _threads.start(threading.Thread(target=self._serve, name=name, args=args, daemon=True))
        return mailbox


_teams: list[Team] = []


def team() -> Team:
    """The process's one team."""
    with fork_lock:
        if not _teams:
            _teams.append(Team())
        return _teams[0]
