"""Finds the instruction that a frame is running, and the expression that takes its value."""

from __future__ import annotations

import bisect
import dis
import functools
from types import CodeType, FrameType

_Span = tuple[tuple[int, int], tuple[int, int]]


@functools.lru_cache(maxsize=256)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return [*map(_as_written, dis.get_instructions(code))]


def _as_written(step: dis.Instruction) -> dis.Instruction:
    """Adapted code loads a hook where the user's text reads an attribute or makes a store."""
    original = getattr(step.argval, "stands_for", None)
    return step._replace(opname=original[0], argval=original[1]) if original else step


@functools.lru_cache(maxsize=4096)
def position_of(code: CodeType, offset: int) -> int:
    """Which instruction is running. A frame's offset may be in the cache that follows it."""
    steps = instructions(code)
    position = bisect.bisect(steps, offset, key=lambda step: step.offset) - 1
    return position + (steps[position].opname == "PRECALL")  # which may make the call itself


def instruction_at(frame: FrameType) -> dis.Instruction:
    return instructions(frame.f_code)[position_of(frame.f_code, frame.f_lasti)]


def variables_of(step: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13 on, one instruction may have two."""
    return step.argval if type(step.argval) is tuple else (step.argval,)


def _span(step: dis.Instruction) -> _Span:
    line, end_line, column, end_column = (x or 0 for x in step.positions or (0, 0, 0, 0))
    return (line, column), (end_line, end_column)


def taker_of(code: CodeType, position: int) -> int | None:
    """The position of the instruction that takes a value: the next larger expression, or a store.

    In adapted code a call starts with other instructions, which have the call's place in the text.
    """
    steps = instructions(code)
    start, end = own = _span(steps[position])
    for i in range(position + 1, len(steps)):
        span = _span(steps[i])
        if span != own and span[0] <= start and end <= span[1]:
            alike = (k for k in range(i, min(i + 10, len(steps))) if _span(steps[k]) == span)
            return next((k for k in alike if steps[k].opname.startswith("CALL")), i)
        if steps[i].opname.startswith("STORE_"):
            return i
        if steps[i].opname.startswith(("POP_", "RETURN_")):  # the statement is over
            break
    return None


@functools.lru_cache(maxsize=4096)
def callee_of(code: CodeType, position: int) -> str:
    """The last name in the function of a call: ``where`` for ``np.where(...)``. Else nothing."""
    steps = instructions(code)
    if not steps[position].opname.startswith("CALL"):
        return ""
    start = _span(steps[position])[0]
    earlier = (steps[i] for i in reversed(range(position)))
    names = (x for x in earlier if x.opname.startswith("LOAD_") and type(x.argval) is str)
    return next((x.argval for x in names if _span(x)[0] == start), "")
