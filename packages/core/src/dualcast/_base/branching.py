"""Reads from a frame's bytecode whether Python is going to branch on the value being computed.

A comparison gives a plain boolean, which cannot be followed. So this looks at what the statement
does with it: ``if x == 0`` and ``if np.all(x == last)`` branch, and ``np.where(x == 0, a, b)``
does not.
"""

from __future__ import annotations

import bisect
import dis
import enum
import functools
from types import CodeType, FrameType

from dualcast._base.errors import OWN_PACKAGES, package_of

#: What may come between a value and its use without making it part of a larger expression.
_IDLE = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "COPY", "TO_BOOL", "UNARY_NOT", "JUMP_FORWARD"}
_VARIABLE_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME")
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_NAME", "STORE_FAST_LOAD_FAST")
_OTHER_USES = ("STORE_", "POP_TOP", "LIST_APPEND", "SET_ADD", "MAP_ADD", "RAISE", "RETURN_CONST")
_NAMED_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
_ASSERTS = ("LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT")


class _Use(enum.IntEnum):
    OTHER = enum.auto()
    #: It is a part of the function's result, or all of it.
    IN_RESULT = enum.auto()
    RESULT = enum.auto()
    BRANCH = enum.auto()


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


@functools.lru_cache(maxsize=4096)
def _position(code: CodeType, offset: int) -> int:
    """Which instruction is running. A frame's offset may be in the cache that follows it."""
    steps = _instructions(code)
    position = bisect.bisect(steps, offset, key=lambda step: step.offset) - 1
    return position + (steps[position].opname == "PRECALL")  # which may make the call itself


def _last_name(step: dis.Instruction) -> str:
    """From Python 3.13 on, one instruction may have two variables."""
    return step.argval[-1] if type(step.argval) is tuple else step.argval


@functools.lru_cache(maxsize=4096)
def _use(code: CodeType, position: int, whole: bool, follow: int = 2) -> _Use:
    """What becomes of the value that an instruction gives.

    Args:
        whole: it is the comparison's own result. If not, it may be a number that was chosen by it,
            and counts only where its truth is tested directly.
        follow: through how many variables.
    """
    steps, alone = _instructions(code), True
    if whole and _is_argument_of_cond(steps, position):
        return _Use.BRANCH
    for i, step in enumerate(steps[position + 1 :], position + 1):
        name = step.opname
        if "JUMP" in name and "_IF_" in name:
            asserts = any(after.opname in _ASSERTS for after in steps[i + 1 : i + 3])
            tests_truth = "NONE" not in name and not asserts
            return _Use.BRANCH if tests_truth and (whole or alone) else _Use.OTHER
        if name in ("RETURN_VALUE", "YIELD_VALUE"):
            if not (whole or alone):
                return _Use.OTHER
            return _Use.RESULT if whole and alone else _Use.IN_RESULT
        if name.startswith(_VARIABLE_STORES) and follow and (whole or alone):
            stored = step.argval[0] if type(step.argval) is tuple else step.argval
            return _use_of_variable(code, stored, whole and alone, follow - 1)
        if name.startswith(_OTHER_USES):
            break
        alone = alone and name in _IDLE
    return _Use.OTHER


def _is_argument_of_cond(steps: list[dis.Instruction], position: int) -> bool:
    """Whether a value is the first argument of ``dc.cond``, which is an ``if`` by another name."""
    for step in reversed(steps[max(position - 16, 0) : position]):
        if step.opname in _NAMED_LOADS and step.argval == "cond":
            return True
        if step.opname.startswith(_OTHER_USES) or step.opname == "MAKE_FUNCTION":
            break
    return False


def _use_of_variable(code: CodeType, name: str, whole: bool, follow: int) -> _Use:
    if not name.isidentifier():  # a part of an assert that pytest has rewritten
        return _Use.OTHER
    uses = {
        _use(code, i, whole, follow)
        for i, step in enumerate(_instructions(code))
        if step.opname.startswith(_VARIABLE_LOADS) and _last_name(step) == name
    }
    return max(uses, default=_Use.OTHER)


def is_branched_on(frame: FrameType | None) -> bool:
    """Whether what a frame is computing decides a branch, there or in a caller."""
    whole = True
    while frame is not None:
        if package_of(frame) not in OWN_PACKAGES:
            if "_IF_" in instruction_at(frame).opname:  # it is the test of a value's truth
                return True
            use = _use(frame.f_code, _position(frame.f_code, frame.f_lasti), whole)
            if use in (_Use.BRANCH, _Use.OTHER):
                return use is _Use.BRANCH
            whole = use is _Use.RESULT
        elif frame.f_code.co_name == "while_loop":  # the frame below was its test
            return True
        elif frame.f_code.co_name == "run_on":  # the frame below was the differentiated function
            return False
        frame = frame.f_back
    return False


def instruction_at(frame: FrameType) -> dis.Instruction:
    return _instructions(frame.f_code)[_position(frame.f_code, frame.f_lasti)]


@functools.lru_cache(maxsize=256)
def has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in step.opname for step in _instructions(code))
