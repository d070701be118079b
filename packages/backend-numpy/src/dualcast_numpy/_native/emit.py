"""Emits a kernel as one LLVM function, which computes one tile with explicit vectors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from dualcast.extend import Atom, Kernel, Var, kernel
from dualcast_numpy._native import operations, vector_access
from dualcast_numpy._native.builder import I64, PTR, Builder, IRFunction, Type, Value, int64, zero
from dualcast_numpy._native.reductions import VECTORS_IN_A_RUN, Totals
from dualcast_numpy._native.runtime import Status, ThreadWord, stop_if_cancelled
from dualcast_numpy._native.tile import LaneSpan, Tile, stored
from dualcast_numpy._native.tiling import KernelTiling
from dualcast_numpy._native.transposing import transposed_copy

#: Loops check for a cancellation this often: some hundreds of times a second.
_TRIPS_BETWEEN_POLLS = 1 << 17


def emit(program: Kernel, tiling: KernelTiling, has_masks: bool) -> tuple[IRFunction, list[int]]:
    """The function, and the numbers that it expects in its table."""
    b = Builder(I64, PTR, PTR, PTR, I64)
    tile = Tile(b, tiling, has_masks)
    _Emitter(program, tile).tile_loops()
    return b.finish(), tile.table


def _takes_all_registers(s: kernel.Statement) -> bool:
    """A call clobbers the vector registers, and a loop needs them all."""
    return isinstance(s, kernel.While) or (isinstance(s, kernel.Compute) and s.op == "libm")


class _Emitter:
    def __init__(self, program: Kernel, tile: Tile) -> None:
        self.program, self.tile, self.b, self.lanes = program, tile, tile.b, tile.lanes
        self.registers: dict[Var, Value] = {}
        #: The registers whose lanes are all equal.
        self.uniform: set[Var] = set()
        #: The lanes that are in bounds, and active in every enclosing ``While`` and ``When``.
        self.active = tile.span.mask
        reductions = [s for s in program.body if isinstance(s, kernel.Reduce)]
        self.totals = {s.buffer: Totals(tile, s) for s in reductions}
        self.turned = {load.out: transposed_copy(tile, load) for load in tile.tiling.turned}
        self.trips = self.b.variable(self.b.load_word(tile.thread, ThreadWord.TRIPS))

    def tile_loops(self) -> None:
        b, tile = self.b, self.tile
        with b.count(0, tile.rows, tile.tiling.pack) as tile.row:
            tile.row_start = b.bookmark()
            if tile.packed:
                self.packed_rows()
            else:
                self.one_row()
            for totals in self.totals.values():
                totals.end_row()
        tile.row, tile.row_start = int64(0), b.bookmark()
        for totals in self.totals.values():
            totals.end_tile()
        if tile.tiling.streamed is not None:  # non-temporal stores are weakly ordered
            b.do("fence seq_cst")
        b.store(b.get(self.trips), b.word(tile.thread, ThreadWord.TRIPS))
        b.ret(Status.DONE)

    def one_row(self) -> None:
        b, tile, prologue = self.b, self.tile, self.program.prologue
        self.uniform = {var for s in kernel.walk(prologue) for var in kernel.defined(s)}
        self.vector(tile.all_lanes(), prologue)
        if self.may_overlap():
            with b.count(0, tile.columns, self.lanes) as column:
                tile.column = b.least(column, b.sub(tile.columns, self.lanes))
                self.vector(tile.all_lanes(), self.program.body)
        elif tile.tiling.peeled:
            self.peeled_row()
        else:
            with b.count(0, tile.columns, self.lanes) as tile.column:
                self.vector(tile.columns_left(), self.program.body)
        tile.column = int64(0)

    def may_overlap(self) -> bool:
        """Whether a row can end with a whole vector that repeats a few elements, with no mask."""
        tiling, length = self.tile.tiling, self.program.length
        is_ragged = length > self.lanes and length % self.lanes and tiling.counts[-1] == 1
        is_plain = not self.totals and tiling.streamed is None and not tiling.turned
        return bool(is_ragged and is_plain and tiling.peeled and not self.tile.has_masks)

    def peeled_row(self) -> None:
        b, tile, run = self.b, self.tile, VECTORS_IN_A_RUN * self.lanes
        first = self.first_whole_vector()
        rest = b.binary("and", b.sub(tile.columns, first), -self.lanes)
        last = b.add(first, rest)
        with b.when(b.compare("ne", rest, 0)), b.count(first, last, run) as start:
            stop = b.least(b.add(start, run), last)
            with b.count(start, stop, self.lanes) as tile.column:
                self.vector(tile.all_lanes(), self.program.body)
            self.end_run()
        left = b.sub(tile.columns, last)
        if tile.tiling.ragged:
            with b.count(0, int64(2)) as edge:  # a loop, so that the body is built once
                is_end = b.compare("ne", edge, 0)
                self.part_of_a_vector(b.select(is_end, last, 0), b.select(is_end, left, first))
        elif self.program.length % self.lanes:
            self.part_of_a_vector(last, left)

    def first_whole_vector(self) -> Value:
        b, tile = self.b, self.tile
        if tile.tiling.streamed is None or not tile.tiling.ragged:
            return int64(0)
        start = tile.row_position(tile.place(tile.tiling.streamed))
        ahead = b.binary("and", b.sub(int64(0), start), self.lanes - 1)
        return b.least(ahead, tile.columns)

    def part_of_a_vector(self, column: Value, count: Value) -> None:
        with self.b.when(self.b.compare("ne", count, 0)):
            self.tile.column = column
            self.vector(LaneSpan(self.tile.first_lanes(count)), self.program.body)
            self.end_run()

    def vector(self, span: LaneSpan, block: kernel.Block) -> None:
        self.tile.span, self.active = span, span.mask
        self.block(block)

    def end_run(self) -> None:
        for totals in self.totals.values():
            totals.end_run()

    def packed_rows(self) -> None:
        b, tile, length = self.b, self.tile, self.program.length
        left = b.mul(b.sub(tile.rows, tile.row), length)
        span = tile.up_to(left, tile.tiling.pack * length)
        self.vector(span, self.program.prologue + self.program.body)

    def value(self, atom: Atom) -> Value:
        if isinstance(atom, Var):
            return self.registers[atom]
        return operations.literal(atom, self.lanes)

    def kind(self, var: Var) -> Type:
        return Type(operations.element(var.dtype), self.lanes)

    def where(self, condition: Atom) -> Value:
        return self.b.binary("and", self.active, self.value(condition))

    @contextlib.contextmanager
    def only(self, lanes: Value) -> Iterator[None]:
        outer, self.active = self.active, lanes
        yield
        self.active = outer

    def block(self, block: kernel.Block) -> None:
        b, tile = self.b, self.tile
        for s in block:
            match s:
                case kernel.Compute():
                    self.registers[s.out] = self.compute(s)
                case kernel.Position():
                    self.registers[s.out] = tile.position(tile.place(s.at))
                case kernel.Load():
                    self.registers[s.out] = self.load(s)
                case kernel.Store():
                    self.store(s)
                case kernel.Reduce():
                    self.totals[s.buffer].add(self.value(s.value))
                case kernel.Check():
                    b.return_if(b.any(self.where(s.failed)), Status.FAILED)
                case kernel.When():
                    self.region(s)
                case kernel.While():
                    self.loop(s)

    def compute(self, s: kernel.Compute) -> Value:
        args = [self.value(arg) for arg in s.args]
        return (
            self.libm(s.function, args) if s.op == "libm" else operations.compute(self.b, s, args)
        )

    def libm(self, function: str, args: list[Value]) -> Value:
        """Call the C library for each active lane. The others get zero."""
        b, double, wide = self.b, Type("double"), Type("double", self.lanes)
        arrays = [b.variable(b.cast("fpext", arg, wide)).address for arg in args]
        result = b.variable(zero(wide))
        with b.count(0, int64(self.lanes)) as lane:
            wanted = b.emit(Type("i1"), f"extractelement {self.active}, {lane}")
            with b.when(wanted):
                numbers = [b.load(double, b.offset(array, "double", lane)) for array in arrays]
                number = b.call(function, double, *numbers, attributes="cold nobuiltin")
                b.store(number, b.offset(result.address, "double", lane))
        return b.cast("fptrunc", b.get(result), args[0].type)

    def store(self, s: kernel.Store) -> None:
        tile, dtype, place = self.tile, s.value.dtype, self.tile.place(s.at)
        address = tile.address(tile.origin(s.buffer, dtype, place), dtype, place)
        if s.at == tile.tiling.streamed and dtype.itemsize >= 4 and tile.span == tile.all_lanes():
            self.b.stream(self.value(s.value), address, min(self.lanes * dtype.itemsize, 64))
        else:
            vector_access.write(tile, address, self.value(s.value), place)

    def load(self, s: kernel.Load) -> Value:
        b, tile, dtype = self.b, self.tile, s.out.dtype
        if s.out in self.turned:
            origin, place = self.turned[s.out]
        else:
            place = tile.place(s.at)
            origin = tile.origin(s.buffer, dtype, place)
        address, shifts = tile.address(origin, dtype, place), None
        for index, extent, stride in s.subscripts:
            value, last, step = self.value(index), tile.number(extent - 1), tile.number(stride)
            if not isinstance(index, Var) or index in self.uniform:
                clamped = b.intrinsic("smax", b.least(b.first(value), last), 0)
                address = b.offset(address, stored(dtype), b.mul(clamped, step))
                continue
            clamped = b.intrinsic("smax", b.least(value, b.splat(last, self.lanes)), 0)
            shift = b.mul(clamped, b.splat(step, self.lanes))
            shifts = shift if shifts is None else b.add(shifts, shift)
        return vector_access.read(tile, address, dtype, place, shifts)

    def region(self, s: kernel.When) -> None:
        b, needed = self.b, self.where(s.needed)
        results = [b.variable(zero(self.kind(var))) for var in s.results]
        rare = any(map(_takes_all_registers, s.body))
        with b.when(b.any(needed), rare=rare), self.only(needed):
            self.block(s.body)
            for result, var in zip(results, s.results):
                b.set(result, self.registers[var])
        self.registers.update(zip(s.results, map(b.get, results)))

    def loop(self, s: kernel.While) -> None:
        b = self.b
        carries = [b.variable(self.value(atom)) for atom in s.initial]
        running = b.variable(self.active)
        with b.forever() as end:
            self.registers.update(zip(s.carries, map(b.get, carries)))
            with self.only(b.get(running)):
                self.block(s.head)
                going = self.where(s.test)
            b.leave_unless(b.any(going), end)
            with self.only(going):
                self.block(s.body)
            for carry, var, atom in zip(carries, s.carries, s.following):
                b.set(carry, b.select(going, self.value(atom), self.registers[var]))
            b.set(running, going)
            self.poll()

    def poll(self) -> None:
        b = self.b
        trips = b.add(b.get(self.trips), 1)
        b.set(self.trips, trips)
        is_due = b.compare("eq", b.binary("and", trips, _TRIPS_BETWEEN_POLLS - 1), 0)
        with b.when(is_due, rare=True):
            stop_if_cancelled(b, self.tile.thread)
