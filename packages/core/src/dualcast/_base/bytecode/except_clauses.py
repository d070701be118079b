"""Reads from a frame's bytecode which ``except`` clause took an exception."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
_IDLE = {"PUSH_EXC_INFO", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "COPY", "POP_EXCEPT"}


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
    code: Any = dis.Bytecode(frame.f_code)
    steps, names = list(code), {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
    position = {step.offset: i for i, step in enumerate(steps)}
    while handlers := [e.target for e in code.exception_entries if e.start <= offset < e.end]:
        at = position[handlers[0]]
        stack: list[Any] = []
        while (step := steps[at]).opname != "RERAISE":
            at += 1
            if step.opname.startswith(_VARIABLES):
                stack.append(names.get(step.argval))
            elif step.opname == "LOAD_ATTR" and stack:
                stack.append(inspect.getattr_static(stack.pop(), step.argval, None))
            elif step.opname == "BUILD_TUPLE":
                stack[-step.argval :] = [tuple(stack[-step.argval :])]
            elif step.opname == "CHECK_EXC_MATCH":
                yield stack.pop()
                at = position[next(x.argval for x in steps[at:] if "JUMP" in x.opname)]
            elif step.opname not in _IDLE:
                yield BaseException if step.opname == "POP_TOP" and not stack else None
                return
        offset = step.offset
