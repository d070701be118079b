"""Context variables and locks that stay consistent after Ctrl-C or a fork."""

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


class setting:  # a class, since this is entered for single operations
    """A block in which a context variable has this value."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


def new_lock() -> threading.RLock:
    """A reentrant lock that Ctrl-C cannot leave held, if it is taken by a ``with`` statement."""
    return InterruptSafeLock()


def lock_before_fork() -> threading.RLock:
    """A lock that a fork waits for, so that a child never inherits it held by another thread.

    A fork acquires these locks newest first. To avoid deadlock, take them in that order too.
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
