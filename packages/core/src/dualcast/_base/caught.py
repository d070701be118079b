"""A ``try`` that was written for plain numbers must not hide an error that only tracing causes.

Its handler would give a result, and a derivative, of steps that NumPy never takes.
"""

from __future__ import annotations

from types import FrameType

from dualcast._base.errors import DualcastError, is_users, refusals

#: Code that names one of these catches it on purpose.
_OUR_NAMES = frozenset({"DualcastError", "TracingError", "NoRuleError"})


class HidingNothing:
    """A block that raises at its end if the user's code has caught a refusal in it."""

    def __enter__(self) -> None:
        self._outer = refusals.get()
        self._made: list[DualcastError] = []
        self._token = refusals.set(self._made)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        refusals.reset(self._token)
        try:
            # Another error may only follow from a handler that should not have run.
            if error is None or _is_foreign(error):
                _require_uncaught(self._made)
        finally:
            if self._outer is not None:  # an enclosing function may yet catch one
                self._outer += self._made
            self._made.clear()  # their tracebacks lead back to here


def _is_foreign(error: BaseException) -> bool:
    is_ours = isinstance(error, DualcastError) or isinstance(error.__cause__, DualcastError)
    return isinstance(error, Exception) and not is_ours


def _catcher(error: DualcastError) -> FrameType | None:
    """The outermost frame that an error got to."""
    if error.__traceback__ is None:
        return None
    frame = error.__traceback__.tb_frame
    # For ndarray[i] = t, NumPy hands its caller another error in the place of ours.
    return frame.f_back if frame.f_code.co_name == "__float__" else frame


def _require_uncaught(errors: list[DualcastError]) -> None:
    for error in errors:
        frame = _catcher(error)
        if frame and is_users(frame) and _OUR_NAMES.isdisjoint(frame.f_code.co_names):
            error.add_note(
                f"{frame.f_code.co_name} caught this, which plain numbers do not raise. "
                "To handle it on purpose, catch dc.TracingError or dc.NoRuleError by name."
            )
            raise error
