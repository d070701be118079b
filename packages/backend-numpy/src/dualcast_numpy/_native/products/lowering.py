"""From a product's plan to the tasks that compute it."""

from __future__ import annotations

import math
from typing import NamedTuple

from dualcast.extend import routine
from dualcast_numpy._native import jit
from dualcast_numpy._native.products import tasks
from dualcast_numpy._native.products.coder import Registers
from dualcast_numpy._native.products.packing import panel_rows
from dualcast_numpy._native.products.plan import (
    Cuts,
    MatmulAxes,
    MatmulPlan,
    choose,
    cut,
    pieces,
    rounded,
)
from dualcast_numpy._native.steps import Task, temporary

_WORK_IN_A_CYCLE = 16
#: The elements that a tile of a copy or of a sum of chunks reads.
_TILE_ELEMENTS = 1 << 15


class Lowered(NamedTuple):
    #: These pack the loop-invariant operand, and run once before any number of products.
    prepare: list[Task]
    #: These run in order, for each product. They only read what ``prepare`` wrote.
    run: list[Task]


class Numbers(dict[str, int]):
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

    def task(self, template: tasks.TaskTemplate, cycles: float, *buffers: routine.Address) -> Task:
        numbers = [self[name] for name in template.names]
        return Task(template.function, numbers, self.tiles, int(cycles * _WORK_IN_A_CYCLE), buffers)


def _packed(plan: MatmulPlan, b: routine.Address) -> tuple[Task, routine.Address, MatmulAxes]:
    """The task that packs all of ``b``, the packed copy, and the product on that."""
    p, registers, width = plan.product, plan.variant.registers, plan.variant.width
    height, table = panel_rows(registers, p.terms.size), Numbers()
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
        lead=tuple(lead), columns=p.columns._replace(b=height), terms=p.terms._replace(b=width)
    )
    panels = temporary(size, b.array.dtype)
    return table.task(template, size / 2, b, panels), panels, packed


def _multiplied(
    plan: MatmulPlan, p: MatmulAxes, cuts: Cuts, chunk: int, *buffers: routine.Address
) -> Task:
    """The task for ``a``, ``b`` and ``out``, where each chunk of the terms has its own result."""
    v, (batch, *lead), table = plan.variant, p.lead, Numbers()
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
    # Prefetches are spread over the register blocks that run before the data is used.
    panels = pieces(cuts.columns, v.width)
    a_rows = pieces(cuts.block * v.height, tasks.PACKED_ROWS) if v.packs_a else v.height
    b_rows = cuts.block if v.packs_b == "rows" else cuts.columns
    table.update(
        a_wanted=v.height if p.terms.a == 1 else 0,
        a_each=pieces(a_rows, panels),
        b_each=pieces(b_rows, panels * pieces(cuts.rows, v.height)),
    )
    return table.task(tasks.multiply(v, len(lead)), plan.cycles * p.matrices, *buffers)


def _combined(registers: Registers, elements: int, chunks: int, *buffers: routine.Address) -> Task:
    table = Numbers(chunks=chunks, part_chunk=rounded(elements, registers.lanes))
    table.cut("elements", elements, rounded(pieces(_TILE_ELEMENTS, chunks), registers.lanes))
    return table.task(tasks.combine(registers), elements * chunks / 4, *buffers)


def lower(step: routine.Product, target: jit.CpuTarget, steady: int | None) -> Lowered:
    """The tasks that compute a product.

    Args:
        steady: the operand, 0 or 1, that is loop-invariant, if one is.
    """
    dtype = step.out.array.dtype
    registers = Registers.of(target, dtype.itemsize)
    product = MatmulAxes.of(step.shape, step.depth, step.a_strides, step.b_strides)
    plan = choose(product, registers, steady)
    product, cuts, prepare = plan.product, cut(plan), []
    a, b = ((step.a, step.b)[i] for i in product.operands)
    if plan.prepares:
        task, b, product = _packed(plan, b)
        prepare.append(task)
    chunks, elements = pieces(step.depth, cuts.terms), math.prod(step.shape)
    if chunks == 1:
        return Lowered(prepare, [_multiplied(plan, product, cuts, 0, a, b, step.out)])
    chunk = rounded(elements, registers.lanes)
    parts = temporary(chunks * chunk, dtype)
    multiplied = _multiplied(plan, product, cuts, chunk, a, b, parts)
    return Lowered(prepare, [multiplied, _combined(registers, elements, chunks, parts, step.out)])
