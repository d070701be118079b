"""``strict``: the context manager that turns on the checks of ``_checks/strict``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import copy_context
from typing import Any

import numpy as np

from dualcast._base.errors import StrictError
from dualcast._base.scopes import setting
from dualcast._checks.strict.operations import NAN_FIX, is_strict
from dualcast._engine.state.interrupts import recover


class _NanHandler:
    """NumPy calls it when plain arrays make a NaN. It has one handler for all kinds of error."""

    def __init__(self, previous: Any, mode: Any) -> None:
        self._previous, self._mode = previous, mode

    def undone(self) -> np.errstate:
        """NumPy's settings from outside every ``strict``."""
        if isinstance(self._previous, _NanHandler):
            return self._previous.undone()
        return np.errstate(invalid=self._mode, call=self._previous)

    def __call__(self, kind: str, flags: int) -> None:
        if kind == "invalid value":
            raise StrictError("an operation on plain NumPy values makes a NaN", NAN_FIX)
        self._previous(kind, flags)

    def write(self, message: str) -> None:
        self._previous.write(message)


@contextlib.contextmanager
def strict(on: bool = True) -> Iterator[None]:
    """Raise :class:`StrictError`, with the line at fault, in place of a NaN or a convention.

    It raises for the first operation that makes a NaN from operands that have none, and for the
    first one at which a derivative that is being taken is NaN or does not exist: a tie in a
    comparison, a maximum or a sort; ``abs`` or a norm at 0; a power of 0; a solver that starts
    converged. A branch that is not taken does not count.

    It holds in this thread only. Functions that were compiled before are traced again, and
    derivatives are much slower, so it is for finding faults.

    Args:
        on: False turns off even the default checks, for a shortcut at ``==``, a search, a solver
            that has stopped too soon and the residual of a ``root``. Slopes are then those of the
            steps that ran.
    """
    before, handler = copy_context(), np.geterrcall()
    if on:
        errors = np.errstate(invalid="call", call=_NanHandler(handler, np.geterr()["invalid"]))
    else:
        errors = handler.undone() if isinstance(handler, _NanHandler) else np.errstate()
    try:
        with setting(is_strict, True if on else None), errors:
            yield
    except KeyboardInterrupt as error:  # it may have come between those blocks' steps
        recover(before, error)
        raise
