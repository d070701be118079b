"""The geometry for CPUs: one work-item runs a tile, a strip of a row at a time.

Compilers vectorise only innermost loops without calls. So each basic block of statements is a loop
of its own over the strip's lanes, and branches and ``while`` loops go around those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from dualcast._compiler.workgroup.printer.accumulator import CAccumulator
from dualcast._compiler.workgroup.printer.statements import StatementPrinter
from dualcast._compiler.workgroup.printer.tiles import GroupTile, Nest
from dualcast._compiler.workgroup.printer.writer import (
    CWriter,
    DeviceTarget,
    c_type,
    ceil_div,
    stored_type,
)
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Atom, Var

_STRIP, _SHORT_STRIP = 64, 16
#: A sum takes this many terms plainly, before they go into a compensated total.
_TERMS = 16
#: The widest tile whose columns have totals, and the side of one that is read both ways.
_MOST_COLUMNS, _CROSSED_SIDE = 1024, 64
_TILES_PER_UNIT, _LEAST_TILE_COST = 8, 1 << 17
#: Shorter rows fill no vector, so the lanes run down the columns.
_SHORTEST_ROW = 16


def is_better_turned(kernel: ir.Kernel) -> bool:
    return bool(kernel.rows) and kernel.length < _SHORTEST_ROW <= kernel.rows[-1]


def _tile_shape(nest: Nest, target: DeviceTarget) -> tuple[int, int]:
    share = nest.size // (target.limits.compute_units * _TILES_PER_UNIT)
    elements = max(share, _LEAST_TILE_COST // max(nest.kernel.cost, 1), _MOST_COLUMNS)
    widest, lowest = ceil_div(elements, _STRIP) * _STRIP, 1
    if nest.has_columns:
        widest, lowest = _MOST_COLUMNS, 4 * _TERMS
    if nest.is_crossed:
        widest = _CROSSED_SIDE if nest.shape[-2] >= _SHORTEST_ROW else _MOST_COLUMNS
        lowest = _CROSSED_SIDE
    width = min(nest.shape[-1], widest)
    return max(elements // width, lowest), width


class Strips:
    def __init__(self, w: CWriter, nest: Nest) -> None:
        self.w, self.nest = w, nest
        self.tile = GroupTile(w, nest, *_tile_shape(nest, w.target))
        self.strip = _STRIP if nest.shape[-1] >= _STRIP else _SHORT_STRIP
        self.along = [s for s in nest.reductions if nest.is_along(s)]
        self.down = [s for s in nest.reductions if nest.is_down(s) and not nest.is_along(s)]
        self.runs: dict[ir.Reduce, CAccumulator] = {}
        self.totals: dict[ir.Reduce, CAccumulator] = {}
        for s in self.along + self.down:
            sizes = (self.strip, 0) if s in self.along else (_MOST_COLUMNS, _MOST_COLUMNS)
            self.runs[s] = CAccumulator(w, f"run{s.buffer}", s.op, s.value.dtype, sizes[0], False)
            self.totals[s] = CAccumulator(w, f"total{s.buffer}", s.op, s.value.dtype, sizes[1])

    def write(self) -> None:
        w = self.w
        whole = [s for s in self.along if self.nest.is_down(s)]
        for s in whole:
            self.totals[s].reset()
        for s in self.down:
            with w.vectorised("lane", "right - left"):
                self.runs[s].reset("lane")
                self.totals[s].reset("lane")
        with w.loop("row", "top", "bottom"):
            self._row([s for s in self.along if s not in whole])
            self._end_column_runs()
        for s in whole:
            w.line(f"{self.tile.result(s)} = {self.totals[s].value()};")
        for s in self.down:
            with w.vectorised("lane", "right - left"):
                w.let("column", "left + lane")
                w.line(f"{self.tile.result(s)} = {self.totals[s].value('lane')};")

    def _row(self, of_rows: Sequence[ir.Reduce]) -> None:
        w, prologue = self.w, StatementPrinter(self.tile, self._add)
        prologue.block(self.nest.prologue)
        for s in of_rows:
            self.totals[s].reset()
        with w.loop("start", "left", "right", _TERMS * self.strip):
            w.let("stop", w.least(f"start + {_TERMS * self.strip}", "right"))
            for s in self.along:
                with w.vectorised("lane", self.strip):
                    self.runs[s].reset("lane")
            with w.loop("strip", "start", "stop", self.strip):
                w.let("lanes", w.least(str(self.strip), "stop - strip"))
                _StripPrinter(prologue, self.strip).write(self.nest.body)
            for s in self.along:
                self._end_row_run(s)
        for s in of_rows:
            w.line(f"{self.tile.result(s)} = {self.totals[s].value()};")

    def _add(self, s: ir.Reduce, value: str) -> None:
        if s in self.runs:
            self.runs[s].add(value, "lane" if s in self.along else "column - left")
        else:
            self.w.line(f"{self.tile.result(s)} = {value};")

    def _end_row_run(self, s: ir.Reduce) -> None:
        run, half = self.runs[s], self.strip // 2
        while half:
            fills_a_vector = half >= self.w.target.limits.vector_lanes
            with (self.w.vectorised if fills_a_vector else self.w.unrolled)("lane", half):
                run.add(run.value(f"lane + {half}"), "lane")
            half //= 2
        self.totals[s].add(run.value("0"))

    def _end_column_runs(self) -> None:
        w = self.w
        if self.down:
            ends = f"(row - top) % {_TERMS} == {_TERMS - 1} || row + 1 == bottom"
            with w.when(ends), w.vectorised("lane", "right - left"):
                for s in self.down:
                    self.totals[s].add(self.runs[s].value("lane"), "lane")
                    self.runs[s].reset("lane")


class _StripPrinter(StatementPrinter):
    """Prints blocks for a strip. A register that outlives its lane loop also gets an array."""

    def __init__(self, prologue: StatementPrinter, strip: int) -> None:
        super().__init__(prologue.tile, prologue.reduce)
        self.names, self.uniform, self.strip = dict(prologue.names), set(prologue.names), strip
        self.lane_loop: contextlib.ExitStack | None = None
        #: The line that defines each register, and the registers of the open lane loop.
        self.definitions: dict[Var, int] = {}
        self.fresh: set[Var] = set()
        #: The array that tells which lanes are still in the innermost ``while``.
        self.running = ""
        #: The condition of the innermost region, if that differs from lane to lane.
        self.needed: Atom | None = None
        self.masks = 0

    def write(self, body: ir.Block) -> None:
        self.block(body)
        self.leave_lanes()

    def enter_lanes(self) -> None:
        if self.lane_loop is None:
            self.lane_loop = contextlib.ExitStack()
            self.lane_loop.enter_context(self.w.vectorised("lane", "lanes"))
            self.w.let("column", "strip + lane")

    def leave_lanes(self) -> None:
        if self.lane_loop is not None:
            self.lane_loop.close()
        self.lane_loop, self.fresh = None, set()

    def array(self, name: str, kind: str) -> str:
        # A skipped region leaves its arrays as they are, so they must be initialised.
        self.w.declare(f"{kind} {name}[{self.strip}] = {{0}};")
        return f"{name}[lane]"

    def value(self, atom: Atom) -> str:
        if isinstance(atom, Var) and atom not in self.uniform and atom not in self.fresh:
            # Read in a statement of its own: a choice between two arrays would become a gather.
            self.w.let(self.names[atom], self.variable(atom), c_type(atom.dtype))
            self.fresh.add(atom)
        return super().value(atom)

    def variable(self, var: Var) -> str:
        kept = self.array(f"{self.name(var)}s", stored_type(var.dtype))
        if var in self.definitions:
            self.w.lines[self.definitions.pop(var)] += f" {kept} = {self.names[var]};"
        return kept

    def define(self, var: Var, value: str) -> None:
        self.definitions[var] = len(self.w.lines)
        self.fresh.add(var)
        super().define(var, value)

    def simple(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Compute) and s.op == "libm":
            self.call(s)
        else:
            self.enter_lanes()
            super().simple(s)

    def call(self, s: ir.Compute) -> None:
        """A call is slow and stops vectorisation, so it gets its own loop, on active lanes."""
        self.leave_lanes()
        with self.w.loop("lane", 0, "lanes"):
            call = self.compute(s, [self.value(atom) for atom in s.args])
            if self.needed is not None:
                call = f"{self.value(self.needed)} ? {call} : 0"
            self.define(s.out, call)
        self.leave_lanes()

    def check(self, failed: str) -> None:
        super().check(f"{self.running} & {failed}" if self.running else failed)

    def any(self, condition: str) -> str:
        """Ends the lane loop, and gives whether the condition held for a lane of it."""
        self.masks += 1
        name = f"any{self.masks}"
        self.w.declare(f"int {name} = 0;")
        self.w.line(f"{name} |= {condition};")
        self.leave_lanes()
        self.w.line(f"const int had_{name} = {name}; {name} = 0;")
        return f"had_{name}"

    def region(self, s: ir.When) -> None:
        outer = self.needed
        if isinstance(s.needed, Var) and s.needed not in self.uniform:
            self.enter_lanes()
            self.needed, needed = s.needed, self.value(s.needed)
            condition = self.any(f"{self.running} & {needed}" if self.running else needed)
        else:
            self.leave_lanes()
            condition = self.value(s.needed)
        with self.w.when(condition):
            self.write(s.body)
        self.needed = outer

    def loop(self, s: ir.While) -> None:
        w, outer = self.w, self.running
        self.enter_lanes()
        for var, atom in zip(s.carries, s.initial):
            w.line(f"{self.variable(var)} = {self.value(atom)};")
        self.masks += 1
        running = self.running = self.array(f"running{self.masks}", "u8")
        w.line(f"{running} = {outer or 1};")
        self.leave_lanes()
        self.open_loop()
        self.block(s.head)
        self.enter_lanes()
        w.line(f"{running} &= {self.value(s.test)};")
        self.leave_unless(self.any(running))
        self.block(s.body)
        self.enter_lanes()
        pairs = zip(s.following, s.carries)
        self.advance(s, [f"{running} ? {self.value(a)} : {self.value(b)}" for a, b in pairs])
        self.leave_lanes()
        self.close_loop()
        self.running = outer
