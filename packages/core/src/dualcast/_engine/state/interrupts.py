"""Cleans up after Ctrl-C, where ``with`` and ``finally`` cannot.

Ctrl-C can come between any two steps, such as just before a block's ``__exit__`` starts. That would
leave a level or a frame in place, and all later code would run inside it.
"""

from __future__ import annotations

import contextlib
import functools
from contextvars import Context, copy_context
from typing import Any, cast

import numpy as np

from dualcast._base.libraries import module_of
from dualcast._base.scopes import SCOPED
from dualcast._base.tracebacks import entries_of, shorten
from dualcast._base.types import F
from dualcast._engine.state.cells import release_abandoned


def recovering(function: F) -> F:
    """Decorator for public entry points: however the call fails, no transform is left running.

    The traceback is cut down to the user's frames, too.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        before = copy_context()
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            recover(before, error)
            raise

    return cast(F, wrapper)


def recover(before: Context, error: BaseException) -> None:
    """Go back to the context in which a call began that has now raised, and tidy its traceback."""
    _close_blocks(error)
    for variable in SCOPED:
        if (value := before.run(variable.get)) is not variable.get():
            variable.set(value)
    if isinstance(error, KeyboardInterrupt):  # np.errstate has the same gap
        np.seterr(**before.run(np.geterr))
        np.seterrcall(before.run(np.geterrcall))
    release_abandoned()
    shorten(error)


def _close_blocks(error: BaseException) -> None:
    """End the generators behind our ``with`` blocks now, and not when the traceback dies."""
    for entry in entries_of(error):
        if entry.tb_frame.f_globals is vars(contextlib):
            generator: Any = getattr(entry.tb_frame.f_locals.get("self"), "gen", None)
            frame = getattr(generator, "gi_frame", None)
            if frame and module_of(frame).startswith("dualcast."):
                generator.close()
