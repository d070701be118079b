"""From a product's plan to the launches that compute it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast_numpy._native import jit
from dualcast_numpy._native.builder import Function
from dualcast_numpy._native.products import tasks
from dualcast_numpy._native.products.code import Registers
from dualcast_numpy._native.products.packing import panel_rows
from dualcast_numpy._native.products.plan import Cuts, Plan, Product, choose, cut, pieces, rounded

_OUT, _FIRST_TEMPORARY = 2, 3
_WORK_IN_A_CYCLE = 16
#: The elements that a tile of a copy or of a sum of chunks reads.
_TILE_ELEMENTS = 1 << 15


class Task(NamedTuple):
    """One launch."""

    function: Function
    #: Its table, after the runtime's own words.
    numbers: list[int]
    #: Any thread may run any tile, in any order.
    tiles: int
    #: The rough cost of all tiles, in the units of ``Kernel.cost``.
    work: int
    #: What its function's buffers are: 0 for a, 1 for b, 2 for out, and 3 + i for temporary i.
    buffers: tuple[int, ...]


class Lowered(NamedTuple):
    #: Their sizes in bytes. Each is aligned to 64 bytes, and may hold anything.
    temporaries: tuple[int, ...]
    #: These read only the steady operand, and run once before any number of products.
    prepare: tuple[Task, ...]
    #: These run in order, for each product.
    run: tuple[Task, ...]
    #: The temporaries that ``prepare`` writes and ``run`` only reads, counted from 0.
    kept: tuple[int, ...]


class _Table(dict[str, int]):
    """A task's numbers by name."""

    tiles = 1

    def cut(self, axis: str, size: int, tile: int) -> None:
        count = pieces(size, tile)
        self.update({axis: size, f"{axis}_tile": tile, f"{axis}_tiles": count})
        self.tiles *= count

    def lead(self, index: int, size: int, **strides: int) -> None:
        self[f"lead{index}"] = size
        self.update({f"{operand}_lead{index}": stride for operand, stride in strides.items()})
        self.tiles *= size

    def task(self, template: tasks.Template, cycles: float, *buffers: int) -> Task:
        numbers = [self[name] for name in template.names]
        return Task(template.function, numbers, self.tiles, int(cycles * _WORK_IN_A_CYCLE), buffers)


def _packed(plan: Plan) -> tuple[Task, int, Product]:
    """The task that packs all of ``b``, the elements that it needs, and the product on those."""
    p, registers, width = plan.product, plan.variant.registers, plan.variant.width
    height, table = panel_rows(registers, p.terms.size), _Table()
    table.cut("columns", p.columns.size, rounded(pieces(_TILE_ELEMENTS, height), width))
    table.update(terms=p.terms.size, b_term=p.terms.b, b_column=p.columns.b)
    table.update(out_column=height, panel=height * width)
    size, lead, axes = height * rounded(p.columns.size, width), [], 0
    for axis in p.lead:
        lead.append(axis._replace(b=size if axis.b else 0))
        if axis.b:
            table.lead(axes, axis.size, b=axis.b, out=size)
            size, axes = size * axis.size, axes + 1
    template = tasks.pack(registers, p.b_layout, width, axes)
    packed = p._replace(
        lead=tuple(lead),
        columns=p.columns._replace(b=height),
        terms=p.terms._replace(b=width),
        operands=(p.operands[0], _FIRST_TEMPORARY),
    )
    return table.task(template, size / 2, p.operands[1], _FIRST_TEMPORARY), size, packed


def _multiplied(plan: Plan, p: Product, cuts: Cuts, out: int, chunk: int) -> Task:
    v, (batch, *lead), table = plan.variant, p.lead, _Table()
    table.cut("columns", p.columns.size, cuts.columns)
    table.cut("rows", p.rows.size, cuts.rows)
    table.cut("terms", p.terms.size, cuts.terms)
    table.cut("batch", batch.size, cuts.batch)
    for name, axis in {"row": p.rows, "column": p.columns, "term": p.terms, "batch": batch}.items():
        table.update({f"a_{name}": axis.a, f"b_{name}": axis.b, f"out_{name}": axis.out})
    for i, axis in enumerate(lead):
        table.lead(i, axis.size, a=axis.a, b=axis.b, out=axis.out)
    table.update(
        block=cuts.block,
        out_chunk=chunk,
        b_across=p.columns.b * (1 if v.is_inner else v.width),
        panel=panel_rows(v.registers, cuts.block) * v.width,
        in_place=-v.width if plan.in_place else 0,
    )
    # What is fetched ahead is spread over the blocks of registers that come before its use.
    panels = pieces(cuts.columns, v.width)
    a_rows = pieces(cuts.block * v.height, tasks.PACKED_ROWS) if v.packs_a else v.height
    b_rows = cuts.block if v.packs_b == "rows" else cuts.columns
    table.update(
        a_wanted=v.height if p.terms.a == 1 else 0,
        a_each=pieces(a_rows, panels),
        b_each=pieces(b_rows, panels * pieces(cuts.rows, v.height)),
    )
    return table.task(tasks.multiply(v, len(lead)), plan.cycles * p.matrices, *p.operands, out)


def _combined(registers: Registers, elements: int, chunks: int, parts: int) -> Task:
    table = _Table(chunks=chunks, part_chunk=rounded(elements, registers.lanes))
    table.cut("elements", elements, rounded(pieces(_TILE_ELEMENTS, chunks), registers.lanes))
    return table.task(tasks.combine(registers), elements * chunks / 4, parts, _OUT)


def lower(
    dtype: Any,
    shape: Sequence[int],
    depth: int,
    a_strides: Sequence[int],
    b_strides: Sequence[int],
    target: jit.Target,
    steady: int | None,
) -> Lowered:
    """The launches that compute ``out = a @ b``, in float32 or float64.

    Args:
        shape: ``(*lead, m, n)``, of a result that is dense, in C order and not empty.
        depth: the number of terms in each sum, at least 1.
        a_strides, b_strides: in elements, for ``(*lead, m, depth)`` and ``(*lead, depth, n)``.
        steady: the operand, 0 or 1, that stays the same for many products, if one does.
    """
    registers = Registers.of(target, np.dtype(dtype).itemsize)
    plan = choose(Product.of(shape, depth, a_strides, b_strides), registers, steady)
    product, cuts, sizes, prepare = plan.product, cut(plan), [], []
    if plan.prepares:
        task, size, product = _packed(plan)
        prepare.append(task)
        sizes.append(size)
    chunks, elements = pieces(depth, cuts.terms), math.prod(shape)
    if chunks == 1:
        run = [_multiplied(plan, product, cuts, _OUT, 0)]
    else:
        parts, chunk = _FIRST_TEMPORARY + len(sizes), rounded(elements, registers.lanes)
        sizes.append(chunks * chunk)
        run = [
            _multiplied(plan, product, cuts, parts, chunk),
            _combined(registers, elements, chunks, parts),
        ]
    temporaries = tuple(size * registers.itemsize for size in sizes)
    return Lowered(temporaries, tuple(prepare), tuple(run), tuple(range(len(prepare))))


def prefers_blas(
    dtype: Any, shape: Sequence[int], depth: int, a_strides: Sequence[int], b_strides: Sequence[int]
) -> bool:
    """Whether BLAS is clearly quicker for a product on its own.

    Only for a tall matrix of very few columns times a vector, and for batches of single
    elements, was it seen to be. That does not pay for its threads, which spin afterwards.
    """
    return False
