"""The functions of a product that the runtime calls, one tile at a time.

Each is built once for a variant, and comes with the names of the numbers in its table.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from dualcast_numpy._native import runtime
from dualcast_numpy._native.builder import I64, PTR, IRFunction, Type, Value, int64, zero
from dualcast_numpy._native.products import microkernels, packing
from dualcast_numpy._native.products.coder import Coder, Registers
from dualcast_numpy._native.products.packing import Layout
from dualcast_numpy._native.products.prefetch import PrefetchQueue

#: The most that a tile packs of ``b`` at a time, and the most terms that it has.
PACKED_BYTES, PACKED_TERMS = 1 << 18, 256
#: The rows of ``a`` that are packed at a time: a multiple of every height and vector.
PACKED_ROWS = 48


class TaskTemplate(NamedTuple):
    function: IRFunction
    names: tuple[str, ...]


class Variant(NamedTuple):
    """All that the code of a product depends on."""

    registers: Registers
    #: The rows and columns of the result that are kept in registers.
    height: int
    width: int
    #: It takes dot products, with vectors along the sum, and not along the rows of the result.
    is_inner: bool = False
    #: The columns of the result are not adjacent.
    scatters: bool = False
    packs_a: bool = False
    #: The layout of ``b``, if tiles pack any of it.
    packs_b: Layout | None = None
    source: microkernels.Source = "caches"


class TileCoder(Coder):
    def __init__(self, registers: Registers) -> None:
        super().__init__(registers, I64, PTR, PTR, PTR, I64)
        self._table, self._buffers, self._thread, index = self.parameters
        self._names: list[str] = []
        self._index = self.variable(index)

    def __getitem__(self, name: str) -> Value:
        """A number from the table. It is read where it is used, which spares registers."""
        if name not in self._names:
            self._names.append(name)
        return runtime.number(self, self._table, self._names.index(name))

    def buffer(self, index: int) -> Value:
        return runtime.data(self, self._buffers, index)

    def coordinate(self, name: str) -> Value:
        """The tile's index on an axis of ``self[name]`` tiles. Ask for the fastest axis first."""
        index, place = self.get(self._index), self.variable(int64(0))
        with self.when(self.compare("ne", index, 0)):  # spares a single tile the divisions
            count = self[name]
            self.set(place, self.binary("urem", index, count))
            self.set(self._index, self.binary("udiv", index, count))
        return self.get(place)

    def part(self, axis: str) -> tuple[Value, Value, Value]:
        """The tile's place on an axis, its first element, and how many it has."""
        place, size = self.coordinate(f"{axis}_tiles"), self[f"{axis}_tile"]
        start = self.mul(place, size)
        return place, start, self.least(self.sub(self[axis], start), size)

    def moved(self, pointer: Value, operand: str, **indices: Value) -> Value:
        for axis, index in indices.items():
            pointer = self.step(pointer, index, self[f"{operand}_{axis}"])
        return pointer

    def leading(self, axes: int) -> dict[str, Value]:
        return {f"lead{i}": self.coordinate(f"lead{i}") for i in range(axes)}

    def room(self, elements: int) -> Value:
        vector = self.registers.vector
        return runtime.scratch(self, self._thread, vector, elements // vector.lanes)

    def template(self) -> TaskTemplate:
        self.ret(runtime.Status.DONE)
        return TaskTemplate(self.finish(), tuple(self._names))


class _CacheBlock(NamedTuple):
    """A part of a product that fits the caches."""

    a: Value
    b: Value
    out: Value
    rows: Value
    columns: Value
    depth: Value
    adds: Value
    #: How many terms the tile's next block has, if it is positive.
    following: Value
    prefetches: PrefetchQueue | None


class _Columns(NamedTuple):
    """Some columns of a block of ``b``, as a strip reads them."""

    b: Value
    first: Value
    number: Value
    term: Value
    across: Value


def _columns(t: TileCoder, v: Variant, block: _CacheBlock) -> list[_Columns]:
    """The columns that are read in place, and those that this packs."""
    if v.packs_b is None:
        return [_Columns(block.b, int64(0), block.columns, t["b_term"], t["b_across"])]
    # Without masks, even an operand that is read in place has its last few columns packed.
    in_place = t.binary("and", block.columns, t["in_place"])
    rest, panels = t.sub(block.columns, in_place), t.room(PACKED_BYTES // v.registers.itemsize)
    with t.when(t.compare("ne", rest, 0)):
        subroutine = packing.pack(v.registers, v.packs_b, v.width)
        source, strides = t.step(block.b, in_place), (t["b_term"], t["b_column"], t["panel"])
        t.run(subroutine, source, panels, block.depth, rest, *strides)
    packed = _Columns(panels, in_place, rest, int64(v.width), t["panel"])
    if v.registers.has_masks:
        return [packed]
    return [_Columns(block.b, int64(0), in_place, t["b_term"], t["b_across"]), packed]


def _strips(
    t: TileCoder,
    v: Variant,
    block: _CacheBlock,
    a_strides: tuple[Value, Value],
    parts: list[_Columns],
) -> None:
    if v.is_inner:
        subroutine = microkernels.inner(v.registers, v.height, v.width, v.scatters)
    else:
        vectors = v.width // v.registers.lanes
        subroutine = microkernels.outer(v.registers, v.height, vectors, v.scatters, v.source)
    prefetches = block.prefetches.address if block.prefetches else Value(PTR, "null")
    with t.blocks(block.rows, v.height) as (row, rows):
        a = t.step(block.a, row, a_strides[0])
        if block.prefetches and not v.packs_a:
            count = t.least(t.sub(t.sub(block.rows, row), v.height), t["a_wanted"])
            next_a = t.step(a, v.height, a_strides[0])
            block.prefetches.set(0, next_a, a_strides[0], block.depth, count, t["a_each"])
        for part in parts:
            with t.when(t.compare("ne", part.number, 0)):
                out = t.moved(block.out, "out", row=row, column=part.first)
                strides = *a_strides, part.term, part.across, t["out_row"], t["out_column"]
                sizes = rows, part.number, block.depth
                strip = microkernels.Strip(a, part.b, out, prefetches, *sizes, *strides, block.adds)
                t.run(subroutine, *strip)


def _block(t: TileCoder, v: Variant, block: _CacheBlock) -> None:
    parts = _columns(t, v, block)
    if block.prefetches and v.packs_b in ("rows", "columns"):
        next_b, count = t.moved(block.b, "b", term=block.depth), block.following
        if v.packs_b == "rows":
            block.prefetches.set(1, next_b, t["b_term"], block.columns, count, t["b_each"])
        else:
            columns = t.select(t.compare("sgt", count, 0), block.columns, 0)
            block.prefetches.set(1, next_b, t["b_column"], count, columns, t["b_each"])
    if not v.packs_a:
        _strips(t, v, block, (t["a_row"], t["a_term"]), parts)
        return
    panel = t.room(PACKED_ROWS * PACKED_TERMS)
    subroutine = packing.pack(v.registers, "rows", PACKED_ROWS)
    with t.blocks(block.rows, PACKED_ROWS) as (row, rows):
        t.run(subroutine, t.step(block.a, row), panel, block.depth, rows, t["a_term"], 1, 0)
        if block.prefetches:
            is_last = t.compare("sge", t.add(row, PACKED_ROWS), block.rows)
            ahead = t.select(is_last, t.mul(block.depth, t["a_term"]), t.add(row, PACKED_ROWS))
            count, length = t.select(is_last, block.following, block.depth), int64(PACKED_ROWS)
            block.prefetches.set(0, t.step(block.a, ahead), t["a_term"], length, count, t["a_each"])
        some = block._replace(a=panel, out=t.moved(block.out, "out", row=row), rows=rows)
        _strips(t, v, some, (int64(1), int64(PACKED_ROWS)), parts)


@functools.cache
def multiply(v: Variant, axes: int) -> TaskTemplate:
    """A tile of ``out = a @ b``, for some matrices of a batch and one chunk of the terms.

    ``axes`` counts the leading axes beside that of the batch.
    """
    t = TileCoder(v.registers)
    _, column, columns = t.part("columns")
    _, row, rows = t.part("rows")
    chunk, term, terms = t.part("terms")
    _, first, batch = t.part("batch")
    lead = t.leading(axes)
    a = t.moved(t.buffer(0), "a", row=row, term=term, **lead)
    b = t.moved(t.buffer(1), "b", column=column, term=term, **lead)
    out = t.moved(t.buffer(2), "out", row=row, column=column, chunk=chunk, **lead)
    prefetches = PrefetchQueue(t) if v.source == "panels" else None
    with t.count(first, t.add(first, batch)) as i, t.blocks(terms, t["block"]) as (start, depth):
        operands = t.moved(a, "a", batch=i, term=start), t.moved(b, "b", batch=i, term=start)
        sizes = rows, columns, depth, start, t.least(t.sub(terms, t.add(start, depth)), depth)
        _block(t, v, _CacheBlock(*operands, t.moved(out, "out", batch=i), *sizes, prefetches))
    return t.template()


@functools.cache
def pack(registers: Registers, layout: Layout, width: int, axes: int) -> TaskTemplate:
    """A tile of ``out = b``, in panels."""
    t = TileCoder(registers)
    _, column, columns = t.part("columns")
    lead = t.leading(axes)
    b = t.moved(t.buffer(0), "b", column=column, **lead)
    out = t.moved(t.buffer(1), "out", column=column, **lead)
    strides = t["b_term"], t["b_column"], t["panel"]
    t.run(packing.pack(registers, layout, width), b, out, t["terms"], columns, *strides)
    return t.template()


@functools.cache
def combine(registers: Registers) -> TaskTemplate:
    """A tile of the sum of the chunks' results, in order and in float64.

    Each chunk is padded to whole vectors.
    """
    t = TileCoder(registers)
    _, first, elements = t.part("elements")
    wide, parts, out = Type("double", registers.lanes), t.buffer(0), t.buffer(1)
    with t.blocks(elements, registers.lanes) as (start, count):
        index, total = t.add(first, start), t.variable(zero(wide))
        with t.count(0, t["chunks"]) as chunk:
            part = t.read(t.moved(t.step(parts, index), "part", chunk=chunk))
            t.set(total, t.binary("fadd", t.get(total), t.cast("fpext", part, wide)))
        value = t.cast("fptrunc", t.get(total), registers.vector)
        t.store(value, t.step(out, index), t.first_lanes(count))
    return t.template()
