"""A ``try`` that was written for plain numbers must not hide an error that only tracing causes.

Its handler would give a result, and a derivative, of steps that NumPy never takes.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

from dualcast._base.errors import DualcastError, is_users, refusals

#: Code that names one of these catches it on purpose.
_OUR_NAMES = frozenset({"DualcastError", "TracingError", "NoRuleError"})


def hiding_nothing(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, and raise afterwards if the user's code has caught a refusal."""
    outer = refusals.get()
    made: list[DualcastError] = []
    token = refusals.set(made)
    try:
        result = function(*args, **kwargs)
        _require_uncaught(made)
        return result
    except Exception as error:
        if not any(isinstance(each, DualcastError) for each in (error, error.__cause__)):
            _require_uncaught(made)  # what follows a handler that should not have run
        raise
    finally:
        refusals.reset(token)
        if outer is not None:  # an enclosing function may yet catch one
            outer += made
        made.clear()  # their tracebacks lead back to this frame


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
