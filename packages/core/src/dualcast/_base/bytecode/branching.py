"""Reads from a frame's bytecode whether Python is going to branch on the value being computed.

A comparison gives a plain boolean, which cannot be followed. So this looks at what the statement
does with it: ``if x == 0`` and ``if np.all(x == last)`` branch, and ``np.where(x == 0, a, b)``
does not.
"""

from __future__ import annotations

import builtins
import enum
import functools
from types import CodeType, FrameType

import numpy as np

from dualcast._base.bytecode.frames import index_at, instruction_at, written_instructions
from dualcast._base.bytecode.instructions import NO_OPS, Instruction
from dualcast._base.libraries import is_ours

#: What may come between a value and its use without making it part of a larger expression.
_TRANSPARENT = {*NO_OPS, "COPY", "TO_BOOL", "UNARY_NOT", "JUMP_FORWARD"}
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
    #: A branch that may end a loop or skip one.
    LOOP_TEST = enum.auto()


@functools.lru_cache(maxsize=4096)
def _use(code: CodeType, index: int, whole: bool, follow: int = 2) -> Use:
    """What becomes of the value that an instruction gives.

    Args:
        whole: the value is the comparison's own result. If not, it may be a number chosen by that,
            and counts only where its truth is tested directly.
        follow: how many assignments to variables the value is followed through.
    """
    steps, alone = written_instructions(code), True
    if _passed_to(code, index) == "cond" or (whole and _is_argument_of_cond(steps, index)):
        return Use.BRANCH
    for i, step in enumerate(steps[index + 1 :], index + 1):
        name = step.name
        if "JUMP" in name and "_IF_" in name:
            asserts = any(after.name in _ASSERTS for after in steps[i + 1 : i + 3])
            tests_truth = "NONE" not in name and not asserts
            return _branch(code, step) if tests_truth and (whole or alone) else Use.OTHER
        if name in ("RETURN_VALUE", "YIELD_VALUE"):
            if not (whole or alone):
                return Use.OTHER
            return Use.RESULT if whole and alone else Use.IN_RESULT
        if name.startswith(_VARIABLE_STORES) and follow and (whole or alone):
            return _use_of_variable(code, step.variables[0], whole and alone, follow - 1)
        if name.startswith(_OTHER_USES):
            break
        alone = alone and name in _TRANSPARENT
    return Use.OTHER


def _is_argument_of_cond(steps: list[Instruction], index: int) -> bool:
    """Whether a value is the first argument of ``dc.cond``, which is an ``if`` by another name."""
    for step in reversed(steps[max(index - 16, 0) : index]):
        if step.name in _NAMED_LOADS and step.value == "cond":
            return True
        if step.name.startswith(_OTHER_USES) or step.name == "MAKE_FUNCTION":
            break
    return False


def _span(step: Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (x or 0 for x in step.span)
    return (line, column), (end_line, end_column)


def _consumer(code: CodeType, index: int) -> int | None:
    """The index of the instruction that takes a value: the next larger expression, or a store.

    In adapted code a call starts with other instructions, which have the call's place in the text.
    """
    steps = written_instructions(code)
    start, end = own = _span(steps[index])
    for i in range(index + 1, len(steps)):
        span = _span(steps[i])
        if span != own and span[0] <= start and end <= span[1]:
            alike = (k for k in range(i, min(i + 10, len(steps))) if _span(steps[k]) == span)
            return next((k for k in alike if steps[k].name.startswith("CALL")), i)
        if steps[i].name.startswith("STORE_"):
            return i
        if steps[i].name.startswith(("POP_", "RETURN_")):  # the statement is over
            break
    return None


@functools.lru_cache(maxsize=4096)
def _callee(code: CodeType, index: int) -> str:
    """The last name in the function of a call: ``where`` for ``np.where(...)``. Else nothing."""
    steps = written_instructions(code)
    if not steps[index].name.startswith("CALL"):
        return ""
    start = _span(steps[index])[0]
    earlier = (steps[i] for i in reversed(range(index)))
    names = (x for x in earlier if x.name.startswith("LOAD_") and type(x.value) is str)
    return next((x.value for x in names if _span(x)[0] == start), "")


def _passed_to(code: CodeType, index: int) -> str:
    """The name of the function that is given a value as it is, if any."""
    consumer = _consumer(code, index)
    return "" if consumer is None else _callee(code, consumer)


def _use_of_variable(code: CodeType, name: str, whole: bool, follow: int) -> Use:
    if not name.isidentifier():  # a part of an assert that pytest has rewritten
        return Use.OTHER
    return max((_use(code, i, whole, follow) for i in _loads(code, name)), default=Use.OTHER)


def _loads(code: CodeType, name: str) -> list[int]:
    steps = enumerate(written_instructions(code))
    return [i for i, x in steps if x.name.startswith(_VARIABLE_LOADS) and x.variables[-1] == name]


def _branch(code: CodeType, jump: Instruction) -> Use:
    return Use.LOOP_TEST if tests_a_loop(code, jump.span.lineno) else Use.BRANCH


def branch_of(frame: FrameType | None) -> Use:
    """The branch that a frame's present value decides, there or in a caller. ``OTHER`` if none."""
    whole = True
    while frame is not None:
        if not is_ours(frame):
            if "_IF_" in (step := instruction_at(frame)).name:  # the test of a value's truth
                return _branch(frame.f_code, step)
            use = _use(frame.f_code, index_at(frame.f_code, frame.f_lasti), whole)
            if use not in (Use.RESULT, Use.IN_RESULT):
                return use
            whole = use is Use.RESULT
        elif frame.f_code.co_name == "while_loop":  # the frame below was its test
            return Use.LOOP_TEST
        elif frame.f_code.co_name == "run_on":  # the frame below was the differentiated function
            break
        frame = frame.f_back
    return Use.OTHER


def escapes(frame: FrameType) -> bool:
    """Whether the present value goes where it cannot be followed, and may be branched on there."""
    index = index_at(frame.f_code, frame.f_lasti)
    if frame.f_back and _use(frame.f_code, index, True) is Use.RESULT:
        return not is_ours(frame.f_back) and escapes(frame.f_back)
    return _escapes(frame.f_code, index)


@functools.lru_cache(maxsize=4096)
def _escapes(code: CodeType, index: int, follow: bool = True) -> bool:
    """Whether it goes into an attribute, a dict, or a function other than NumPy's or a built-in."""
    if (consumer := _consumer(code, index)) is None:
        return False
    step = written_instructions(code)[consumer]
    if step.name.startswith(_VARIABLE_STORES):
        loads = _loads(code, step.variables[0]) if follow else []
        return any(_escapes(code, i, False) for i in loads)
    if callee := _callee(code, consumer):
        return not (hasattr(builtins, callee) or hasattr(np, callee))  # np.str would warn
    return step.name in ("STORE_ATTR", "STORE_SUBSCR") or step.name.endswith("_MAP")


def chooses_by_key(frame: FrameType) -> bool:
    """Whether a frame is probably in ``min(..., key=)`` or ``max``: a search, not a clamp."""
    if ("key",) not in (code := frame.f_code).co_consts:
        return False
    return _callee(code, index_at(code, frame.f_lasti)) in ("min", "max")


@functools.lru_cache(maxsize=256)
def _loops(code: CodeType) -> list[range]:
    """The indices in each loop, from its head to the last jump back there."""
    steps = enumerate(written_instructions(code))
    ends = {x.target: i for i, x in steps if x.target is not None and "BACKWARD" in x.name}
    return [range(head, end + 1) for head, end in ends.items()]


def has_loop(code: CodeType) -> bool:
    return bool(_loops(code)) or code.co_name in code.co_names + code.co_freevars


@functools.lru_cache(maxsize=4096)
def tests_a_loop(code: CodeType, line: int | None) -> bool:
    """Whether a branch on that line may end a loop or skip one, as a solver's test does."""
    for i, target in _branches_by_line(code).get(line, ()):
        around = min((x for x in _loops(code) if i in x), key=len, default=None)
        if around is None:
            return has_loop(code)
        if any(_leaves(code, way, around) for way in (i + 1, target)):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _branches_by_line(code: CodeType) -> dict[int | None, list[tuple[int, int]]]:
    found: dict[int | None, list[tuple[int, int]]] = {}
    for i, step in enumerate(written_instructions(code)):
        if "_IF_" in step.name and step.target is not None:
            found.setdefault(step.span.lineno, []).append((i, step.target))
    return found


def _leaves(code: CodeType, index: int, loop: range) -> bool:
    """Whether straight-line code leaves a loop, enters another, or starts by setting a flag."""
    steps = written_instructions(code)
    if type(steps[index].value) is bool:
        return True
    while index in loop and not (step := steps[index]).name.startswith("RETURN"):
        if any(index == other.start != loop.start for other in _loops(code)):
            return True
        if step.name == "JUMP_FORWARD" and step.target is not None:
            index = step.target
        elif "JUMP" in step.name or step.name in ("GET_ITER", "RAISE_VARARGS", "RERAISE"):
            return False
        else:
            index += 1
    return True
