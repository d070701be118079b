"""The cost model that chooses a product's microkernel, packing and tiles.

It uses only the shape, the strides and the registers. The *terms* are the axis that is summed over,
and a *steady* operand is loop-invariant, so that it can be packed once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualcast_numpy._native.products.coder import Registers
from dualcast_numpy._native.products.microkernels import Source
from dualcast_numpy._native.products.packing import Layout, panel_rows
from dualcast_numpy._native.products.tasks import PACKED_BYTES, PACKED_ROWS, PACKED_TERMS, Variant

#: Rows and vectors of the result that are held at once, by the number of registers. Earlier ones
#: are preferred, so that the products of a program tend to share their code.
_OUTER_BLOCKS = {
    32: ((8, 2), (6, 4), (4, 4), (8, 1), (4, 1), (4, 2), (2, 4), (1, 4)),
    16: ((6, 2), (4, 2), (8, 1), (4, 1), (2, 4), (1, 4)),
}
_INNER_BLOCKS = {32: ((4, 4), (1, 8), (1, 1)), 16: ((2, 4), (1, 8), (1, 1))}
#: The first plan is taken that is estimated to be within this factor of the best.
_CLOSE_ENOUGH = 1.15
_CALL_CYCLES = 20

_FIRST_CACHE, _SECOND_CACHE = 1 << 15, 1 << 20
#: The rows that are read side by side, where ``b`` comes from memory only once.
_STREAMS = 16
#: Where ``a`` has no longer side than this, ``b`` is read too seldom to pay for packing it.
_SMALL_SIDE_BYTES = 96
#: A tile is at least this many cycles, and a product is cut into this many where that is free.
_TILE_CYCLES, _TILES = 1 << 15, 16
#: At most this many block sums are added up in the product's own precision.
_BLOCKS_IN_A_CHUNK = 128


class MatmulAxis(NamedTuple):
    """An axis of a product, and the strides of the operands along it."""

    size: int
    a: int
    b: int
    out: int

    def swapped(self) -> MatmulAxis:
        return self._replace(a=self.b, b=self.a)


class MatmulAxes(NamedTuple):
    """A product's axes: the leading ones, the result's rows and columns, and the terms."""

    #: From the fastest axis to the slowest. There is at least one.
    lead: tuple[MatmulAxis, ...]
    rows: MatmulAxis
    columns: MatmulAxis
    terms: MatmulAxis
    #: The buffers that hold ``a`` and ``b``.
    operands: tuple[int, int] = (0, 1)

    @classmethod
    def of(cls, shape: Sequence[int], depth: int, a: Sequence[int], b: Sequence[int]) -> MatmulAxes:
        """The product with as few axes as possible. A batch that shares ``b`` becomes rows."""
        *lead, m, n = shape
        axes, size = [MatmulAxis(m, a[-2], 0, n)], m * n
        for axis in zip(lead[::-1], a[-3::-1], b[-3::-1]):
            new, last = MatmulAxis(*axis, size), axes[-1]
            size *= new.size
            if new.size == 1:
                continue
            if last.size == 1 and new.b == 0:
                axes[-1] = new
            elif (new.a, new.b) == (last.a * last.size, last.b * last.size):
                axes[-1] = last._replace(size=last.size * new.size)
            else:
                axes.append(new)
        batch = tuple(axes[1:]) or (MatmulAxis(1, 0, 0, 0),)
        terms = MatmulAxis(depth, a[-1], b[-2], 0) if depth > 1 else MatmulAxis(1, 1, 1, 0)
        return cls(batch, axes[0], MatmulAxis(n, 0, b[-1], 1), terms)

    def transposed(self) -> MatmulAxes:
        """The same product as ``out.T = b.T @ a.T``."""
        lead, (a, b) = tuple(axis.swapped() for axis in self.lead), self.operands
        return MatmulAxes(
            lead, self.columns.swapped(), self.rows.swapped(), self.terms.swapped(), (b, a)
        )

    @property
    def matrices(self) -> int:
        return math.prod(axis.size for axis in self.lead)

    @property
    def scatters(self) -> bool:
        return self.columns.out != 1 and self.columns.size > 1

    @property
    def b_layout(self) -> Layout:
        if self.columns.b == 1 or self.columns.size == 1:
            return "rows"
        return "columns" if self.terms.b == 1 else "nothing"


class MatmulPlan(NamedTuple):
    product: MatmulAxes
    variant: Variant
    #: All of ``b`` is packed beforehand.
    prepares: bool
    #: Whole blocks of ``b`` are read where they are.
    in_place: bool
    #: The estimate for one matrix.
    cycles: float


class Cuts(NamedTuple):
    """The sizes of a tile, and the terms that it adds up at a time."""

    batch: int
    rows: int
    columns: int
    terms: int
    block: int


def pieces(total: int, size: int) -> int:
    return -(-total // size)


def rounded(total: int, unit: int) -> int:
    return pieces(total, unit) * unit


def _evenly(total: int, most: int, unit: int = 1) -> int:
    """The size of equal pieces: a multiple of ``unit``, and at most ``most`` if that is one."""
    return rounded(pieces(total, pieces(total, max(most // unit, 1) * unit)), unit)


def _is_worth_keeping(p: MatmulAxes, registers: Registers, width: int) -> bool:
    """Whether a packed copy of a steady ``b`` helps, and is not many times its size."""
    if p.b_layout == "rows" and p.columns.size < registers.lanes:
        return False
    copies = math.prod(axis.size for axis in p.lead if axis.b)
    held = copies * math.prod(axis.size for axis in (p.terms, p.columns) if axis.b)
    packed = copies * panel_rows(registers, p.terms.size) * rounded(p.columns.size, width)
    return packed <= max(4 * held, _SECOND_CACHE // registers.itemsize)


def _outer(
    p: MatmulAxes, registers: Registers, height: int, vectors: int, steady: bool
) -> MatmulPlan:
    m, n, k = p.rows.size, p.columns.size, p.terms.size
    lanes, width, layout = registers.lanes, vectors * registers.lanes, p.b_layout
    strips, panels = pieces(m, height), pieces(n, width)
    span = min(k, PACKED_TERMS) * abs(p.terms.b) * registers.itemsize
    is_small = max(m, k) * registers.itemsize <= _SMALL_SIDE_BYTES
    near = span <= _FIRST_CACHE or abs(p.terms.b) <= width or is_small
    in_place = layout == "rows" and (strips <= 2 or near)
    prepares = steady and _is_worth_keeping(p, registers, width)
    needs_padding = not registers.has_masks and n % width != 0
    packs_b = None if prepares or (in_place and not needs_padding) else layout
    a_span = min(k, PACKED_TERMS) * abs(p.terms.a) * registers.itemsize
    packs_a = p.rows.a == 1 and a_span > 4 * _FIRST_CACHE and m > height
    source: Source = "caches"
    if (m * k + k * n + m * n) * registers.itemsize > _SECOND_CACHE:
        source = "rows" if in_place and not (prepares or near) else "panels" if k >= 32 else source
    variant = Variant(registers, height, width, False, p.scatters, packs_a, packs_b, source)

    # Two multiply-adds or two loads in a cycle, if they need not wait for each other.
    term = max(height * vectors / 2, (height + vectors) / 2 + 1, 3) + 0.5
    singly = m * n if p.scatters else m * (n % width) * needs_padding
    writes = strips * (panels * (height * vectors + 10) + _CALL_CYCLES) + 2 * singly
    cycles = strips * panels * k * term + writes * pieces(k, PACKED_TERMS)
    if packs_b and not in_place:
        each = {"rows": 2, "columns": 12, "nothing": 1.5 * min(n, lanes)}[layout]
        rows = panel_rows(registers, k) if layout == "columns" else k
        cycles += (panels * vectors * rows * each + 20) * pieces(m, 1024)
    return MatmulPlan(p, variant, prepares, in_place, cycles + packs_a * m * k / 4)


def _inner(p: MatmulAxes, registers: Registers, height: int, width: int) -> MatmulPlan:
    m, n, k = p.rows.size, p.columns.size, p.terms.size
    steps = pieces(k, registers.lanes) if registers.has_masks else sum(divmod(k, registers.lanes))
    step = max(height * width / 2, (height + width) * 0.75) + 0.5
    blocks = pieces(m, height) * pieces(n, width)
    singly = m * n if p.scatters or not registers.has_masks else 0
    cycles = blocks * (steps * step + 1.5 * height * width + 12) + 2 * singly
    cycles += _CALL_CYCLES * pieces(m, height)
    if min(m, n) > 32:  # its blocks are too small to keep the caches' traffic down
        cycles *= 1.5
    return MatmulPlan(p, Variant(registers, height, width, True, p.scatters), False, True, cycles)


def _candidates(
    product: MatmulAxes, registers: Registers, steady: int | None
) -> Iterator[MatmulPlan]:
    for p in (product, product.transposed()):
        for height, vectors in _OUTER_BLOCKS[registers.number]:
            yield _outer(p, registers, height, vectors, steady == p.operands[1])
        if p.terms.a == p.terms.b == 1:
            for height, width in _INNER_BLOCKS[registers.number]:
                yield _inner(p, registers, height, width)


def choose(product: MatmulAxes, registers: Registers, steady: int | None) -> MatmulPlan:
    plans = list(_candidates(product, registers, steady))
    least = min(plan.cycles for plan in plans)
    return next(plan for plan in plans if plan.cycles <= _CLOSE_ENOUGH * least)


def _cache_blocks(plan: MatmulPlan) -> tuple[int, int, int]:
    """The most rows, columns and terms to work on at a time."""
    p, v = plan.product, plan.variant
    k, itemsize = p.terms.size, v.registers.itemsize
    if v.is_inner:
        block = _evenly(k, (256 if v.height == 1 else 64) * v.registers.lanes, v.registers.lanes)
        lines = PACKED_BYTES // itemsize // block
        return lines, lines, block
    block = _evenly(k, PACKED_TERMS)
    if plan.prepares and not v.packs_a:
        block = _evenly(k, 2 * PACKED_TERMS)
    elif v.source == "rows":
        block = _evenly(k, _STREAMS)
    columns = PACKED_BYTES // itemsize // panel_rows(v.registers, block)
    return 22 * PACKED_ROWS, columns, block


def _added_cycles(plan: MatmulPlan) -> tuple[float, float, float]:
    """The cost of one more cut of the rows, of the columns or of the terms, for one matrix.

    Each piece of the terms needs a result of its own, so a large one is not worth the memory.
    """
    p, v = plan.product, plan.variant
    m, n, k = p.rows.size, p.columns.size, p.terms.size

    def again(elements: int, is_packed: bool) -> float:
        is_far = elements * v.registers.itemsize > _SECOND_CACHE
        return elements * (0.1 if is_packed else 0.01) * (5 if is_far else 1)

    rows = again(k * n, v.packs_b is not None and not plan.in_place)
    columns = again(m * k, v.packs_a) + (100 * k if v.source == "rows" else 0)
    is_small = p.matrices * m * n * v.registers.itemsize <= _SECOND_CACHE // 4
    return rows, columns, 0.3 * m * n + 1000 / p.matrices if is_small else math.inf


def cut(plan: MatmulPlan) -> Cuts:
    """Tiles that fit the caches, and then smaller ones for threads, where that costs little."""
    p, v = plan.product, plan.variant
    most_rows, most_columns, block = _cache_blocks(plan)
    sizes = p.rows.size, p.columns.size, p.terms.size
    units = PACKED_ROWS if v.packs_a else v.height, v.width, block
    tile = list(map(_evenly, sizes, (most_rows, most_columns, _BLOCKS_IN_A_CHUNK * block), units))
    cycles, added = plan.cycles * p.matrices, _added_cycles(plan)
    while True:
        counts = list(map(pieces, sizes, tile))
        tiles = p.matrices * math.prod(counts)
        costs = [(counts[i] * added[i], i) for i in range(3) if tile[i] > units[i]]
        cost, i = min(costs, default=(math.inf, 0))
        # The first few threads gain most, so they may cost most.
        share = 0.2 if tiles == 1 else 0.05 if tiles < 4 else 0.015
        if tiles >= min(_TILES, cycles // _TILE_CYCLES) or cost > share * plan.cycles:
            batch = _evenly(p.lead[0].size, int(_TILE_CYCLES * tiles / cycles))
            return Cuts(batch, tile[0], tile[1], tile[2], block)
        tile[i] = _evenly(sizes[i], rounded(pieces(tile[i], 2), units[i]), units[i])
