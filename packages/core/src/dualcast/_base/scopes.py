"""What belongs to a running call, and must outlast neither an interrupt nor a fork."""

from __future__ import annotations

import os
import threading
from contextvars import ContextVar
from typing import Any, TypeVar

from dualcast._base.bytecode.versions import InterruptSafeLock

T = TypeVar("T")

#: The context variables that a call sets for a while.
SCOPED: list[ContextVar[Any]] = []


def scoped(name: str, default: T) -> ContextVar[T]:
    """A context variable that gets its old value back when a transform fails, wherever it does."""
    SCOPED.append(variable := ContextVar(name, default=default))
    return variable


def new_lock() -> threading.RLock:
    """A reentrant lock that Ctrl-C cannot leave held, if it is taken by a ``with`` statement."""
    return InterruptSafeLock()


def lock_before_fork() -> threading.RLock:
    """A lock that a fork waits for, so that no child inherits it from a thread that it lacks.

    A fork takes the newest first, so whoever holds one may wait only for older ones.
    """
    lock = new_lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


#: Held while a library is imported or code is built. A child that was forked in the middle of
#: another thread's import would wait for that import for ever.
fork_lock = lock_before_fork()
