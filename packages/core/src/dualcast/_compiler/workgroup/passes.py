"""Row programs as *passes* over the rows of one matrix, in the terms that their fusion needs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dualcast._base.types import Shape
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Var
from dualcast._ir.routine import Call


class Access(NamedTuple):
    """The elements of an array that a pass takes. Equal ones agree in each row and column."""

    array: Var | None
    offset: int
    #: The extent and stride of each axis of the rows, merged where they can be. Empty if all
    #: rows have the same elements.
    rows: tuple[tuple[int, int], ...]
    #: The stride along a row.
    along: int


class Pass(NamedTuple):
    """A call that runs for each element of the matrix or, if ``length`` is 1, for each row."""

    call: Call
    length: int

    @staticmethod
    def of(call: Call, rows: int, length: int) -> Pass | None:
        """None unless it has such a shape, and reduces only rows, columns or everything."""
        size = math.prod(call.kernel.rows) * call.kernel.length
        found = Pass(call, 1 if size == rows else length)
        if size != rows * found.length or call.kernel.length % found.length:
            return None
        return found if all(map(found.total_of, found.reductions())) else None

    def access(self, buffer: int | None, at: ir.Affine) -> Access:
        kernel, (*outer, step) = self.call.kernel, at.strides
        array, start = (None, 0) if buffer is None else self.call.buffers[buffer]
        extents = *kernel.rows, kernel.length // self.length
        rows = _merged(extents, (*outer, step * self.length))
        return Access(array, start + at.offset, rows, step * (self.length > 1))

    def total_of(self, reduce: ir.Reduce) -> Literal["row", "column", "all"] | None:
        """What a reduction has one result for."""
        access = self.access(reduce.buffer, reduce.at)
        if access.rows:
            is_own = self.length > 1 and not access.along and all(s for _, s in access.rows)
            return "row" if is_own else None
        if access.offset or access.along not in (0, 1):
            return None
        return "column" if access.along else "all"

    def reductions(self) -> list[ir.Reduce]:
        return [s for s in self.call.kernel.body if isinstance(s, ir.Reduce)]

    def loads(self) -> Iterator[tuple[ir.Load, Access]]:
        kernel = self.call.kernel
        for s in ir.walk(kernel.prologue + kernel.body):
            if isinstance(s, ir.Load):
                yield s, self.access(s.buffer, s.at)

    def own_results(self) -> Iterator[Access]:
        """What it writes that belongs to one row, so that a later pass can have it at once."""
        for s in self.call.kernel.body:
            if isinstance(s, ir.Store) or (isinstance(s, ir.Reduce) and self.total_of(s) == "row"):
                yield self.access(s.buffer, s.at)


def _merged(extents: Shape, strides: Shape) -> tuple[tuple[int, int], ...]:
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(extents, strides):
        if axes and axes[-1][1] == extent * stride:
            axes[-1] = axes[-1][0] * extent, stride
        elif extent > 1:
            axes.append((extent, stride))
    return tuple(axes) if any(stride for _, stride in axes) else ()


class RowPasses(NamedTuple):
    """Passes that a few work-items make one after another over each row, from registers."""

    rows: int
    length: int
    passes: tuple[Pass, ...]

    def own_results(self) -> list[Access]:
        return [access for each in self.passes for access in each.own_results()]

    def streamed(self) -> list[Access]:
        """The inputs that have an element for each of the matrix's, and are read only once."""
        own = set(self.own_results())
        loads = (access for each in self.passes for s, access in each.loads() if not s.subscripts)
        return [*dict.fromkeys(x for x in loads if x.along and x.rows and x not in own)]

    def words(self) -> int:
        """About how many 32-bit registers a work-item needs for each of its columns."""
        totals = [each.access(s.buffer, s.at) for each in self.passes for s in each.reductions()]
        # The next row's inputs are loaded while this row's are in use.
        kept = {*self.own_results(), *totals}, self.streamed(), self.streamed()
        arrays = [x.array for some in kept for x in some if x.along and x.array]
        return sum(-(-array.dtype.itemsize // 4) for array in arrays)

    def cost(self) -> int:
        """That of one element."""
        return sum(each.call.kernel.cost for each in self.passes if each.length > 1)
