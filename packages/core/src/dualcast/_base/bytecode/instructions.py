"""Reads a code object's instructions and exception table, in the form that this package uses."""

from __future__ import annotations

import bisect
import dis
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from dualcast._base.bytecode.versions import VERSION

NO_OPS = {"NOP", "NOT_TAKEN"}
#: The instructions whose argument is the name of a global, an attribute or a module.
TAKE_NAMES = {dis.opname[number] for number in dis.hasname}
_JUMPS = frozenset(dis.hasjrel)


class Instruction(NamedTuple):
    """One of CPython's instructions, together with its ``EXTENDED_ARG`` prefixes."""

    name: str
    arg: int = 0
    #: What the argument refers to, such as a constant or a name, and how ``dis`` prints that.
    value: Any = None
    text: str = ""
    #: Its lines and columns in the source.
    span: dis.Positions = dis.Positions()
    #: In bytes, of its first prefix.
    offset: int = 0
    #: The index of the instruction that it may jump to.
    target: int | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        """Those of a load or a store. From Python 3.13 on, one instruction may have two."""
        return self.value if type(self.value) is tuple else (self.value,)

    @property
    def loads_method(self) -> bool:
        if VERSION >= (3, 12):
            return self.name == "LOAD_ATTR" and bool(self.arg & 1)
        return self.name == "LOAD_METHOD"


class ExceptionEntry(NamedTuple):
    """A handler, and the instructions that it covers. All three places are indices."""

    start: int
    end: int
    target: int
    depth: int
    lasti: bool


def read_instructions(code: CodeType) -> list[Instruction]:
    raws: list[dis.Instruction] = []
    offsets: list[int] = []
    for raw in dis.get_instructions(code):
        if len(offsets) == len(raws):
            offsets.append(raw.offset)
        if raw.opname != "EXTENDED_ARG":
            raws.append(raw)
    steps = []
    for raw, offset in zip(raws, offsets):
        target = bisect.bisect_left(offsets, raw.argval) if raw.opcode in _JUMPS else None
        argument = raw.arg or 0, raw.argval, raw.argrepr
        span = raw.positions or dis.Positions()
        steps.append(Instruction(raw.opname, *argument, span, offset, target))
    return steps


def read_exception_table(code: CodeType, steps: Sequence[Instruction]) -> list[ExceptionEntry]:
    offsets = [step.offset for step in steps]
    return [
        ExceptionEntry._make([*(bisect.bisect_left(offsets, x) for x in entry[:3]), *entry[3:]])
        for entry in vars(dis.Bytecode(code))["exception_entries"]
    ]
