"""A row program cut into tiles, one for each group, and the addresses in a tile.

A tile is a block of the last two axes, ``row`` and ``column``. A reduction that spans several
tiles writes one partial result for each, and a later kernel combines those in order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from dualcast._base.types import BOOL, Shape
from dualcast._compiler.workgroup.printer.writer import CWriter, added, ceil_div
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Var
from dualcast._ir.kernel import Affine, Kernel


class Nest:
    """A kernel's loop nest: at least two deep. If ``turned``, the last two are interchanged."""

    def __init__(self, kernel: Kernel, turned: bool = False) -> None:
        self.kernel, self._turned = kernel, turned
        self.shape = self._arranged((*kernel.rows, kernel.length), 1)
        self.size = math.prod(self.shape)
        self.prologue, self.body = ((), kernel.prologue + kernel.body) if turned else _split(kernel)
        self.reductions = [s for s in kernel.body if isinstance(s, ir.Reduce)]
        #: Some reduction has a total for each column.
        self.has_columns = any(self.is_down(s) and not self.is_along(s) for s in self.reductions)
        accesses = [s for s in ir.walk(self.body) if isinstance(s, (ir.Load, ir.Store))]
        planes = [self.strides(s.at)[-2:] for s in accesses]
        #: Some array is transposed: contiguous from row to row, and not from column to column.
        self.is_crossed = any(abs(down) == 1 < abs(along) for down, along in planes)

    def _arranged(self, items: Shape, filler: int) -> Shape:
        *outer, down, along = items if len(items) > 1 else (filler, *items)
        return (*outer, along, down) if self._turned else (*outer, down, along)

    def strides(self, at: Affine) -> Shape:
        return self._arranged(at.strides, 0)

    def is_along(self, reduce: ir.Reduce) -> bool:
        """Whether it combines the elements of a row."""
        return self.strides(reduce.at)[-1] == 0

    def is_down(self, reduce: ir.Reduce) -> bool:
        """Whether it combines the elements of a column."""
        return self.strides(reduce.at)[-2] == 0


def _split(kernel: Kernel) -> tuple[ir.Block, ir.Block]:
    """The prologue and the body, with row-invariant conditions hoisted into the prologue."""
    prologue = list(kernel.prologue)
    steady = {var for statement in prologue for var in ir.defined(statement)}

    def rest(block: ir.Block) -> Iterator[ir.Statement]:
        for s in block:
            is_guard = isinstance(s, ir.Compute) and s.out.dtype == BOOL
            if is_guard and all(x in steady for x in ir.operands(s) if isinstance(x, Var)):
                steady.update(ir.defined(s))
                prologue.append(s)
            else:
                yield s._replace(body=tuple(rest(s.body))) if isinstance(s, ir.When) else s

    body = tuple(rest(kernel.body))
    return tuple(prologue), body


class GroupTile:
    """Declares the buffers, and ``top``, ``bottom``, ``left`` and ``right`` for a group's tile."""

    def __init__(self, w: CWriter, nest: Nest, height: int, width: int) -> None:
        self.w, self.nest = w, nest
        *outer, rows, columns = nest.shape
        if w.target.in_loop:  # there is no other group to share with
            height, width = rows, width if nest.has_columns else columns
        self.buffers = [
            w.array(f"{'out' if buffer.written else 'in'}{i}", buffer.dtype, buffer.written)
            for i, buffer in enumerate(nest.kernel.buffers)
        ]
        self._axes = [*(f"i{axis}" for axis in range(len(outer))), "row", "column"]
        self._digits = list(zip(self._axes, outer))
        self._digits += [("band", ceil_div(rows, height)), ("stripe", ceil_div(columns, width))]
        self.groups = math.prod(count for _, count in self._digits)
        self._layouts: dict[Shape, int] = {}
        self._names: dict[tuple[str, int], str] = {}
        w.split(w.group_id, self._digits)
        w.let("top", f"band * {w.number('height', height)}")
        w.let("bottom", w.least("top + height", w.number("rows", rows)))
        w.let("left", f"stripe * {w.number('width', width)}")
        w.let("right", w.least("left + width", w.number("columns", columns)))

    def _named(self, role: str, value: int) -> str:
        name = self._names.setdefault((role, value), f"{role}{len(self._names)}")
        return self.w.number(name, value)

    def _terms(self, at: Affine, offset: int, beyond: int = 0) -> list[str]:
        """The products of indices and strides. ``beyond`` bounds what else will be added."""
        strides = self.nest.strides(at)
        spans = [abs(stride) * (n - 1) for stride, n in zip(strides, self.nest.shape)]
        self.w.reaches(abs(offset) + sum(spans) + beyond)
        layout = self._layouts.setdefault(strides, len(self._layouts))
        return [
            self.w.scaled(axis, f"{axis}_stride{layout}", stride)
            for axis, stride in zip(self._axes, strides)
        ]

    def position(self, statement: ir.Position) -> str:
        first = self._named("first", statement.at.offset)
        return added(first, *self._terms(statement.at, statement.at.offset))

    def element(
        self,
        buffer: int,
        at: Affine,
        subscripts: Sequence[ir.Subscript] = (),
        values: Sequence[str] = (),
    ) -> str:
        name = self.buffers[buffer]
        offset = self.w.rebase(name, at.offset)
        beyond = sum(abs(s.stride) * s.extent for s in subscripts)
        terms = [self._named(f"{name}_at", offset) if offset else ""]
        terms += self._terms(at, offset, beyond)
        for axis, (subscript, value) in enumerate(zip(subscripts, values)):
            last = self._named(f"{name}_{axis}_last", subscript.extent - 1)
            index = self.w.clamped(value, last)
            step = self._named(f"{name}_{axis}_step", subscript.stride)
            terms.append(f"{index} * {step}")
        return f"{name}[{added(*terms)}]"

    def partials(self, reduce: ir.Reduce) -> tuple[int, int]:
        """How many partial results there are, one after another, and the size of each."""
        strides = self.nest.strides(reduce.at)
        count = math.prod(n for (_, n), stride in zip(self._digits, strides) if not stride)
        size = math.prod(n for n, stride in zip(self.nest.shape, strides) if stride)
        return count, size

    def result(self, reduce: ir.Reduce) -> str:
        """Where this tile's total goes, for the current row and column."""
        assert reduce.at.offset == 0
        name, (count, step) = self.buffers[reduce.buffer], self.partials(reduce)
        terms = self._terms(reduce.at, 0, count * step)
        strides = self.nest.strides(reduce.at)
        for (digit, base), stride in zip(self._digits[::-1], strides[::-1]):
            if not stride:
                terms.insert(0, f"{digit} * {self.w.number(f'{name}_{digit}', step)}")
                step *= base
        return f"{name}[{added(*terms)}]"
