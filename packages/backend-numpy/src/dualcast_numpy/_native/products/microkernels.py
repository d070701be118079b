"""The microkernels, which compute a strip of a few rows of the result, by register blocks.

Both subroutines take a :class:`Strip`. Each sum starts from zero and is added to the result at the
end, so a long sum is a sum of block sums.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

from dualcast_numpy._native.builder import I64, PTR, VOID, Value, Variable, zero
from dualcast_numpy._native.products.coder import Coder, Registers, Subroutine
from dualcast_numpy._native.products.prefetch import fetch
from dualcast_numpy._pool import LINE

#: With fewer independent sums than this, each multiply-add waits for the one before.
_SUMS_IN_FLIGHT = 4

#: How ``b`` arrives: it is in the caches, or comes from memory in panels, or in long rows.
Source = Literal["caches", "panels", "rows"]
#: How far the prefetches of ``b`` run ahead.
_BYTES_AHEAD = {"caches": 0, "panels": 2048, "rows": 512}


class Strip(NamedTuple):
    """The arguments of a subroutine. Strides are in elements."""

    a: Value
    b: Value
    out: Value
    #: The ``PrefetchQueue``, if the source is panels.
    prefetches: Value
    rows: Value
    columns: Value
    depth: Value
    a_row: Value
    a_term: Value
    b_term: Value
    #: From the columns of one block to those of the next or, for ``inner``, from column to column.
    b_across: Value
    out_row: Value
    out_column: Value
    #: Zero if the result is overwritten, not added to.
    adds: Value


def _start(registers: Registers) -> tuple[Coder, Strip]:
    b = Coder(registers, VOID, *[PTR] * 4, *[I64] * (len(Strip._fields) - 4))
    return b, Strip(*b.parameters)


def _sums(b: Coder, rows: int, columns: int) -> list[list[Variable]]:
    return [[b.variable(zero(b.registers.vector)) for _ in range(columns)] for _ in range(rows)]


def _add_products(b: Coder, sums: list[Variable], left: Value, rights: list[Value]) -> None:
    for total, right in zip(sums, rights):
        b.set(total, b.intrinsic("fmuladd", left, right, b.get(total)))


def _write_singly(
    b: Coder, s: Strip, out: Value, columns: Value, values: list[Value], width: int
) -> None:
    """Write a block element by element. ``values`` holds its rows, each ``width`` long."""
    scalar, kind = b.registers.scalar, values[0].type
    spilt = b.stack(kind, len(values))
    for index, value in enumerate(values):
        b.store(value, b.step(spilt, index * kind.lanes))
    adds = b.compare("ne", s.adds, 0)
    with b.count(0, columns) as j, b.count(0, s.rows) as i:
        place = b.step(b.step(out, j, s.out_column), i, s.out_row)
        total = b.variable(b.load(scalar, b.step(spilt, b.add(b.mul(i, width), j))))
        with b.when(adds):
            b.set(total, b.binary("fadd", b.get(total), b.load(scalar, place)))
        b.store(b.get(total), place)


def _write_vectors(
    b: Coder, s: Strip, out: Value, block: list[list[Value]], masks: list[Value | None]
) -> None:
    adds, lanes = b.compare("ne", s.adds, 0), b.registers.lanes

    def each_row(earlier: Callable[[int, int], Value] | None) -> None:
        end = b.fresh("written")
        for i, totals in enumerate(block):
            if i:
                b.leave_unless(b.compare("sgt", s.rows, i), end)
            row = b.step(out, i, s.out_row)
            for j, total in enumerate(totals):
                value = b.binary("fadd", total, earlier(i, j)) if earlier else total
                b.store(value, b.step(row, j * lanes), masks[j])
        b.jump(end)
        b.start(end)

    def reader(first: Value, stride: Value, masks: list[Value | None]) -> Callable[..., Value]:
        return lambda i, j: b.read(b.step(b.step(first, i, stride), j * lanes), masks[j])

    if b.registers.has_masks:
        # One copy of the code serves both cases. Even a load of no lanes would wait for a store
        # that it overlaps, so such loads are pointed at ``b``.
        wanted = [mask and b.select(adds, mask, 0) for mask in masks]
        each_row(reader(b.select(adds, out, s.b), b.select(adds, s.out_row, 0), wanted))
    else:
        b.either(adds, lambda: each_row(reader(out, s.out_row, masks)), lambda: each_row(None))


@functools.cache
def outer(
    registers: Registers, height: int, vectors: int, scatters: bool, source: Source
) -> Subroutine:
    """Adds up outer products: elements of ``a``, in any layout, times vectors from rows of ``b``.

    Without masks, ``b`` must be padded to whole blocks. Unless it ``scatters``, the columns of the
    result are adjacent.
    """
    b, s = _start(registers)
    lanes, width = registers.lanes, vectors * registers.lanes
    ahead = _BYTES_AHEAD[source] // registers.itemsize
    rows, panel = b.lines(s.a, s.a_row, s.rows, height), b.variable(s.b)
    with b.blocks(s.columns, width) as (column, columns):
        out = b.step(s.out, column, s.out_column if scatters else None)
        if source == "panels":
            b.run(
                fetch(registers), s.prefetches, out, s.out_row, 1 if scatters else columns, s.rows
            )
        masks = [
            b.first_lanes(columns, j * lanes) if registers.has_masks else None
            for j in range(vectors)
        ]
        sums, line = _sums(b, height, vectors), b.variable(b.get(panel))
        with b.count(0, s.depth) as term:
            rights = [b.read(b.step(b.get(line), j * lanes), masks[j]) for j in range(vectors)]
            along = b.mul(term, s.a_term)
            for j in range(0, width if ahead else 0, LINE // registers.itemsize):
                b.prefetch(b.step(b.get(line), j + ahead))
            for row, totals in zip(rows, sums):
                left = b.splat(b.load(registers.scalar, b.step(row, along)), lanes)
                _add_products(b, totals, left, rights)
            b.set(line, b.step(b.get(line), s.b_term))
        b.set(panel, b.step(b.get(panel), s.b_across))
        block = [list(map(b.get, totals)) for totals in sums]
        values = [value for row in block for value in row]
        singly = functools.partial(_write_singly, b, s, out, columns, values, width)
        whole = functools.partial(_write_vectors, b, s, out, block, masks)
        if scatters:
            singly()
        elif registers.has_masks:
            whole()
        else:
            b.either(b.compare("eq", columns, width), whole, singly)
    return b.subroutine(f"outer{height}x{vectors}{'s' * scatters}_{source}")


def _lane_sums(b: Coder, vectors: list[Value]) -> list[Value]:
    """Vectors whose lanes are, in order, the sums of the lanes of a power of two of vectors."""
    run = vectors[0].type.lanes  # how many adjacent lanes belong to one sum
    while run > 1:
        lanes, run = vectors[0].type.lanes, run // 2
        pairs = list(zip(vectors[::2], vectors[1::2] or vectors))
        count = lanes * min(len(vectors), 2)
        halves = [[i for i in range(count) if i // run % 2 == half] for half in (0, 1)]
        vectors = [
            b.binary("fadd", *(b.shuffle(first, picks, second) for picks in halves))
            for first, second in pairs
        ]
    return vectors


def _write_dots(
    b: Coder, s: Strip, out: Value, columns: Value, values: list[Value], width: int, scatters: bool
) -> None:
    if scatters or width == 1 or not b.registers.has_masks:
        _write_singly(b, s, out, columns, values, width)
        return
    rows = [
        [b.shuffle(value, [start + j % width for j in range(b.registers.lanes)])]
        for value in values
        for start in range(0, value.type.lanes, width)
    ]
    _write_vectors(b, s, out, rows, [b.first_lanes(columns)])


@functools.cache
def inner(registers: Registers, height: int, width: int, scatters: bool) -> Subroutine:
    """Takes dot products of rows of ``a`` and columns of ``b``, which must both be contiguous."""
    b, s = _start(registers)
    lanes, ways = registers.lanes, max(1, _SUMS_IN_FLIGHT // (height * width))
    rows, whole = b.lines(s.a, s.a_row, s.rows, height), b.binary("and", s.depth, -lanes * ways)

    def read_some(pointer: Value, count: Value) -> Value:
        if registers.has_masks:
            return b.read(pointer, b.first_lanes(count))
        one, kind = b.load(registers.scalar, pointer), registers.vector
        return b.emit(kind, f"insertelement {zero(kind)}, {one}, i32 0")

    with b.blocks(s.columns, width) as (column, columns):
        lines = b.lines(b.step(s.b, column, s.b_across), s.b_across, columns, width)
        sums = [_sums(b, height, width) for _ in range(ways)]
        with b.when(b.compare("ne", whole, 0)), b.count(0, whole, lanes * ways) as term:
            for way in range(ways):
                along = b.add(term, way * lanes)
                rights = [b.read(b.step(line, along)) for line in lines]
                for row, totals in zip(rows, sums[way]):
                    _add_products(b, totals, b.read(b.step(row, along)), rights)
        at_once = lanes if registers.has_masks else 1
        with b.when(b.compare("ne", whole, s.depth)), b.count(whole, s.depth, at_once) as term:
            left = b.least(b.sub(s.depth, term), lanes)
            rights = [read_some(b.step(line, term), left) for line in lines]
            for row, totals in zip(rows, sums[0]):
                _add_products(b, totals, read_some(b.step(row, term), left), rights)
        by_way = [[b.get(total) for totals in way for total in totals] for way in sums]
        values = [functools.reduce(functools.partial(b.binary, "fadd"), v) for v in zip(*by_way)]
        out = b.step(s.out, column, s.out_column)
        _write_dots(b, s, out, columns, _lane_sums(b, values), width, scatters)
    return b.subroutine(f"inner{height}x{width}{'s' * scatters}")
