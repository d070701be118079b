"""Detects an error of tracing that the user's ``try``, or compiled code, has swallowed.

A handler that was written for plain numbers would give a result, and a derivative, of steps that
NumPy never takes. Compiled code may drop an error too: SciPy's ``brentq`` takes a failed
``float(y)`` for -1 and calls back into Python with our error still pending. CPython then drops it
at some attribute lookup, which may fail as well.
"""

from __future__ import annotations

from types import FrameType

from dualcast._base.bytecode.except_clauses import catching_classes
from dualcast._base.errors import DualcastError, refusals
from dualcast._base.libraries import is_users

#: Code that names one of these is taken to catch it on purpose, if there is no ``except`` clause to
#: read, as in ``with suppress(...)``.
_OUR_NAMES = frozenset({"DualcastError", "TracingError", "NoRuleError"})


class SwallowedErrorCheck:
    """A block that raises at its end if the user's code has caught an error of tracing in it."""

    def __enter__(self) -> None:
        self._outer = refusals.get()
        self._made: list[DualcastError] = []
        self._token = refusals.set(self._made)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        refusals.reset(self._token)
        try:
            # Another error may only follow from a handler that should not have run.
            if error is None or _is_unrelated(error):
                _require_uncaught(self._made)
        finally:
            if self._outer is not None:  # an enclosing function may yet catch one
                self._outer += self._made
            self._made.clear()  # their tracebacks lead back to here


def _is_unrelated(error: BaseException) -> bool:
    is_ours = isinstance(error, DualcastError) or isinstance(error.__cause__, DualcastError)
    return isinstance(error, Exception) and not is_ours


def _swallowing_frame(error: DualcastError) -> FrameType | None:
    """The user's frame that caught an error, or called what did, unless that was on purpose."""
    if (entry := error.__traceback__) is None:
        return None
    frame, classes = entry.tb_frame, None
    if is_users(frame):
        classes = catching_classes(frame, entry.tb_lasti, error)
    elif frame.f_code.co_name == "__float__":
        # Compiled code has dropped it, or, as for ndarray[i] = t, raised another in its place.
        while frame.f_back and not is_users(frame):
            frame = frame.f_back
    if classes is None:
        is_meant = not _OUR_NAMES.isdisjoint(frame.f_code.co_names)
    else:
        is_meant = any(issubclass(kind, DualcastError) for kind in classes)
    return frame if is_users(frame) and not is_meant else None


def _require_uncaught(errors: list[DualcastError]) -> None:
    for error in errors:
        if frame := _swallowing_frame(error):
            error.add_note(
                f"{frame.f_code.co_name} caught this, or called code that did. Plain numbers do "
                "not raise it. To handle it on purpose, catch dc.TracingError or dc.NoRuleError."
            )
            raise error
