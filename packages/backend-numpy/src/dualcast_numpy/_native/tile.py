"""Address arithmetic within a tile: where the lanes of the current vector are."""

from __future__ import annotations

from typing import NamedTuple

from dualcast.extend import kernel
from dualcast_numpy._native import operations, runtime
from dualcast_numpy._native.builder import (
    I1,
    I32,
    Builder,
    Type,
    Value,
    constant,
    int64,
    vector,
    zero,
)
from dualcast_numpy._native.operations import DType
from dualcast_numpy._native.tiling import KernelTiling


class Stride(NamedTuple):
    """A stride, which is built into the code only if it is 0 or 1."""

    number: int
    value: Value


class TileAffine(NamedTuple):
    """An affine form: its value at the tile's corner, and its row and column strides."""

    corner: Value
    down: Stride
    along: Stride


class LaneSpan(NamedTuple):
    """A prefix of the lanes of a vector."""

    mask: Value
    #: Where this is true, an unmasked access is safe: the other lanes lie inside the tile too.
    roomy: Value | None = None


def stored(dtype: DType) -> str:
    """The LLVM type that holds this dtype in memory."""
    return "i8" if dtype.kind == "b" else operations.element(dtype)


class Tile:
    """The code's view of one tile, whose ``row`` and ``column`` locate the current vector.

    Args:
        has_masks: masked loads and stores are as quick as plain ones on the target.
    """

    def __init__(self, b: Builder, tiling: KernelTiling, has_masks: bool) -> None:
        self.b, self.tiling, self.has_masks = b, tiling, has_masks
        self.lanes, self.packed = tiling.lanes, tiling.pack > 1
        #: The numbers that the code expects at run time, after those of the runtime.
        self.table: list[int] = []
        self._table, self._buffers, self.thread, index = b.parameters
        # The row and the column of each lane, counted from the first lane.
        width = tiling.shape[-1] if self.packed else self.lanes
        self.lane_rows = [lane // width for lane in range(self.lanes)]
        self.lane_columns = [lane % width for lane in range(self.lanes)]
        with b.at_entry():
            self.coordinates = self._coordinates(index)
            steps = [self.number(step) for step in tiling.tile[-2:]]
            starts = [b.mul(c, step) for c, step in zip(self.coordinates[-2:], steps)]
            self._corner = [*self.coordinates[:-2], *starts]
            self.rows, self.columns = (
                b.least(b.sub(self.number(n), start), step)
                for n, start, step in zip(tiling.shape[-2:], starts, steps)
            )
        self.row = self.column = int64(0)
        #: Where code goes that depends only on the row. No optimiser runs that would hoist it.
        self.row_start = b.bookmark()
        self.span = self.all_lanes()

    def scratch(self, kind: Type, count: int) -> Value:
        return runtime.scratch(self.b, self.thread, kind, count)

    def _coordinates(self, index: Value) -> list[Value]:
        coordinates = []
        for count in map(self.number, self.tiling.counts[:0:-1]):
            coordinates.append(self.b.binary("urem", index, count))
            index = self.b.binary("udiv", index, count)
        return [index, *coordinates[::-1]]

    def number(self, value: int) -> Value:
        """A number that is read from the table, so that the code does not depend on it."""
        self.table.append(value)
        with self.b.at_entry():
            return runtime.number(self.b, self._table, len(self.table) - 1)

    def _stride(self, number: int) -> Stride:
        return Stride(number, int64(number) if number in (0, 1) else self.number(number))

    def _times(self, index: Value, stride: Stride) -> Value:
        return index if stride.number == 1 else self.b.mul(index, stride.value)

    def _plus(self, total: Value, index: Value, stride: Stride) -> Value:
        return self.b.add(total, self._times(index, stride)) if stride.number else total

    def place(self, at: kernel.Affine, *, reduced: bool = False) -> TileAffine:
        """The form in this tile. If ``reduced``, in the tile's own partial result."""
        strides = [self._stride(number) for number in self.tiling.strides(at)]
        with self.b.at_entry():
            corner = self.number(at.offset)
            for index, stride in zip(self._corner, strides):
                corner = self._plus(corner, index, stride)
            steps = self.tiling.partials(at)[2] if reduced else ()
            for index, step in zip(self.coordinates, steps):
                if step:
                    corner = self.b.add(corner, self.b.mul(index, self.number(step)))
        return TileAffine(corner, *strides[-2:])

    def origin(self, buffer: int, dtype: DType, place: TileAffine) -> Value:
        """The address of the tile's corner."""
        with self.b.at_entry():
            start = runtime.data(self.b, self._buffers, buffer)
            return self.b.offset(start, stored(dtype), place.corner)

    def address(self, origin: Value, dtype: DType, place: TileAffine) -> Value:
        """The address of the first lane."""
        with self.b.at(self.row_start):
            row = self._advanced(origin, dtype, self.row, place.down)
        return self._advanced(row, dtype, self.column, place.along)

    def _advanced(self, pointer: Value, dtype: DType, index: Value, stride: Stride) -> Value:
        if stride.number == 0:
            return pointer
        return self.b.offset(pointer, stored(dtype), self._times(index, stride))

    def row_position(self, place: TileAffine) -> Value:
        return self._plus(place.corner, self.row, place.down)

    def position(self, place: TileAffine) -> Value:
        first = self._plus(self.row_position(place), self.column, place.along)
        return self.b.add(self.b.splat(first, self.lanes), self.spread(place))

    def spread(self, place: TileAffine) -> Value:
        """How far each lane is from the first."""
        b, total = self.b, zero(Type("i64", self.lanes))
        with b.at_entry():
            for steps, stride in ((self.lane_rows, place.down), (self.lane_columns, place.along)):
                if stride.number and any(steps):
                    term = b.mul(vector("i64", steps), b.splat(stride.value, self.lanes))
                    total = b.add(total, term)
        return total

    def first_lanes(self, count: Value | int) -> Value:
        """The mask of the lanes below ``count``."""
        if isinstance(count, int):
            return vector("i1", [int(lane < count) for lane in range(self.lanes)])
        limit = self.b.splat(self.b.cast("trunc", count, I32), self.lanes)  # tiles are small
        return self.b.compare("slt", vector("i32", range(self.lanes)), limit)

    def all_lanes(self) -> LaneSpan:
        return LaneSpan(constant(Type("i1", self.lanes), 1), constant(I1, 1))

    def up_to(self, left: Value, most: int) -> LaneSpan:
        """The first ``most`` lanes, or as many as there are elements ``left`` in the tile."""
        count = left if most == self.lanes else self.b.least(left, most)
        return LaneSpan(self.first_lanes(count), self.b.compare("sge", left, self.lanes))

    def columns_left(self) -> LaneSpan:
        """The lanes of the current vector that are inside its row."""
        return self.up_to(self.b.sub(self.columns, self.column), self.lanes)

    def rows_left(self) -> LaneSpan:
        """A lane for each row that the current vector holds."""
        return self.up_to(self.b.sub(self.rows, self.row), self.tiling.pack)
