"""The accumulators of a reduction within one tile."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dualcast.extend import kernel
from dualcast_numpy._native import operations, vector_access
from dualcast_numpy._native.builder import Value, int64
from dualcast_numpy._native.operations import DType
from dualcast_numpy._native.tile import LaneSpan, Tile
from dualcast_numpy._native.tiling import MOST_COLUMNS

#: The elementwise operation, in kernels and in NumPy, that each reduction repeats.
_COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}

#: In a peeled loop, a float32 sum takes this many vectors before it is widened. That is as many
#: terms as NumPy adds in a row, and widening every vector would cost more than a simple kernel.
VECTORS_IN_A_RUN = 16
#: So many totals are on the stack, from where LLVM moves them to registers in an inlined kernel.
_FEW_VECTORS = 4


def _neutral(op: str, dtype: DType) -> np.generic:
    if op == "sum":
        return dtype.type(-0.0)
    if dtype.kind == "b":
        return dtype.type(op == "min")
    if dtype.kind == "f":
        return dtype.type(np.inf if op == "min" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min)


class Totals:
    """One reduction, whose methods are called at the matching points of the tile's loops.

    It runs ``down`` the rows, ``along`` them, both ways, or only over the axes outside the tile.
    """

    def __init__(self, tile: Tile, statement: kernel.Reduce) -> None:
        self.tile, self.b, self.op = tile, tile.b, statement.op
        self.dtype = statement.value.dtype
        self.place = tile.place(statement.at, reduced=True)
        self.origin = tile.origin(statement.buffer, self.dtype, self.place)
        self.along = self.place.along.number == 0
        self.down = self.place.down.number == 0
        is_one_run = not self.down and tile.tiling.shape[-1] <= VECTORS_IN_A_RUN * tile.lanes
        drifts = self.op == "sum" and self.dtype.kind == "f" and not is_one_run
        #: Long sums of float32 run in float64.
        self.wide = np.dtype(np.float64) if drifts else self.dtype
        self.start = operations.literal(_neutral(self.op, self.wide), tile.lanes)
        self.total = self.b.variable(self.start)
        self.nothing = operations.literal(_neutral(self.op, self.dtype), tile.lanes)
        in_runs = tile.tiling.peeled and self.along and self.wide != self.dtype
        self.run = self.b.variable(self.nothing) if in_runs else None
        #: One total for each column, where a vector does not hold them all.
        self.columns: Value | None = None
        if self.down and not self.along and not tile.packed:
            if tile.tiling.tile[-1] <= _FEW_VECTORS * tile.lanes:
                self.columns = self.b.stack(self.start.type, _FEW_VECTORS)
            else:
                self.columns = tile.scratch(self.start.type, MOST_COLUMNS // tile.lanes)
            with self.b.count(0, tile.columns, tile.lanes) as column:
                self.b.store(self.start, self._slot(column))

    def add(self, value: Value) -> None:
        b, tile = self.b, self.tile
        if not self.along and not self.down:
            vector_access.write(tile, self._address(), value, self.place)
            return
        value = b.select(tile.span.mask, value, self.nothing)
        if self.run is None:
            self._add_to_total(value)
        else:
            b.set(self.run, b.binary("fadd", b.get(self.run), value))

    def end_run(self) -> None:
        if self.run is not None:
            self._add_to_total(self.b.get(self.run))
            self.b.set(self.run, self.nothing)

    def _add_to_total(self, value: Value) -> None:
        b, tile = self.b, self.tile
        if self.wide != self.dtype:
            value = operations.convert(b, value, self.dtype, self.wide)
        if self.columns is None:
            b.set(self.total, self._combine(b.get(self.total), value))
        else:
            # With the total first, LLVM makes a masked store of a maximum, which is slow with AVX2.
            b.store(self._combine(value, self._column(tile.column)), self._slot(tile.column))

    def end_row(self) -> None:
        b, tile = self.b, self.tile
        if self.down or not self.along:
            return
        if tile.packed:
            length = tile.tiling.shape[-1]
            totals = self._folded(range(length), length, tile.tiling.pack)
            address = self._address()
            vector_access.write_line(tile, address, totals, self.place.down, tile.rows_left())
        else:
            vector_access.write_first(tile, self._address(), self._whole())
        b.set(self.total, self.start)

    def end_tile(self) -> None:
        b, tile = self.b, self.tile
        if not self.down:
            return
        if self.along:
            vector_access.write_first(tile, self.origin, self._whole())
        elif tile.packed:
            length = tile.tiling.shape[-1]
            totals = self._folded(range(0, length * tile.tiling.pack, length), 1, length)
            span = LaneSpan(tile.first_lanes(length))
            vector_access.write_line(tile, self.origin, totals, self.place.along, span)
        else:
            with b.count(0, tile.columns, tile.lanes) as tile.column:
                span = tile.columns_left()
                totals = self._narrowed(self._column(tile.column))
                vector_access.write_line(tile, self._address(), totals, self.place.along, span)
            tile.column = int64(0)

    def _address(self) -> Value:
        return self.tile.address(self.origin, self.dtype, self.place)

    def _slot(self, column: Value) -> Value:
        assert self.columns is not None
        index = self.b.binary("udiv exact", column, self.tile.lanes)
        return self.b.offset(self.columns, str(self.start.type), index)

    def _column(self, column: Value) -> Value:
        return self.b.load(self.start.type, self._slot(column))

    def _combine(self, x: Value, y: Value) -> Value:
        return operations.apply(self.b, _COMBINERS[self.op], self.wide, x, y)

    def _narrowed(self, value: Value) -> Value:
        if self.wide == self.dtype:
            return value
        return operations.convert(self.b, value, self.wide, self.dtype)

    def _whole(self) -> Value:
        """All lanes of the total combined, by halves, in the first lane."""
        value = self.b.get(self.total)
        while value.type.lanes > 1:
            half = value.type.lanes // 2
            halves = [self.b.shuffle(value, range(start, start + half)) for start in (0, half)]
            value = self._combine(*halves)
        return self._narrowed(value)

    def _folded(self, starts: Sequence[int], step: int, count: int) -> Value:
        """In lane ``i < count``, the lanes ``start + i * step`` of the total combined."""
        total, lanes = self.b.get(self.total), range(self.tile.lanes)
        picks = [[start + min(i, count - 1) * step for i in lanes] for start in starts]
        parts = [self.b.shuffle(total, pick) for pick in picks]
        return self._narrowed(functools.reduce(self._combine, parts))
