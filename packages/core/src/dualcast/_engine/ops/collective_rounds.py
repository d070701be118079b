"""Keeps MPI processes in step when one of them runs some work a second time.

The engine reruns pure work for reasons that depend on a process's own data: a NaN in the plain
backward sweep, or a failed check in compiled code. The other processes do not, so a rerun must not
repeat a collective operation (a *round* of communication).
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from dualcast._base.scopes import scoped, setting

#: Set during work whose values may be thrown away, and so must not reach another process.
tentative: ContextVar[bool] = scoped("tentative", False)


class NotTentatively(BaseException):
    """Abandons tentative work. It passes through custom rules, which may catch any Exception."""


class _RoundResults:
    """The results of the rounds so far, and how many of them the present run has used."""

    def __init__(self) -> None:
        self.results: list[Any] = []
        self.position = 0


_journal: ContextVar[_RoundResults | None] = scoped("journal", None)


@contextlib.contextmanager
def rewindable() -> Iterator[Callable[[], None]]:
    """Gives ``rewind()``, after which the block's rounds repeat their results without running."""
    journal = _journal.get() or _RoundResults()
    start = journal.position

    def rewind() -> None:
        journal.position = start

    with setting(_journal, journal):
        yield rewind


def once(communicate: Callable[[], Any]) -> Any:
    """The result of one round: from ``communicate``, or from the record after a rewind."""
    if tentative.get():
        raise NotTentatively
    journal = _journal.get()
    if journal is None:
        return communicate()
    if journal.position == len(journal.results):
        journal.results.append(communicate())
    journal.position += 1
    return journal.results[journal.position - 1]
