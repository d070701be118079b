"""The geometry for fused passes on a GPU: a row stays in the registers of its work-items.

``lanes`` neighbouring work-items share a row, and each has ``own`` of its columns. The loops over
those are unrolled, so that their arrays are registers. Past the matrix's edge a work-item repeats
the last row or column, and its results are dropped. So the loops have no branches.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from dualcast._compiler.workgroup.passes import Access, Pass, RowPasses
from dualcast._compiler.workgroup.printer.accesses import Accesses, PassElements
from dualcast._compiler.workgroup.printer.accumulator import CAccumulator
from dualcast._compiler.workgroup.printer.statements import StatementPrinter
from dualcast._compiler.workgroup.printer.writer import (
    FEWEST_LANES,
    CWriter,
    DeviceTarget,
    ceil_div,
    power_of_two,
    stored_type,
)
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Var

#: The columns that a work-item has if it can.
_OWN = 8
#: Limits on a work-item's registers for rows, on the unrolled code, and on a kernel's arrays.
_MOST_WORDS, _MOST_COST, _MOST_ARRAYS = 128, 6000, 48
#: A work-item's sums are this short at most, so they need no compensation.
_LONGEST_PLAIN_SUM = 32
#: The groups for each compute unit, and the most rows of a work-item where columns have no totals.
_GROUPS_PER_UNIT, _MOST_ROWS = 8, 4


def _lanes(fused: RowPasses, target: DeviceTarget) -> int:
    own = max(min(_OWN, _MOST_WORDS // max(fused.words(), 1), _MOST_COST // fused.cost()), 1)
    wanted = max(power_of_two(ceil_div(fused.length, own)), FEWEST_LANES)
    return min(wanted, power_of_two(fused.length), target.group_size)


def fits(fused: RowPasses, target: DeviceTarget) -> bool:
    own = ceil_div(fused.length, _lanes(fused, target))
    arrays = len({at.array for each in fused.passes for at in each.call.buffers})
    has_room = arrays <= min(_MOST_ARRAYS, target.limits.argument_bytes // 8 - 2)
    is_small = own * fused.words() <= _MOST_WORDS and own * fused.cost() <= _MOST_COST
    return has_room and is_small and own <= _LONGEST_PLAIN_SUM


class FusedRows:
    """Prints the kernel, whose buffers are ``arrays``.

    ``partials`` then lists the reductions that have a result for each group, with its size.
    """

    def __init__(self, w: CWriter, fused: RowPasses, arrays: dict[Var, bool]) -> None:
        self.w, self._fused, self._lanes = w, fused, _lanes(fused, w.target)
        self._own, self._layers = ceil_div(fused.length, self._lanes), w.group_size // self._lanes
        pointers = {
            var: w.array(f"{'out' if written else 'in'}{i}", var.dtype, written)
            for i, (var, written) in enumerate(arrays.items())
        }
        self._accesses = Accesses(w, pointers, self._own)
        self.partials: list[tuple[ir.Reduce, Var, int]] = []
        self._totals: dict[tuple[int, int], CAccumulator] = {}
        for number, each in enumerate(fused.passes):
            for s in each.reductions():
                if (kind := each.total_of(s)) != "row":
                    size, name = self._own * (kind == "column"), f"total{len(self._totals)}"
                    total = CAccumulator(w, name, s.op, s.value.dtype, size, compensated=False)
                    self._totals[number, s.buffer] = total
                    array = each.call.buffers[s.buffer].array
                    self.partials.append((s, array, fused.length if size else 1))
        most = _LONGEST_PLAIN_SUM if any(size > 1 for *_, size in self.partials) else _MOST_ROWS
        wanted = w.target.limits.compute_units * _GROUPS_PER_UNIT
        share = ceil_div(fused.rows, self._layers * wanted)
        self._height = self._layers * min(share, most)
        self.groups = ceil_div(fused.rows, self._height)

    def write(self) -> None:
        w, streamed = self.w, self._fused.streamed()
        w.let("item", w.local_id)
        w.let("lane", f"item % {self._lanes}")
        w.let("layer", f"item / {self._lanes}")
        w.number("columns", self._fused.length)
        w.let("top", f"(idx){w.group_id} * {w.number('height', self._height)}")
        w.let("bottom", w.least("top + height", w.number("rows", self._fused.rows)))
        for total, (*_, size) in zip(self._totals.values(), self.partials):
            with w.unrolled("own", self._own) if size > 1 else contextlib.nullcontext():
                total.reset("own" * (size > 1))
        for access in streamed:
            self._accesses.keep(access, "next_")
        self._fetch(streamed, "top")
        # Every work-item makes every trip, since there may be barriers in it.
        with w.loop("first_row", "top", "bottom", self._layers):
            with w.unrolled("own", self._own):
                w.line(*(f"{x} = next_{x};" for x in map(self._accesses.element, streamed)))
            with w.when(f"first_row + {self._layers} < bottom"):
                self._fetch(streamed, f"first_row + {self._layers}")
            w.let("is_row", "first_row + layer < bottom", "bool")
            w.let("row", w.least("first_row + layer", "bottom - 1"))
            for number, each in enumerate(self._fused.passes):
                with w.block(""):
                    self._pass(number, each)
        self._give_totals()

    def _fetch(self, streamed: Sequence[Access], first_row: str) -> None:
        """Starts to load a row, which arrives while the one before it is worked on."""
        with self._columns():
            self.w.let("row", self.w.least(f"{first_row} + layer", "bottom - 1"))
            for x in streamed:
                self.w.line(f"next_{self._accesses.element(x)} = {self._accesses.in_memory(x)};")

    @contextlib.contextmanager
    def _columns(self) -> Iterator[None]:
        w, column = self.w, f"own * {self._lanes} + lane"
        with w.unrolled("own", self._own):
            w.let("is_column", f"own < {self._own - 1} || {column} < columns", "bool")
            w.let("column", f"is_column ? {column} : columns - 1")
            yield

    def _pass(self, number: int, each: Pass) -> None:
        w, kernel, is_wide = self.w, each.call.kernel, each.length > 1
        results = [*each.own_results()]
        for access in results:
            self._accesses.keep(access)
        # Those of rows, and a row's share of those of everything, so that no sum grows long.
        of_row = {
            s.buffer: CAccumulator(w, f"row{number}_{s.buffer}", s.op, s.value.dtype, 0, False)
            for s in each.reductions()
            if each.total_of(s) != "column"
        }

        def add(s: ir.Reduce, value: str) -> None:
            if s.buffer in of_row:
                with w.when("is_column" if is_wide else "lane == 0"):
                    of_row[s.buffer].add(value)
            else:
                with w.when("is_row"):
                    self._totals[number, s.buffer].add(value, "own")

        statements = StatementPrinter(PassElements(self._accesses, each), add)
        for total in of_row.values():
            total.reset()
        statements.block(kernel.prologue)
        with self._columns() if is_wide else contextlib.nullcontext():
            statements.block(kernel.body)
            self._store([x for x in results if x.along], "is_column")
        for s in each.reductions():
            if each.total_of(s) == "row":
                total = of_row[s.buffer]
                whole = total.across(total.value(), str(self._lanes), "1")
                w.line(f"{self._accesses.kept[each.access(s.buffer, s.at)]} = {whole};")
            elif s.buffer in of_row:
                with w.when("is_row"):
                    self._totals[number, s.buffer].add(of_row[s.buffer].value())
        self._store([x for x in results if not x.along], "lane == 0")

    def _store(self, results: Sequence[Access], condition: str) -> None:
        for access in results:
            if access.array in self._accesses.pointers:
                store = f"{self._accesses.in_memory(access)} = {self._accesses.element(access)};"
                self.w.line(f"if (is_row && {condition}) {store}")

    def _give_totals(self) -> None:
        w = self.w
        for total, (s, array, size) in zip(self._totals.values(), self.partials):
            kind, out = stored_type(s.value.dtype), self._accesses.pointers[array]
            w.reaches(self.groups * size)
            with self._columns() if size > 1 else w.block(""):
                if size > 1:
                    steps = str(self._layers), str(self._lanes)
                    w.let("whole", total.across(total.value("own"), *steps), kind)
                    place = f"(idx){w.group_id} * columns + column"
                    w.line(f"if (layer == 0 && is_column) {out}[{place}] = whole;")
                else:
                    w.let("whole", total.across(total.value(), str(w.group_size), "1"), kind)
                    w.line(f"if (item == 0) {out}[{w.group_id}] = whole;")
