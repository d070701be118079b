"""Takes dualcast's own frames out of the traceback of an error that is about the user's code.

Entry points call :func:`shorten` in an ``except`` block that ends in a bare ``raise``. Such a block
costs nothing until it is entered, and a bare ``raise`` does not put its own frame back.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from collections.abc import Sequence
from types import FrameType, TracebackType
from typing import TypeVar

from dualcast._base.errors import DualcastError
from dualcast._base.libraries import (
    CALLED_BY_US,
    OWN_PACKAGES,
    is_ours,
    module_of,
    package_of,
    top_package,
)

E = TypeVar("E", bound=BaseException)

#: Our modules that call a function on the user's behalf. An error that passes through one is
#: blamed on the frame that called it.
_RELAYS = (
    *("dualcast._python.adapt.", "dualcast._python.standins", "dualcast._numpy.scipy.linalg"),
    *("dualcast._numpy.namespace", "dualcast._numpy.ndarray.methods"),
    "dualcast._base.bytecode.rewriting",
)
#: These come from the user's files and settings: ``np.errstate``, or warnings that are errors.
_EXPECTED = (DualcastError, Warning, FloatingPointError, OSError)
_WRONG_CALL = re.compile(r"(\S+)\(\) (takes|missing|got) ")


def on_purpose(error: E) -> E:
    """Mark an exception that is no ``DualcastError``, but reports a mistake in the user's code."""
    vars(error)["_on_purpose"] = True
    return error


def shorten(error: BaseException) -> None:
    """Leave the user's frames in the traceback, unless ``error`` may be a fault in dualcast."""
    try:
        if os.environ.get("DUALCAST_FULL_TRACEBACKS", "") in ("", "0"):
            _shorten(error, set())
    except RecursionError:  # the stack has no room for this, and the error matters more
        pass


def _shorten(error: BaseException, seen: set[int]) -> None:
    entries = entries_of(error)
    if id(error) in seen or not _is_expected(error, [entry.tb_frame for entry in entries]):
        return
    seen.add(id(error))
    # Not by assignment, since the user's exception class may be a frozen dataclass.
    object.__setattr__(error, "__traceback__", _linked(_shown(entries)))
    object.__setattr__(error, "__context__", _context(error))
    _clear([entry.tb_frame for entry in entries if is_ours(entry.tb_frame)])
    for earlier in (error.__cause__, error.__context__):
        if earlier is not None:
            _shorten(earlier, seen)


def entries_of(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_dependency(frame: FrameType) -> bool:
    return package_of(frame) in CALLED_BY_US


def _raised_by_user(frames: Sequence[FrameType]) -> bool:
    for frame in reversed(frames):
        if not (_is_dependency(frame) or module_of(frame).startswith(_RELAYS)):
            return not is_ours(frame)
    return False


def _is_expected(error: BaseException, frames: Sequence[FrameType]) -> bool:
    if isinstance(error, _EXPECTED) or "_on_purpose" in vars(error):
        return True
    return _raised_by_user(frames) or _is_wrong_call(error, frames)


def _is_wrong_call(error: BaseException, frames: Sequence[FrameType]) -> bool:
    """Whether the user's function does not take the arguments that we passed on to it."""
    found = type(error) is TypeError and _WRONG_CALL.match(str(error))
    if not found:
        return False
    held = [x for frame in filter(is_ours, frames) for x in frame.f_locals.values() if callable(x)]
    return any(
        getattr(function, "__qualname__", None) == found[1]
        and top_package(function.__module__) not in OWN_PACKAGES
        for x in held
        for function in (x, getattr(type(x), "forward", None))
    )


def _shown(entries: Sequence[TracebackType]) -> list[TracebackType]:
    """The entries to keep: all but our frames and those of the libraries that we called.

    SciPy's are kept, since the function being transformed may be one of SciPy's.
    """
    shown, hidden = [], False
    for entry in entries:
        frame = entry.tb_frame
        if not _is_dependency(frame) or package_of(frame) == "scipy":
            hidden = is_ours(frame)
        if not hidden:
            shown.append(entry)
    return shown


def _linked(entries: Sequence[TracebackType]) -> TracebackType | None:
    """A new chain, since a debugger or another thread may hold the old one."""
    first = None
    for entry in reversed(entries):
        first = TracebackType(first, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return first


def _clear(frames: Sequence[FrameType]) -> None:
    """Clear our frames' locals. The user's frames still link to them, so they could keep a tape."""
    for frame in frames:
        if not frame.f_code.co_flags & inspect.CO_GENERATOR:  # which clearing would close
            with contextlib.suppress(RuntimeError):  # it is still running
                frame.clear()


def _context(error: BaseException) -> BaseException | None:
    """The context of ``error``, skipping the exceptions that dualcast caught internally."""
    earlier, seen = error.__context__, {id(error)}
    while earlier is not None and id(earlier) not in seen:
        frames = [entry.tb_frame for entry in entries_of(earlier)]
        if not frames or not is_ours(frames[0]) or earlier is error.__cause__:
            return earlier
        seen.add(id(earlier))
        earlier = earlier.__context__
    return None
