"""``strict``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import copy_context
from typing import Any

import numpy as np

from dualcast._base.errors import StrictError
from dualcast._strict.watching import NAN_FIX, is_strict, setting
from dualcast._trace.recovery import recover


class _Handler:
    """NumPy calls it when plain arrays make a NaN. It has one handler for all kinds of error."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, kind: str, flags: int) -> None:
        if kind == "invalid value":
            raise StrictError("an operation on plain NumPy values makes a NaN", NAN_FIX)
        self._previous(kind, flags)

    def write(self, message: str) -> None:
        self._previous.write(message)


@contextlib.contextmanager
def strict() -> Iterator[None]:
    """Raise :class:`StrictError`, with the line at fault, in place of a NaN or a convention.

    It raises for the first operation that makes a NaN from operands that have none, and for the
    first one at which a derivative that is being taken is NaN or does not exist: a tie in a
    comparison, a maximum or a sort; ``abs`` or a norm at 0; a power of 0; a solver that starts
    converged. A branch that is not taken does not count.

    It holds in this thread only. Functions that were compiled before are traced again, and
    derivatives are much slower, so it is for finding faults.
    """
    before = copy_context()
    try:
        with setting(is_strict, True), np.errstate(invalid="call", call=_Handler(np.geterrcall())):
            yield
    except KeyboardInterrupt as error:  # it may have come between those blocks' steps
        recover(before, error)
        raise
