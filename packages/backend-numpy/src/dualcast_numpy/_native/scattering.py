"""A native scatter-add of whole rows, as the gradient of ``table[indices]`` needs.

Each target's sum runs in order and in float64, so it equals the eager one bit for bit on any
number of threads. Many short rows are added one by one into a float64 table. Otherwise the
entries of each target are linked in a list, and no such table is needed.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dualcast.extend import ArrayType, Launch, Var, routine
from dualcast_numpy import _pool
from dualcast_numpy._native import jit
from dualcast_numpy._native.builder import I64, Type, Value, constant, int64
from dualcast_numpy._native.launch import launches
from dualcast_numpy._native.operations import DType
from dualcast_numpy._native.products.coder import Registers
from dualcast_numpy._native.products.lowering import Numbers
from dualcast_numpy._native.products.plan import rounded
from dualcast_numpy._native.products.tasks import TaskTemplate, TileCoder
from dualcast_numpy._native.steps import temporary

#: The columns whose totals a tile holds, and the elements that it fills.
_COLUMNS, _TILE_ELEMENTS = 1024, 1 << 14
_END, _LAYOUTS_KEPT = -1, 64
#: With rows this short, following a list costs more than adding them.
_SHORT = 32
_INDEX, _WIDE = np.dtype(np.int64), np.dtype(np.float64)


def _item(t: TileCoder, buffer: int, index: Value) -> Value:
    return t.offset(t.buffer(buffer), "i64", index)


def _target(t: TileCoder, targets: Value, entry: Value, last: Value) -> Value:
    return t.least(t.intrinsic("smax", t.load(I64, t.offset(targets, "i64", entry)), 0), last)


def _add_row(t: TileCoder, source: Value, totals: Value, columns: Value) -> None:
    """The ``totals`` are padded to whole vectors."""
    wide = Type("double", t.registers.lanes)
    with t.blocks(columns, wide.lanes) as (j, count):
        mask = t.first_lanes(count) if wide.lanes > 1 else None
        term, total = t.read(t.step(source, j), mask), t.offset(totals, "double", j)
        t.store(t.binary("fadd", t.load(wide, total), t.cast("fpext", term, wide)), total)


@functools.cache
def _one_by_one(registers: Registers) -> TaskTemplate:
    t = TileCoder(registers)
    targets, x, totals = map(t.buffer, range(3))
    last, pitch = t.sub(t["rows"], 1), t["pitch"]
    columns = t["columns"] if registers.lanes > 1 else int64(1)
    with t.count(0, t["entries"]) as entry:
        own = t.offset(totals, "double", t.mul(_target(t, targets, entry, last), pitch))
        _add_row(t, t.step(x, entry, columns), own, columns)
    return t.template()


@functools.cache
def _link(registers: Registers) -> TaskTemplate:
    """From the entries' ``targets``: each target's ``first`` entry, and each entry's ``next``."""
    t, (targets, first, following) = TileCoder(registers), range(3)
    with t.count(0, t["rows"]) as row:
        t.store(int64(_END), _item(t, first, row))
    with t.count(0, t["entries"]) as done:
        entry = t.sub(t.sub(t["entries"], 1), done)
        head = _item(t, first, _target(t, t.buffer(targets), entry, t.sub(t["rows"], 1)))
        t.store(t.load(I64, head), _item(t, following, entry))
        t.store(entry, head)
    return t.template()


@functools.cache
def _sum(registers: Registers) -> TaskTemplate:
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
            _add_row(t, source, totals, columns)
            t.set(entry, t.load(I64, _item(t, following, t.get(entry))))
        target = t.step(t.step(t.buffer(out), column), row, t["columns"])
        with t.blocks(columns, lanes) as (j, count):
            value = t.cast("fptrunc", t.load(wide, t.offset(totals, "double", j)), registers.vector)
            t.store(value, t.step(target, j), t.first_lanes(count))
    return t.template()


def _arguments(*dtypes: DType) -> tuple[list[Var], list[routine.Address]]:
    arrays = [Var(ArrayType((), dtype)) for dtype in dtypes]
    return arrays, [*map(routine.Address, arrays)]


@functools.lru_cache(_LAYOUTS_KEPT)
def _by_lists(entries: int, rows: int, columns: int, dtype: DType, cpu: jit.CpuTarget) -> Launch:
    arguments, (targets, starts, x, out) = _arguments(_INDEX, _INDEX, dtype, dtype)
    lists = temporary(rows, _INDEX), temporary(entries, _INDEX)
    registers = Registers.of(cpu, dtype.itemsize)
    linking, summing = Numbers(rows=rows, entries=entries), Numbers()
    summing.cut("columns", columns, _COLUMNS)
    summing.cut("rows", rows, _TILE_ELEMENTS // min(columns, _COLUMNS))
    steps = [
        linking.task(_link(registers), 0, targets, *lists),
        summing.task(_sum(registers), (rows + entries) * columns / 2, x, starts, *lists, out),
    ]
    return launches([arguments], [steps], cpu)[0]


@functools.lru_cache(_LAYOUTS_KEPT)
def _by_table(
    entries: int, rows: int, columns: int, dtype: DType, cpu: jit.CpuTarget
) -> tuple[Launch, int]:
    """The launch, and the length of the table's rows."""
    registers, (arguments, buffers) = Registers.of(cpu, 8), _arguments(_INDEX, dtype, _WIDE)
    lanes = min(registers.lanes, 1 << (columns - 1).bit_length())
    pitch = rounded(columns, lanes)
    numbers = Numbers(entries=entries, rows=rows, columns=columns, pitch=pitch)
    template = _one_by_one(registers._replace(itemsize=dtype.itemsize, lanes=lanes))
    return launches([arguments], [[numbers.task(template, entries, *buffers)]], cpu)[0], pitch


def add_rows(x: Any, targets: Any, out: Any, cpu: jit.CpuTarget | None) -> None:
    """Fill ``out`` from ``x``, which has a dense row for each of the ``targets``. None is empty."""
    entries, columns = targets.size, x.size // targets.size
    rows, flat = out.size // columns, np.require(targets, _INDEX, ("C", "A"))
    layout = entries, rows, columns, x.dtype, cpu or jit.host()
    if columns <= _SHORT and rows <= entries:
        launch, pitch = _by_table(*layout)
        totals = _pool.empty((rows, pitch), _WIDE)
        totals[...] = -0.0
        launch([flat, np.ascontiguousarray(x), totals])
        out.reshape(rows, columns)[...] = totals[:, :columns]
        return
    steps = [np.arange(n) * (step // x.itemsize) for n, step in zip(targets.shape, x.strides)]
    _by_lists(*layout)([flat, np.ascontiguousarray(sum(np.ix_(*steps)), _INDEX), x, out])
