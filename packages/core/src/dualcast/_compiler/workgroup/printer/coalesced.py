"""The geometry for GPUs: neighbouring work-items take neighbouring elements.

A group is ``lanes`` work-items wide (one or more warps, where rows are long enough) and ``layers``
high, and steps over its tile. Each work-item keeps its own totals, which the group then combines.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from dualcast._compiler.workgroup.printer.accumulator import CAccumulator
from dualcast._compiler.workgroup.printer.statements import StatementPrinter
from dualcast._compiler.workgroup.printer.tiles import GroupTile, Nest
from dualcast._compiler.workgroup.printer.writer import (
    FEWEST_LANES,
    WARP,
    CWriter,
    DeviceTarget,
    ceil_div,
    power_of_two,
    stored_type,
)
from dualcast._ir.kernel import Reduce

#: Where columns have totals, a work-item keeps those of this many in registers.
_OWN_COLUMNS = 4
#: The groups that keep one compute unit busy.
_GROUPS_PER_UNIT = 8
#: The least and the most elements for a work-item, without reductions and with them. Few make many
#: waves of groups, so that it matters little how full the last one is.
_ELEMENTS = (1, 4), (16, 32)
#: The least for a costly kernel, whose own work already outweighs the steps in local memory.
_LEAST_IF_COSTLY = 4
#: Up to this cost a loop is unrolled so many times, so that several loads are under way at once.
_WORTH_UNROLLING, _UNROLLING = 100, 4


class _Shape(NamedTuple):
    """A group's width, and the rows and columns of its tile that each work-item takes."""

    lanes: int
    down: int
    along: int


def _lanes(nest: Nest, group: int) -> int:
    *_, rows, columns = nest.shape
    wanted = group
    if nest.has_columns or nest.is_crossed:
        wanted = WARP
    elif nest.reductions:  # a long run for each work-item pays for the steps in local memory
        wanted = max(WARP, power_of_two(columns // _ELEMENTS[1][0]))
    return min(max(wanted, group // power_of_two(rows)), power_of_two(columns), group)


def _shape(nest: Nest, target: DeviceTarget) -> _Shape:
    group, (least, most) = target.group_size, _ELEMENTS[bool(nest.reductions)]
    if nest.kernel.cost > _WORTH_UNROLLING:
        least = min(least, _LEAST_IF_COSTLY)
    share = ceil_div(nest.size, group * target.limits.compute_units * _GROUPS_PER_UNIT)
    if share <= least and not target.in_loop and (whole := _whole_columns(nest, group)):
        return whole
    each, lanes = min(max(share, least), most), _lanes(nest, group)
    along = min(ceil_div(nest.shape[-1], lanes), _OWN_COLUMNS if nest.has_columns else each)
    return _Shape(lanes, max(each // along, 1), along)


def _whole_columns(nest: Nest, group: int) -> _Shape | None:
    """Narrow tiles from top to bottom, which spare a small matrix's columns a second kernel."""
    *_, rows, columns = nest.shape
    if not nest.has_columns or not all(map(nest.is_down, nest.reductions)):
        return None
    lanes = min(max(group // power_of_two(rows), FEWEST_LANES), power_of_two(columns), group)
    down = ceil_div(rows, group // lanes)
    return _Shape(lanes, down, 1) if down <= _ELEMENTS[1][1] else None


class Coalesced:
    def __init__(self, w: CWriter, nest: Nest) -> None:
        self.w, self.nest = w, nest
        lanes, _, along = self._shape = _shape(nest, w.target)
        self._own = 1 if along == 1 else _OWN_COLUMNS
        self.tile = GroupTile(w, nest, w.group_size // lanes * self._shape.down, lanes * along)
        w.let("item", w.local_id)
        w.let("lanes", f"1 << {w.number('lane_bits', lanes.bit_length() - 1)}")
        w.let("layers", f"{w.group_size} >> lane_bits")
        w.let("lane", "item & (lanes - 1)")
        w.let("layer", "item >> lane_bits")
        self.totals = {s: self._total(s) for s in nest.reductions}

    def _total(self, s: Reduce) -> CAccumulator:
        size = 0 if self.nest.is_along(s) or not self.nest.is_down(s) else self._own
        return CAccumulator(self.w, f"total{s.buffer}", s.op, s.value.dtype, size)

    def _those(self, down: bool, along: bool) -> list[tuple[Reduce, CAccumulator]]:
        nest, pairs = self.nest, self.totals.items()
        return [(s, t) for s, t in pairs if (nest.is_down(s), nest.is_along(s)) == (down, along)]

    def write(self) -> None:
        w = self.w
        for _, total in self._those(down=True, along=True):
            total.reset()
        for _, total in self._those(down=True, along=False):
            with w.unrolled("own", self._own):
                total.reset("own")
        self._rows()
        for s, total in self._those(down=True, along=True):
            self._give(s, total.across(total.value(), str(w.group_size), "1"), "item == 0")
        for s, total in self._those(down=True, along=False):
            with w.loop("own", 0, self._own):
                w.let("column", "left + own * lanes + lane")
                value = total.across(self._picked(total), "layers", "lanes")
                self._give(s, value, "layer == 0 && column < right")

    def _picked(self, total: CAccumulator) -> str:
        """The total of column ``own``. A computed subscript would take them out of registers."""
        cases = [f"own == {i} ? {total.value(str(i))} : " for i in range(self._own - 1)]
        return "".join(cases) + total.value(str(self._own - 1))

    def _rows(self) -> None:
        w, of_rows = self.w, self._those(down=False, along=True)
        statements = StatementPrinter(self.tile, self._add)
        if not of_rows:
            self._unroll(self._shape.down > 1 and self._shape.along < _UNROLLING)
            with w.loop("row", "top + layer", "bottom", "layers"):
                self._row(statements)
            return
        # Every work-item makes every pass, since there may be barriers in it.
        with w.loop("first_row", "top", "bottom", "layers"):
            w.let("row", "first_row + layer")
            for _, total in of_rows:
                total.reset()
            with w.when("row < bottom"):
                self._row(statements)
            for s, total in of_rows:
                value = total.across(total.value(), "lanes", "1")
                self._give(s, value, "lane == 0 && row < bottom")

    def _row(self, statements: StatementPrinter) -> None:
        statements.block(self.nest.prologue)
        with self._columns():
            statements.block(self.nest.body)

    def _unroll(self, is_long: bool) -> None:
        is_cheap = self.nest.kernel.cost <= _WORTH_UNROLLING
        self.w.line(f"#pragma unroll {_UNROLLING if is_long and is_cheap else 1}")

    @contextlib.contextmanager
    def _columns(self) -> Iterator[None]:
        w = self.w
        if self.nest.has_columns:
            with w.unrolled("own", self._own):
                w.let("column", "left + own * lanes + lane")
                with w.when("column < right"):
                    yield
            return
        if self._shape.along == 1 and not w.target.in_loop:
            w.let("column", "left + lane")
            with w.when("column < right"):
                yield
            return
        self._unroll(is_long=True)
        with w.loop("column", "left + lane", "right", "lanes"):
            yield

    def _add(self, s: Reduce, value: str) -> None:
        if self.nest.is_along(s):
            self.totals[s].add(value)
        elif self.nest.is_down(s):
            self.totals[s].add(value, "own")
        else:
            self.w.line(f"{self.tile.result(s)} = {value};")

    def _give(self, s: Reduce, value: str, condition: str) -> None:
        self.w.let(f"result{s.buffer}", value, stored_type(s.value.dtype))
        self.w.line(f"if ({condition}) {self.tile.result(s)} = result{s.buffer};")
