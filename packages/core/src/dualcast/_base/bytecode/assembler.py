"""Builds a code object from instructions: its bytecode, exception table and table of locations."""

from __future__ import annotations

import dis
import itertools
import opcode
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from dualcast._base.bytecode.instructions import ExceptionEntry, Instruction, read_exception_table

#: How many words of inline cache follow each opcode: a list before Python 3.13, then a mapping.
_CACHES: Any = vars(opcode)["_inline_cache_entries"]
if isinstance(_CACHES, list):
    _CACHES = dict(zip(dis.opname, _CACHES))
_LONG_LOCATION, _NO_LOCATION, _MOST_WORDS_A_LOCATION = 14, 15, 8


def assembled(
    code: CodeType, steps: list[Instruction], replacements: list[list[Instruction]], **changes: Any
) -> CodeType:
    """A copy of ``code`` with a list of instructions in place of each of its ``steps``.

    Jumps, exception handlers and source locations move with them.
    """
    rows = [row for new in replacements for row in new]
    starts = _resolve_jumps(rows, [0, *itertools.accumulate(map(len, replacements))])
    handlers = read_exception_table(code, steps)
    return code.replace(
        co_code=bytes(byte for row in rows for byte in _encoded(row)),
        co_linetable=bytes(_locations(steps, starts, code.co_firstlineno)),
        co_exceptiontable=bytes(byte for h in handlers for byte in _handler_entry(h, starts)),
        **changes,
    )


def _prefixes(row: Instruction) -> int:
    return max(row.arg.bit_length() - 1, 0) // 8


def _words(row: Instruction) -> int:
    return _prefixes(row) + 1 + _CACHES.get(row.name, 0)


def _resolve_jumps(rows: list[Instruction], firsts: Sequence[int]) -> list[int]:
    """Set the jumps' distances. Given the first row of each replacement, gives its first word."""
    while True:  # a longer jump may need a prefix, which makes other jumps longer
        starts = [0, *itertools.accumulate(map(_words, rows))]
        for i, row in enumerate(rows):
            if row.target is not None:
                rows[i] = row._replace(arg=abs(starts[firsts[row.target]] - starts[i + 1]))
        if sum(map(_words, rows)) == starts[-1]:
            return [starts[first] for first in firsts]


def _encoded(row: Instruction) -> Iterator[int]:
    for shift in range(8 * _prefixes(row), 0, -8):
        yield from (dis.EXTENDED_ARG, row.arg >> shift & 255)
    yield from (dis.opmap[row.name], row.arg & 255, *bytes(2 * _CACHES.get(row.name, 0)))


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _continued(digits: Sequence[int]) -> list[int]:
    """Each digit but the last has the bit that says that more follow."""
    return [*(digit | 64 for digit in digits[:-1]), digits[-1]]


def _handler_entry(handler: ExceptionEntry, starts: Sequence[int]) -> list[int]:
    start, end, target = (starts[index] for index in handler[:3])
    numbers = start, end - start, target, handler.depth << 1 | handler.lasti
    first, *rest = [byte for n in numbers for byte in _continued(_digits(n)[::-1])]
    return [first | 128, *rest]


def _locations(steps: Sequence[Instruction], starts: Sequence[int], line: int) -> Iterator[int]:
    for old, (start, end) in zip(steps, itertools.pairwise(starts)):
        for left in range(end - start, 0, -_MOST_WORDS_A_LOCATION):
            head = 128 | min(left, _MOST_WORDS_A_LOCATION) - 1
            first, last, *columns = old.span
            if first is None:
                yield head | _NO_LOCATION << 3
                continue
            yield head | _LONG_LOCATION << 3
            step, line = first - line, first
            signed = -step << 1 | 1 if step < 0 else step << 1
            shifted = [0 if column is None else column + 1 for column in columns]
            for number in (signed, (last or first) - first, *shifted):
                yield from _continued(_digits(number))
