"""Tells what a running frame is doing, from the instruction that it is at."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Hashable
from types import CodeType, FrameType

from dualcast._base.bytecode.instructions import Instruction, read_instructions
from dualcast._base.bytecode.rewriting import as_written


@functools.lru_cache(maxsize=256)
def written_instructions(code: CodeType) -> list[Instruction]:
    return [*map(as_written, read_instructions(code))]


@functools.lru_cache(maxsize=4096)
def index_at(code: CodeType, offset: int) -> int:
    """Which instruction is running. A frame's offset may be in the inline cache that follows it."""
    steps = written_instructions(code)
    index = bisect.bisect(steps, offset, key=lambda step: step.offset) - 1
    return index + (steps[index].name == "PRECALL")  # which may make the call itself


def instruction_at(frame: FrameType) -> Instruction:
    return written_instructions(frame.f_code)[index_at(frame.f_code, frame.f_lasti)]


def source_span(frame: FrameType) -> Hashable:
    """Where the running expression is in the source. Its copies in the bytecode share this."""
    return instruction_at(frame).span


def is_comparing(frame: FrameType) -> bool:
    return instruction_at(frame).name == "COMPARE_OP"


def is_applying(frame: FrameType, symbol: str) -> bool:
    """Whether a frame is running a binary operator, such as ``%``."""
    return (step := instruction_at(frame)).name == "BINARY_OP" and step.text == symbol


def is_assigning_item(frame: FrameType) -> bool:
    return instruction_at(frame).name in ("STORE_SUBSCR", "STORE_SLICE")
