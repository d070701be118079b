"""Errors that say what happened, where in the user's code, and what to write instead."""

from __future__ import annotations

import linecache
import sys
import warnings
from contextvars import ContextVar
from types import FrameType
from typing import Any

from dualcast._base.libraries import is_users
from dualcast._base.scopes import scoped


def user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame that belongs to the user, and its distance from our caller."""
    frame: FrameType | None = sys._getframe(1)
    depth = 0
    while frame and not is_users(frame):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def describe_line(filename: str, line: int) -> str:
    """``file:line``, followed by the source text where there is one."""
    text = linecache.getline(filename, line).strip()
    return f"{filename}:{line}: {text}" if text else f"{filename}:{line}"


#: Set while an operation that was staged earlier is transformed or run: the line that staged it.
staged_line: ContextVar[str | None] = scoped("staged_line", None)


def user_line() -> str:
    """The line of the user's code that is running now."""
    if line := staged_line.get():
        return line
    frame, _ = user_frame()
    return describe_line(frame.f_code.co_filename, frame.f_lineno) if frame else "an unknown line"


class DualcastError(Exception):
    """The base of every error that dualcast raises: a cause, the user's line and a fix."""

    def __init__(self, cause: str = "", fix: str | None = None, where: str | None = None) -> None:
        if fix is None:
            cause, fix, where = _restated(str(cause))
        self.cause, self.fix, self.where = cause, fix, where or user_line()
        super().__init__(f"{cause}\n  at {self.where}\n  Fix: {fix}")
        if isinstance(self, (TracingError, NoRuleError)) and (made := refusals.get()) is not None:
            made.append(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.fix, self.where), self.__dict__


#: Where set, it collects each refusal: an error that only tracing, not plain numbers, causes.
refusals: ContextVar[list[DualcastError] | None] = scoped("refusals", None)


def _restated(message: str) -> tuple[str, str, str]:
    """The cause, fix and line of our error, when a library raises ``type(error)(message)``."""
    rest, found, fix = message.rpartition("\n  Fix: ")
    cause, _, where = rest.rpartition("\n  at ")
    if found and cause:
        return cause, fix, where
    # f2py drops the text of the error that its conversion of an argument met.
    where = user_line()
    for first in reversed(refusals.get() or ()):
        if first.where == where:
            return f"{message}: {first.cause}", first.fix, where
    return message, "give that call plain arrays and numbers, or declare a rule for it", where


class ArgumentError(DualcastError, ValueError):
    """An argument has a value that the function does not accept."""


class ShapeError(DualcastError, ValueError):
    """Shapes or tree structures do not fit together."""


class DTypeError(DualcastError, TypeError):
    """A value has a type that cannot be used here."""


class IntOverflowError(DTypeError, OverflowError):
    """A traced Python int has outgrown the machine integer that stands for it."""


class IndexingError(DualcastError, IndexError):
    """An index or an axis is out of range."""


class TracingError(DualcastError, TypeError):
    """A traced value was used in a way that would lose its derivative or its meaning."""


class UnknownValueError(TracingError):
    """Python asked for the value of an array that has none yet, as under ``jit`` or ``vmap``."""


class EscapedTracerError(DualcastError, RuntimeError):
    """A traced value was used after its transform had returned."""


class NoRuleError(DualcastError, TypeError, NotImplementedError):
    """A function has no derivative rule, or no implementation for traced arrays."""


class StateError(DualcastError, RuntimeError):
    """State was read or written in a way that has no single meaning."""


class StrictError(DualcastError, FloatingPointError):
    """A slope would be wrong. Inside ``strict()``, also a NaN or a slope that is a convention."""


class BackendError(DualcastError, RuntimeError):
    """A backend is missing or failed, or arrays are on different devices."""


class HostOnlyError(BackendError, NoRuleError):
    """Code that needs arrays on the host was given a device's."""


class PerformanceWarning(UserWarning):
    """The result is right, but it came by a slow path."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line."""
    _, depth = user_frame()
    warnings.warn(message, category, stacklevel=depth + 1)


def warn_slow(message: str) -> None:
    warn(message, PerformanceWarning)
