"""Puts hooks into bytecode. All that differs between versions of Python is here.

A hook is a constant that is applied as ``hook @ value``: an operator's instruction is the same in
every version, where a call's are not. Nested code stays as it is, and is adapted if it is called.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from dualcast._adapt.assembling import Instruction, assembled, disassembled

_VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= _VERSION <= (3, 14)
_MATRIX_MULTIPLY = 4
#: A call has two slots under its arguments. For a plain function, one of them is empty.
_EMPTY_SLOT_IS_ON_TOP = _VERSION >= (3, 13)
_SPARE_STACK = 2


class Hooks(NamedTuple):
    #: Gives what to call in place of an object.
    callee: Callable[[Any], Any]
    #: Given an attribute's name, the function that reads it.
    attribute: Callable[[str], Callable[[Any], Any]]
    #: Given an operator's symbol, the function that applies it to a pair.
    operator: Callable[[str], Callable[[Any], Any]]


class _Hook:
    __slots__ = ("function",)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __matmul__(self, value: Any) -> Any:
        return self.function(value)


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    rewriter, rows = _Rewriter(code, hooks), []
    originals = disassembled(code)
    for i, row in enumerate(originals):
        label, row.label = row.label, None
        new = rewriter.before_call(originals, i) + rewriter.in_place_of(row)
        new[0].label = label
        for each in new:
            each.position = row.position
        rows += new
    stack = code.co_stacksize + _SPARE_STACK
    return assembled(code, rows, co_consts=tuple(rewriter.constants), co_stacksize=stack)


def _swap(depth: int) -> Instruction:
    return Instruction("SWAP", depth)


def _empty_slot() -> list[Instruction]:
    """What makes the object on top of the stack ready to be called."""
    return [Instruction("PUSH_NULL"), *([] if _EMPTY_SLOT_IS_ON_TOP else [_swap(2)])]


def _callee_depth(rows: list[Instruction], i: int) -> int | None:
    """How far down the stack the callee is, if the instructions of a call start at ``i``."""
    row, previous = rows[i], rows[i - 1].name
    if row.name == "CALL_FUNCTION_EX":
        keywords = 1 if _VERSION >= (3, 14) else row.arg & 1
        return 2 + keywords + _EMPTY_SLOT_IS_ON_TOP
    if row.name == "CALL_KW":
        return row.arg + 3
    if row.name == "KW_NAMES":
        return rows[i + 1].arg + 1
    if row.name != ("PRECALL" if _VERSION == (3, 11) else "CALL") or previous == "KW_NAMES":
        return None
    if _EMPTY_SLOT_IS_ON_TOP:
        return row.arg + 2
    if row.arg == 0 and previous == "GET_ITER":  # a comprehension, whose iterator is in a slot
        return 2
    return row.arg + 1


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        self.constants, self._hooks = list(code.co_consts), hooks
        self._indices: dict[Callable[[Any], Any], int] = {}

    def _applying(self, function: Callable[[Any], Any]) -> list[Instruction]:
        """What replaces the top of the stack by a function of it."""
        if function not in self._indices:
            self._indices[function] = len(self.constants)
            self.constants.append(_Hook(function))
        load = Instruction("LOAD_CONST", self._indices[function])
        return [load, _swap(2), Instruction("BINARY_OP", _MATRIX_MULTIPLY)]

    def before_call(self, rows: list[Instruction], i: int) -> list[Instruction]:
        depth = _callee_depth(rows, i)
        if depth is None:
            return []
        hook = self._applying(self._hooks.callee)
        return hook if depth == 1 else [_swap(depth), *hook, _swap(depth)]

    def in_place_of(self, row: Instruction) -> list[Instruction]:
        if row.name in ("LOAD_ATTR", "LOAD_METHOD"):
            is_method = row.name == "LOAD_METHOD" or (_VERSION >= (3, 12) and row.arg & 1)
            read = self._applying(self._hooks.attribute(row.meaning))
            return read + _empty_slot() if is_method else read
        if row.name == "LOAD_SUPER_ATTR" and row.arg & 1:
            return [Instruction(row.name, row.arg & ~1), *_empty_slot()]
        if row.name in ("BINARY_OP", "BINARY_SUBSCR"):
            apply = self._hooks.operator(row.meaning or "[]")
            return [Instruction("BUILD_TUPLE", 2), *self._applying(apply)]
        return [row]
