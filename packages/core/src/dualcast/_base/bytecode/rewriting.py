"""Inserts the hooks of ``adapt`` into bytecode.

A hook is a constant that is applied as ``hook @ value``: an operator's instruction is the same in
every version, where a call's are not. Nested code stays as it is, and is adapted if it is called.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from dualcast._base.bytecode.assembler import assembled
from dualcast._base.bytecode.instructions import Instruction, read_instructions
from dualcast._base.bytecode.versions import VERSION

_MATRIX_MULTIPLY = 4
#: A call has two slots under its arguments. For a plain function, one of them is empty.
_EMPTY_SLOT_IS_ON_TOP = VERSION >= (3, 13)
_SPARE_STACK = 2
_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_FAST_LOAD_FAST")


class Hooks(NamedTuple):
    #: Gives what to call in place of an object.
    callee: Callable[[Any], Any]
    #: Given an attribute's name, the function that reads it.
    attribute: Callable[[str], Callable[[Any], Any]]
    #: Given an operator's symbol, the function that applies it to a pair.
    operator: Callable[[str], Callable[[Any], Any]]
    #: Given an attribute's name, the function that takes (value, object) and assigns.
    assignment: Callable[[str], Callable[[Any], Any]]
    #: Takes (value, container, index) and assigns.
    set_item: Callable[[Any], Any]
    negative: Callable[[Any], Any]
    #: Gives what to keep in a variable that the code writes into, as by ``x[i] = v`` or ``x += v``.
    writable: Callable[[Any], Any]
    #: Gives what to iterate over in place of an object.
    iterable: Callable[[Any], Any]
    #: Gives the operands of a class pattern in place of these, in reverse order.
    pattern: Callable[[Any], Any]


class _Hook:
    __slots__ = ("function", "stands_for")

    def __init__(self, function: Callable[[Any], Any], row: Instruction | None) -> None:
        self.function = function
        #: The instruction that it replaces, if that is an attribute's load or a store.
        self.stands_for = row

    def __matmul__(self, value: Any) -> Any:
        return self.function(value)


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    rows = read_instructions(code)
    rewriter = _Rewriter(code, hooks, _written_into(rows))
    new = [rewriter.before_call(rows, i) + rewriter.in_place_of(row) for i, row in enumerate(rows)]
    stack = code.co_stacksize + _SPARE_STACK
    return assembled(code, rows, new, co_consts=tuple(rewriter.constants), co_stacksize=stack)


def as_written(row: Instruction) -> Instruction:
    """The load of a hook as the instruction that the hook replaces. Any other as it is."""
    original = row.value.stands_for if type(row.value) is _Hook else None
    return row._replace(name=original.name, value=original.value) if original else row


def _written_into(rows: list[Instruction]) -> set[str]:
    """The variables whose objects are changed in place. Such a target starts with the variable."""

    def start(row: Instruction) -> tuple[int | None, int | None]:
        return row.span.lineno, row.span.col_offset

    in_place = [r for r in rows if r.name == "BINARY_OP" and r.text.endswith("=")]
    targets = {start(r) for r in rows if r.name in ("STORE_SUBSCR", "STORE_SLICE")}
    targets |= set(map(start, in_place))
    lines = {line for line, _ in targets}
    return {
        name
        for row in rows
        if "LOAD_FAST" in row.name or row.name == "LOAD_DEREF"
        if start(row) in targets or (len(row.variables) > 1 and row.span.lineno in lines)
        for name in row.variables
    }


def _swap(depth: int) -> Instruction:
    return Instruction("SWAP", depth)


def _empty_slot() -> list[Instruction]:
    """Instructions that add the empty slot that a call needs beside the object on top."""
    return [Instruction("PUSH_NULL"), *([] if _EMPTY_SLOT_IS_ON_TOP else [_swap(2)])]


def _callee_depth(rows: list[Instruction], i: int) -> int | None:
    """How far down the stack the callee is, if the instructions of a call start at ``i``."""
    row, previous = rows[i], rows[i - 1].name
    if row.name == "CALL_FUNCTION_EX":
        keywords = 1 if VERSION >= (3, 14) else row.arg & 1
        return 2 + keywords + _EMPTY_SLOT_IS_ON_TOP
    if row.name == "CALL_KW":
        return row.arg + 3
    if row.name == "KW_NAMES":
        return rows[i + 1].arg + 1
    if row.name != ("PRECALL" if VERSION == (3, 11) else "CALL") or previous == "KW_NAMES":
        return None
    if _EMPTY_SLOT_IS_ON_TOP:
        return row.arg + 2
    if row.arg == 0 and previous == "GET_ITER":  # a comprehension, whose iterator is in a slot
        return 2
    return row.arg + 1


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Hooks, written: set[str]) -> None:
        self.constants, self._hooks, self._written = list(code.co_consts), hooks, written
        self._indices: dict[Callable[[Any], Any], int] = {}

    def _applying(
        self, function: Callable[[Any], Any], row: Instruction | None = None
    ) -> list[Instruction]:
        """Instructions that replace the top of the stack by a function of it."""
        if function not in self._indices:
            self._indices[function] = len(self.constants)
            self.constants.append(_Hook(function, row))
        load = Instruction("LOAD_CONST", self._indices[function])
        return [load, _swap(2), Instruction("BINARY_OP", _MATRIX_MULTIPLY)]

    def before_call(self, rows: list[Instruction], i: int) -> list[Instruction]:
        depth = _callee_depth(rows, i)
        if depth is None:
            return []
        hook = self._applying(self._hooks.callee)
        return hook if depth == 1 else [_swap(depth), *hook, _swap(depth)]

    def _on_tuple(
        self, count: int, function: Callable[[Any], Any], row: Instruction | None = None
    ) -> list[Instruction]:
        return [Instruction("BUILD_TUPLE", count), *self._applying(function, row)]

    def in_place_of(self, row: Instruction) -> list[Instruction]:
        hooks, name = self._hooks, row.name
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            read = self._applying(hooks.attribute(row.value), row)
            return read + _empty_slot() if row.loads_method else read
        if name == "LOAD_SUPER_ATTR" and row.arg & 1:
            return [Instruction(name, row.arg & ~1), *_empty_slot()]
        if name in ("BINARY_OP", "BINARY_SUBSCR"):
            return self._on_tuple(2, hooks.operator(row.text or "[]"))
        if name == "STORE_ATTR":
            return [*self._on_tuple(2, hooks.assignment(row.value), row), Instruction("POP_TOP")]
        if name == "STORE_SUBSCR":
            return [*self._on_tuple(3, hooks.set_item, row), Instruction("POP_TOP")]
        if name == "UNARY_NEGATIVE":
            return self._applying(hooks.negative)
        if name == "GET_ITER":
            return [*self._applying(hooks.iterable), row]
        if name == "MATCH_CLASS":
            return [*self._on_tuple(3, hooks.pattern), Instruction("UNPACK_SEQUENCE", 3), row]
        if name in _STORES and row.variables[0] in self._written:
            return [*self._applying(hooks.writable), row]
        return [row]
