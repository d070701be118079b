"""Reads from a frame's bytecode whether Python is going to branch on the value being computed.

A comparison gives a plain boolean, which cannot be followed. So this looks at what the statement
does with it: ``if x == 0`` and ``if np.all(x == last)`` branch, and ``np.where(x == 0, a, b)``
does not.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
from types import CodeType, FrameType

import numpy as np

from dualcast._base.bytecode.instructions import (
    callee_of,
    instruction_at,
    instructions,
    position_of,
    taker_of,
    variables_of,
)
from dualcast._base.errors import OWN_PACKAGES, package_of

#: What may come between a value and its use without making it part of a larger expression.
_IDLE = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "COPY", "TO_BOOL", "UNARY_NOT", "JUMP_FORWARD"}
_VARIABLE_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME")
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_NAME", "STORE_FAST_LOAD_FAST")
_OTHER_USES = ("STORE_", "POP_TOP", "LIST_APPEND", "SET_ADD", "MAP_ADD", "RAISE", "RETURN_CONST")
_NAMED_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
_ASSERTS = ("LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT")


class Use(enum.IntEnum):
    OTHER = enum.auto()
    #: It is a part of the function's result, or all of it.
    IN_RESULT = enum.auto()
    RESULT = enum.auto()
    BRANCH = enum.auto()
    #: A branch that may end a loop, or pass over one.
    LOOP_TEST = enum.auto()


@functools.lru_cache(maxsize=4096)
def _use(code: CodeType, position: int, whole: bool, follow: int = 2) -> Use:
    """What becomes of the value that an instruction gives.

    Args:
        whole: it is the comparison's own result. If not, it may be a number that was chosen by it,
            and counts only where its truth is tested directly.
        follow: through how many variables.
    """
    steps, alone = instructions(code), True
    if _passed_to(code, position) == "cond" or (whole and _is_argument_of_cond(steps, position)):
        return Use.BRANCH
    for i, step in enumerate(steps[position + 1 :], position + 1):
        name = step.opname
        if "JUMP" in name and "_IF_" in name:
            asserts = any(after.opname in _ASSERTS for after in steps[i + 1 : i + 3])
            tests_truth = "NONE" not in name and not asserts
            return _branch(code, step) if tests_truth and (whole or alone) else Use.OTHER
        if name in ("RETURN_VALUE", "YIELD_VALUE"):
            if not (whole or alone):
                return Use.OTHER
            return Use.RESULT if whole and alone else Use.IN_RESULT
        if name.startswith(_VARIABLE_STORES) and follow and (whole or alone):
            return _use_of_variable(code, variables_of(step)[0], whole and alone, follow - 1)
        if name.startswith(_OTHER_USES):
            break
        alone = alone and name in _IDLE
    return Use.OTHER


def _is_argument_of_cond(steps: list[dis.Instruction], position: int) -> bool:
    """Whether a value is the first argument of ``dc.cond``, which is an ``if`` by another name."""
    for step in reversed(steps[max(position - 16, 0) : position]):
        if step.opname in _NAMED_LOADS and step.argval == "cond":
            return True
        if step.opname.startswith(_OTHER_USES) or step.opname == "MAKE_FUNCTION":
            break
    return False


def _passed_to(code: CodeType, position: int) -> str:
    """The name of the function that is given a value as it is, if any."""
    taker = taker_of(code, position)
    return "" if taker is None else callee_of(code, taker)


def _use_of_variable(code: CodeType, name: str, whole: bool, follow: int) -> Use:
    if not name.isidentifier():  # a part of an assert that pytest has rewritten
        return Use.OTHER
    return max((_use(code, i, whole, follow) for i in _loads(code, name)), default=Use.OTHER)


def _loads(code: CodeType, name: str) -> list[int]:
    steps = enumerate(instructions(code))
    return [
        i for i, x in steps if x.opname.startswith(_VARIABLE_LOADS) and variables_of(x)[-1] == name
    ]


def _branch(code: CodeType, jump: dis.Instruction) -> Use:
    line = jump.positions.lineno if jump.positions else None
    return Use.LOOP_TEST if tests_a_loop(code, line) else Use.BRANCH


def branch_of(frame: FrameType | None) -> Use:
    """The branch that a frame's present value decides, there or in a caller. ``OTHER`` if none."""
    whole = True
    while frame is not None:
        if package_of(frame) not in OWN_PACKAGES:
            if "_IF_" in (step := instruction_at(frame)).opname:  # the test of a value's truth
                return _branch(frame.f_code, step)
            use = _use(frame.f_code, position_of(frame.f_code, frame.f_lasti), whole)
            if use not in (Use.RESULT, Use.IN_RESULT):
                return use
            whole = use is Use.RESULT
        elif frame.f_code.co_name == "while_loop":  # the frame below was its test
            return Use.LOOP_TEST
        elif frame.f_code.co_name == "run_on":  # the frame below was the differentiated function
            break
        frame = frame.f_back
    return Use.OTHER


def is_handed_on(frame: FrameType) -> bool:
    """Whether the present value goes where it cannot be followed, and may be branched on there."""
    position = position_of(frame.f_code, frame.f_lasti)
    if frame.f_back and _use(frame.f_code, position, True) is Use.RESULT:
        return package_of(frame.f_back) not in OWN_PACKAGES and is_handed_on(frame.f_back)
    return _is_handed_on(frame.f_code, position)


@functools.lru_cache(maxsize=4096)
def _is_handed_on(code: CodeType, position: int, follow: bool = True) -> bool:
    """Into an attribute, a dict, or a function that is neither NumPy's nor a built-in."""
    if (taker := taker_of(code, position)) is None:
        return False
    step = instructions(code)[taker]
    if step.opname.startswith(_VARIABLE_STORES):
        loads = _loads(code, variables_of(step)[0]) if follow else []
        return any(_is_handed_on(code, i, False) for i in loads)
    if callee := callee_of(code, taker):
        return not (hasattr(np, callee) or hasattr(builtins, callee))
    return step.opname in ("STORE_ATTR", "STORE_SUBSCR") or step.opname.endswith("_MAP")


def chooses_by_key(frame: FrameType) -> bool:
    """Whether a frame is probably in ``min(..., key=)`` or ``max``, which is then no clamp."""
    if ("key",) not in (code := frame.f_code).co_consts:
        return False
    return callee_of(code, position_of(code, frame.f_lasti)) in ("min", "max")


@functools.lru_cache(maxsize=256)
def _loops(code: CodeType) -> list[range]:
    """The offsets of each loop, from its head to the last jump back there."""
    ends = {step.argval: step.offset for step in instructions(code) if "BACKWARD" in step.opname}
    return [range(head, end + 1) for head, end in ends.items()]


def has_loop(code: CodeType) -> bool:
    return bool(_loops(code)) or code.co_name in code.co_names + code.co_freevars


@functools.lru_cache(maxsize=4096)
def tests_a_loop(code: CodeType, line: int | None) -> bool:
    """Whether a branch on that line may end a loop or pass over one, as a solver's test does."""
    steps = instructions(code)
    for i in _branches_by_line(code).get(line, ()):
        around = min((x for x in _loops(code) if steps[i].offset in x), key=len, default=None)
        if around is None:
            return has_loop(code)
        if any(_leaves(code, way, around) for way in (i + 1, position_of(code, steps[i].argval))):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _branches_by_line(code: CodeType) -> dict[int | None, list[int]]:
    found: dict[int | None, list[int]] = {}
    for i, step in enumerate(instructions(code)):
        if "_IF_" in step.opname and step.positions:
            found.setdefault(step.positions.lineno, []).append(i)
    return found


def _leaves(code: CodeType, position: int, loop: range) -> bool:
    """Whether straight code leaves a loop, enters another, or starts by setting a flag."""
    steps = instructions(code)
    if type(steps[position].argval) is bool:
        return True
    while (step := steps[position]).offset in loop and not step.opname.startswith("RETURN"):
        if any(step.offset == other.start != loop.start for other in _loops(code)):
            return True
        if step.opname == "JUMP_FORWARD":
            position = position_of(code, step.argval)
        elif "JUMP" in step.opname or step.opname in ("GET_ITER", "RAISE_VARARGS", "RERAISE"):
            return False
        else:
            position += 1
    return True
