"""Software prefetch of a large product's next operands, a few rows with each register block.

The processor's own prefetcher does not follow short rows, and packing would wait for every one.
"""

from __future__ import annotations

import enum
import functools

from dualcast_numpy._native.builder import I64, PTR, VOID, Value, int64
from dualcast_numpy._native.products.coder import Coder, Registers, Subroutine
from dualcast_numpy._pool import LINE


class _Request(enum.IntEnum):
    """The words that describe the rows that are still to be fetched of one operand."""

    NEXT = 0
    STRIDE = 1
    LENGTH = 2
    LEFT = 3
    AT_A_TIME = 4


class PrefetchQueue:
    """The rows of ``a`` and of ``b`` that a tile needs next."""

    def __init__(self, b: Coder) -> None:
        self._b, self.address = b, b.stack(I64, 2 * len(_Request))
        for operand in (0, 1):
            b.store(int64(0), b.word(self.address, operand * len(_Request) + _Request.LEFT))

    def set(
        self, operand: int, first: Value, stride: Value, length: Value, rows: Value, each: Value
    ) -> None:
        """Ask for some rows, if ``rows`` is positive, and for ``each`` of them at a time."""
        start = operand * len(_Request)
        self._b.store_words(self.address, [first, stride, length, rows, each], start)


def _fetch_rows(b: Coder, first: Value, stride: Value, length: Value, rows: Value) -> None:
    with b.count(0, rows) as i:
        row = b.step(first, i, stride)
        with b.count(0, length, LINE // b.registers.itemsize) as j:
            b.prefetch(b.step(row, j), level=2)
        b.prefetch(b.step(row, b.sub(length, 1)), level=2)  # rows need not start on a line


@functools.cache
def fetch(registers: Registers) -> Subroutine:
    """``fetch(prefetches, out, stride, columns, rows)``: the result's block, and queued rows."""
    b = Coder(registers, VOID, PTR, PTR, I64, I64, I64)
    prefetches, *block = b.parameters
    _fetch_rows(b, *block)
    with b.count(0, int64(2 * len(_Request)), len(_Request)) as start:
        request = b.offset(prefetches, "i64", start)
        left = b.load_word(request, _Request.LEFT)
        with b.when(b.compare("sgt", left, 0)):
            first = b.load_pointer(request, _Request.NEXT)
            stride, length, each = (
                b.load_word(request, i)
                for i in (_Request.STRIDE, _Request.LENGTH, _Request.AT_A_TIME)
            )
            _fetch_rows(b, first, stride, length, b.least(left, each))
            b.store(b.step(first, each, stride), b.word(request, _Request.NEXT))
            b.store(b.sub(left, each), b.word(request, _Request.LEFT))
    return b.subroutine("fetch")
