"""Packs a block of a matrix into *panels*: groups of columns, each stored densely row by row.

A panel is a whole number of vectors wide. The last one is padded, with zeros or with copies.
"""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple

from dualcast_numpy._native.builder import I64, PTR, VOID, Value, int64, zero
from dualcast_numpy._native.products.coder import Coder, Registers, Subroutine
from dualcast_numpy._native.transposing import transposed

#: What is contiguous in the source.
Layout = Literal["rows", "columns", "nothing"]


class PackArgs(NamedTuple):
    """The arguments of a subroutine. Strides are in elements."""

    source: Value
    panels: Value
    rows: Value
    columns: Value
    row_stride: Value
    column_stride: Value
    panel_stride: Value


def _singly(
    b: Coder,
    s: PackArgs,
    source: Value,
    panel: Value,
    first: Value | int,
    columns: Value,
    width: int,
) -> None:
    """Fill a panel element by element, from row ``first`` on."""
    with b.count(first, s.rows) as i:
        row, line = b.step(source, i, s.row_stride), b.step(panel, b.mul(i, width))
        for j in range(0, width, b.registers.lanes):
            b.store(zero(b.registers.vector), b.step(line, j))
        with b.count(0, columns) as column:
            value = b.load(b.registers.scalar, b.step(row, column, s.column_stride))
            b.store(value, b.step(line, column))


def _by_rows(b: Coder, s: PackArgs, width: int) -> None:
    """Each row is read from end to end, which is what the processor's prefetcher expects."""
    lanes, has_masks = b.registers.lanes, b.registers.has_masks
    whole = s.columns if has_masks else b.sub(s.columns, b.binary("urem", s.columns, width))
    with b.when(b.compare("ne", whole, 0)), b.count(0, s.rows) as i:
        row, line = b.step(s.source, i, s.row_stride), b.variable(b.step(s.panels, b.mul(i, width)))
        with b.blocks(whole, width) as (column, columns):
            for j in range(0, width, lanes):
                mask = b.first_lanes(columns, j) if has_masks else None
                b.store(b.read(b.step(row, b.add(column, j)), mask), b.step(b.get(line), j))
            b.set(line, b.step(b.get(line), s.panel_stride))
    if not has_masks:
        with b.when(b.compare("ne", whole, s.columns)):
            panel = b.step(s.panels, b.binary("udiv", whole, width), s.panel_stride)
            _singly(b, s, b.step(s.source, whole), panel, 0, b.sub(s.columns, whole), width)


def _turned(b: Coder, s: PackArgs, source: Value, panel: Value, columns: Value, width: int) -> None:
    """Fill a panel by transposing squares in registers. Its padding repeats the last column."""
    lanes, has_masks = b.registers.lanes, b.registers.has_masks
    whole, last = s.rows if has_masks else b.binary("and", s.rows, -lanes), b.sub(columns, 1)
    with b.when(b.compare("ne", whole, 0)), b.count(0, int64(width), lanes) as j:
        first = b.least(j, last)
        corner, count = b.step(source, first, s.column_stride), b.sub(columns, first)
        lines = b.lines(corner, s.column_stride, count, lanes)
        with b.blocks(whole, lanes) as (i, rows):
            mask = b.first_lanes(rows) if has_masks else None
            square = transposed(b, [b.read(b.step(line, i), mask) for line in lines])
            place = b.step(panel, b.add(b.mul(i, width), j))
            for row, value in enumerate(square):
                b.store(value, b.step(place, row * width))
    if not has_masks:
        with b.when(b.compare("ne", whole, s.rows)):
            _singly(b, s, source, panel, whole, columns, width)


def panel_rows(registers: Registers, rows: int) -> int:
    """The rows that a panel needs room for, since whole squares are written."""
    return -(-rows // registers.lanes) * registers.lanes


@functools.cache
def pack(registers: Registers, layout: Layout, width: int) -> Subroutine:
    b = Coder(registers, VOID, PTR, PTR, *[I64] * (len(PackArgs._fields) - 2))
    s = PackArgs(*b.parameters)
    if layout == "rows":
        _by_rows(b, s, width)
    else:
        panel = b.variable(s.panels)
        with b.blocks(s.columns, width) as (column, columns):
            source = b.step(s.source, column, s.column_stride)
            if layout == "columns":
                _turned(b, s, source, b.get(panel), columns, width)
            else:
                _singly(b, s, source, b.get(panel), 0, columns, width)
            b.set(panel, b.step(b.get(panel), s.panel_stride))
    return b.subroutine(f"pack_{layout}{width}")
