"""Context variables and locks that stay consistent after Ctrl-C or a fork."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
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


@contextlib.contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """A block in which a context variable has this value."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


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
