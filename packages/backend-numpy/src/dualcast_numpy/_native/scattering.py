"""Adds whole rows into a table, as the gradient of ``table[indices]`` does.

The entries of each target are linked in a list. A target's sum then runs along its list, in order
and in float64, so it has the bits of the eager one on any number of threads.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dualcast.extend import ArrayType, Launch, Var, routine
from dualcast_numpy._native import jit
from dualcast_numpy._native.builder import I64, Type, Value, constant, int64
from dualcast_numpy._native.launch import launches
from dualcast_numpy._native.operations import DType
from dualcast_numpy._native.products.code import Registers
from dualcast_numpy._native.products.lowering import Numbers
from dualcast_numpy._native.products.tasks import Template, TileCoder
from dualcast_numpy._native.steps import temporary

#: The columns whose totals a tile holds, and the elements that it fills.
_COLUMNS, _TILE_ELEMENTS = 1024, 1 << 14
_END, _LAYOUTS_KEPT = -1, 64


def _item(t: TileCoder, buffer: int, index: Value) -> Value:
    return t.offset(t.buffer(buffer), "i64", index)


@functools.cache
def _link(registers: Registers) -> Template:
    """From the entries' ``targets``: each target's ``first`` entry, and each entry's ``next``."""
    t, (targets, first, following) = TileCoder(registers), range(3)
    with t.count(0, t["rows"]) as row:
        t.store(int64(_END), _item(t, first, row))
    with t.count(0, t["entries"]) as done:
        entry = t.sub(t.sub(t["entries"], 1), done)
        head = _item(t, first, t.load(I64, _item(t, targets, entry)))
        t.store(t.load(I64, head), _item(t, following, entry))
        t.store(entry, head)
    return t.template()


@functools.cache
def _sum(registers: Registers) -> Template:
    """A tile of the result, where each entry's row lies at its ``start`` in ``x``."""
    t, (x, starts, first, following, out) = TileCoder(registers), range(5)
    (_, column, columns), (_, top, rows) = t.part("columns"), t.part("rows")
    lanes, wide = registers.lanes, Type("double", registers.lanes)
    totals = t.room(_COLUMNS * 8 // registers.itemsize)
    with t.count(top, t.add(top, rows)) as row:
        with t.count(0, columns, lanes) as j:
            t.store(constant(wide, -0.0), t.offset(totals, "double", j))
        entry = t.variable(t.load(I64, _item(t, first, row)))
        with t.forever() as end:
            t.leave_unless(t.compare("ne", t.get(entry), _END), end)
            source = t.step(t.buffer(x), t.add(t.load(I64, _item(t, starts, t.get(entry))), column))
            with t.blocks(columns, lanes) as (j, count):
                term = t.cast("fpext", t.read(t.step(source, j), t.first_lanes(count)), wide)
                total = t.offset(totals, "double", j)
                t.store(t.binary("fadd", t.load(wide, total), term), total)
            t.set(entry, t.load(I64, _item(t, following, t.get(entry))))
        target = t.step(t.step(t.buffer(out), column), row, t["columns"])
        with t.blocks(columns, lanes) as (j, count):
            value = t.cast("fptrunc", t.load(wide, t.offset(totals, "double", j)), registers.vector)
            t.write(value, t.step(target, j), t.first_lanes(count))
    return t.template()


@functools.lru_cache(_LAYOUTS_KEPT)
def _launch(
    entries: int, rows: int, columns: int, dtype: DType, target: jit.Target | None
) -> Launch:
    """A launch on ``targets, starts, x, out``."""
    target, index = target or jit.host(), np.dtype(np.int64)
    arguments = [Var(ArrayType((), kind)) for kind in (index, index, dtype, dtype)]
    targets, starts, x, out = map(routine.Address, arguments)
    lists = temporary(rows, index), temporary(entries, index)
    registers, linking, summing = Registers.of(target, dtype.itemsize), Numbers(), Numbers()
    linking.update(rows=rows, entries=entries)
    summing.cut("columns", columns, _COLUMNS)
    summing.cut("rows", rows, _TILE_ELEMENTS // min(columns, _COLUMNS))
    steps = [
        linking.task(_link(registers), 0, targets, *lists),
        summing.task(_sum(registers), (rows + entries) * columns / 2, x, starts, *lists, out),
    ]
    return launches([arguments], [steps], target)[0]


def add_rows(x: Any, targets: Any, out: Any, target: jit.Target | None) -> None:
    """Fill ``out`` from ``x``, which has a dense row for each of the ``targets``.

    No array may be empty, and no target out of range.
    """
    columns = x.size // targets.size
    steps = [np.arange(n) * (step // x.itemsize) for n, step in zip(targets.shape, x.strides)]
    indices = [np.ascontiguousarray(i, np.int64) for i in (targets, sum(np.ix_(*steps)))]
    _launch(targets.size, out.size // columns, columns, x.dtype, target)([*indices, x, out])
