"""Reads from a frame's bytecode which ``except`` clause took an exception."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from dualcast._base.bytecode.instructions import NO_OPS, read_exception_table, read_instructions

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
_SKIPPED = {*NO_OPS, "PUSH_EXC_INFO", "COPY", "POP_EXCEPT"}


def catching_classes(frame: FrameType, offset: int, error: BaseException) -> list[type] | None:
    """The classes that match ``error`` in the clause that took it from the instruction there.

    A bare ``except`` gives ``BaseException``. None means that it cannot be told: a ``with`` or a
    ``finally`` came first, or the clause computes its classes.
    """
    for named in _clauses(frame, offset):
        classes = named if isinstance(named, tuple) else (named,)
        if not all(map(inspect.isclass, classes)):
            return None
        if matching := [kind for kind in classes if isinstance(error, kind)]:
            return matching
    return None


def _clauses(frame: FrameType, offset: int) -> Iterator[Any]:
    """What the clauses around an instruction name, in the order in which Python tries them."""
    steps = read_instructions(frame.f_code)
    table = read_exception_table(frame.f_code, steps)
    names = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
    at = sum(step.offset <= offset for step in steps) - 1
    while handlers := [entry.target for entry in table if entry.start <= at < entry.end]:
        at = handlers[0]
        stack: list[Any] = []
        while (step := steps[at]).name != "RERAISE":
            at += 1
            if step.name.startswith(_VARIABLES):
                stack.append(names.get(step.value))
            elif step.name == "LOAD_ATTR" and stack:
                stack.append(inspect.getattr_static(stack.pop(), step.value, None))
            elif step.name == "BUILD_TUPLE":
                stack[-step.value :] = [tuple(stack[-step.value :])]
            elif step.name == "CHECK_EXC_MATCH":
                yield stack.pop()
                at = next(x.target for x in steps[at:] if x.target is not None)
            elif step.name not in _SKIPPED:
                yield BaseException if step.name == "POP_TOP" and not stack else None
                return
