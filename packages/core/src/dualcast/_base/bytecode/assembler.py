"""A code object as a list of instructions that can be edited, and back."""

from __future__ import annotations

import dataclasses
import dis
import itertools
import opcode
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

#: How many words of inline cache follow each opcode: a list before Python 3.13, then a mapping.
_CACHES: Any = vars(opcode)["_inline_cache_entries"]
_LONG_LOCATION, _NO_LOCATION, _MOST_WORDS_A_LOCATION = 14, 15, 8


@dataclasses.dataclass
class Instruction:
    name: str
    arg: int = 0
    #: What ``dis`` makes of the argument, such as an attribute's name or an operator's symbol.
    meaning: Any = None
    position: dis.Positions | None = None
    #: Its offset in the original code, by which jumps and handlers name it. None if it is new.
    label: int | None = None
    #: The label that it jumps to.
    target: int | None = None

    @property
    def words(self) -> int:
        return self.prefixes + 1 + self.caches

    @property
    def prefixes(self) -> int:
        return max(self.arg.bit_length() - 1, 0) // 8

    @property
    def caches(self) -> int:
        if isinstance(_CACHES, list):
            return _CACHES[dis.opmap[self.name]]
        return _CACHES.get(self.name, 0)


class _Handler(NamedTuple):
    start: int
    end: int
    target: int
    depth: int
    lasti: bool


def disassembled(code: CodeType) -> list[Instruction]:
    rows, label = [], None
    for raw in dis.get_instructions(code):
        label = raw.offset if label is None else label
        if raw.opname != "EXTENDED_ARG":
            meaning = raw.argrepr if raw.opname == "BINARY_OP" else raw.argval
            target = raw.argval if raw.opcode in dis.hasjrel else None
            rows.append(
                Instruction(raw.opname, raw.arg or 0, meaning, raw.positions, label, target)
            )
            label = None
    return rows


def assembled(original: CodeType, rows: Sequence[Instruction], **changes: Any) -> CodeType:
    """The original with these instructions. Its jumps, handlers and lines move with them."""
    places = _laid_out(rows, len(original.co_code))
    handlers = [_Handler(*entry) for entry in vars(dis.Bytecode(original))["exception_entries"]]
    return original.replace(
        co_code=bytes(byte for row in rows for byte in _encoded(row)),
        co_linetable=bytes(_locations(rows, original.co_firstlineno)),
        co_exceptiontable=bytes(byte for h in handlers for byte in _handler_entry(h, places)),
        **changes,
    )


def _laid_out(rows: Sequence[Instruction], last_label: int) -> dict[int | None, int]:
    """Set the jumps' distances, and give the word at which each label now is."""
    while True:  # a longer jump may need a prefix, which makes other jumps longer
        ends = list(itertools.accumulate(row.words for row in rows))
        places = dict(zip([*(row.label for row in rows), last_label], [0, *ends]))
        for row, end in zip(rows, ends):
            if row.target is not None:
                row.arg = abs(places[row.target] - end)
        if sum(row.words for row in rows) == ends[-1]:
            return places


def _encoded(row: Instruction) -> Iterator[int]:
    for shift in range(8 * row.prefixes, 0, -8):
        yield from (dis.EXTENDED_ARG, row.arg >> shift & 255)
    yield from (dis.opmap[row.name], row.arg & 255, *bytes(2 * row.caches))


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _continued(digits: Sequence[int]) -> list[int]:
    """Each digit but the last has the bit that says that more follow."""
    return [*(digit | 64 for digit in digits[:-1]), digits[-1]]


def _handler_entry(handler: _Handler, places: dict[int | None, int]) -> list[int]:
    start, end, target = (places[label] for label in handler[:3])
    numbers = start, end - start, target, handler.depth << 1 | handler.lasti
    first, *rest = [byte for n in numbers for byte in _continued(_digits(n)[::-1])]
    return [first | 128, *rest]


def _locations(rows: Sequence[Instruction], line: int) -> Iterator[int]:
    for row in rows:
        for left in range(row.words, 0, -_MOST_WORDS_A_LOCATION):
            head = 128 | min(left, _MOST_WORDS_A_LOCATION) - 1
            first, last, *columns = row.position or (None, None)
            if first is None:
                yield head | _NO_LOCATION << 3
                continue
            yield head | _LONG_LOCATION << 3
            step, line = first - line, first
            signed = -step << 1 | 1 if step < 0 else step << 1
            shifted = [0 if column is None else column + 1 for column in columns]
            for number in (signed, (last or first) - first, *shifted):
                yield from _continued(_digits(number))
