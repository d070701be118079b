"""Runs a routine as one kernel, in which each work-group does all steps for one block of rows.

Each row program and product is a function that the whole group calls, with a barrier after it.
A group's temporaries are its own slice of a scratch array. Sizes, offsets and trip counts are in
a table in device memory, since they would not fit among the arguments.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dualcast._base.types import INDEX, ArrayType, DType
from dualcast._compiler.views import dense_strides
from dualcast._compiler.workgroup.leaf_recipes import LeafRecipes
from dualcast._compiler.workgroup.library.products import OWN_ROWS
from dualcast._compiler.workgroup.printer.statements import FLAG
from dualcast._compiler.workgroup.printer.writer import (
    CWriter,
    DeviceTarget,
    KernelCall,
    ceil_div,
    stored_type,
)
from dualcast._compiler.workgroup.recipes import ArrayRef, Recipe
from dualcast._ir import routine
from dualcast._ir.graph import Var
from dualcast._ir.routine import Address, Cursor, Loop, Product, Routine

#: Estimates: the work, in the units of ``Kernel.cost``, that a compute unit does while Python
#: makes a launch; and how much more a GPU's unit does in a whole product than in a few rows of it.
_WORTH_A_LAUNCH, _WHOLE_PRODUCT_GAIN = 1 << 20, 4
#: Temporaries start on cache lines of their own.
_LINE_BYTES = 64


def in_one_launch(whole: Routine, target: DeviceTarget) -> tuple[Recipe, list[int]] | None:
    """A recipe for the routine's arguments and then a table, and that table's numbers.

    None if the device has no room for the kernel, or launches from Python would be quicker.
    """
    first, *others = whole.body
    is_cut = isinstance(first, Loop) and first.parallel and not others
    loop = first if isinstance(first, Loop) and is_cut else Loop(1, (), whole.body, parallel=True)
    if loop.trips > target.limits.groups or not _pays(loop, target):
        return None
    kernel = _SingleKernel(whole.arguments, loop, target)
    return (kernel.recipe, kernel.table) if kernel.fits() else None


def _pays(loop: Loop, target: DeviceTarget) -> bool:
    """Whether these groups finish sooner than launches that each spread over the whole device."""
    units, together, apart = target.limits.compute_units, 0.0, 0.0
    for step, work, times in routine.leaf_costs(loop.body):
        alone, gain = float(work), 1
        if isinstance(step, Product):
            gain = 1 if target.is_cpu else _WHOLE_PRODUCT_GAIN
            # With fewer rows than these, it takes as long to read the other operand.
            alone *= max(OWN_ROWS / step.shape[-2], 1)
        together += times * alone * ceil_div(loop.trips, units)
        apart += times * (_WORTH_A_LAUNCH + work * loop.trips / (units * gain))
    return together <= apart


class _SingleKernel:
    """The executor that prints the kernel. Each trip of the outer ``loop`` is one work-group."""

    def __init__(self, arguments: Sequence[Var], loop: Loop, target: DeviceTarget) -> None:
        self.w = w = CWriter(target)
        self.recipe = Recipe(target, len(arguments) + 1)
        self.table: list[int] = []
        self._written = routine.arrays_written((loop,))
        self._pointers = {
            var: w.array(f"array{i}", var.dtype, var in self._written, alone=False)
            for i, var in enumerate(arguments)
        }
        w.array("table", INDEX)
        #: The recipe's numbers for the kernel's arrays so far.
        self._arrays: list[Any] = [*range(len(arguments) + 1)]
        self._arguments = {var: number for number, var in enumerate(arguments)}
        self._copies: dict[ArrayRef, Var] = {}
        #: The elements of a group's temporaries, and of the local arrays that its functions share.
        self._scratch: Counter[DType] = Counter()
        self._locals: Counter[tuple[str, DType]] = Counter()
        self._trip(loop, w.let("block", w.group_id, "i64"))
        arrays = [*self._arrays, *self._declared(loop.trips)]
        self.recipe.calls.append((w.finish(loop.trips), arrays))

    def fits(self) -> bool:
        (_, arrays), limits = self.recipe.calls[-1], self.w.target.limits
        local = sum(size * dtype.itemsize for (_, dtype), size in self._locals.items())
        return 8 * (len(arrays) + 1) <= limits.argument_bytes and local <= limits.local_bytes

    def _declared(self, groups: int) -> Iterator[int]:
        """Declares what the steps turned out to need, and gives the recipe's numbers for it."""
        w = self.w
        for (name, dtype), size in self._locals.items():
            w.local_array(f"{name}_{dtype}", dtype, size)
        for dtype, size in self._scratch.items():
            name = w.array(f"scratch_{dtype}", dtype, written=True, alone=False)
            w.declare(f"{name} += (i64){w.group_id} * {w.number(f'{name}_size', size)};")
            yield self.recipe.reserve((groups, size), dtype)
        if self.recipe.has_flag:
            w.array("flag", FLAG, written=True, alone=False)
            yield -1

    def _number(self, value: int) -> str:
        self.table.append(value)
        return f"table[{len(self.table) - 1}]"

    def _temporary(self, size: int, dtype: DType) -> str:
        start, line = self._scratch[dtype], _LINE_BYTES // dtype.itemsize
        self._scratch[dtype] += ceil_div(size, line) * line
        return f"scratch_{dtype} + {self._number(start)}"

    def _pointer(self, array: Var) -> str:
        if array not in self._pointers:
            self._pointers[array] = self._temporary(math.prod(array.shape), array.dtype)
        return self._pointers[array]

    def loop(self, loop: Loop) -> None:
        trip = f"trip{len(self.table)}"
        with self._counting(trip, loop.trips):
            self._trip(loop, trip)

    def _counting(self, name: str, count: int) -> AbstractContextManager[None]:
        return self.w.block(f"for (i64 {name} = 0; {name} < {self._number(count)}; {name}++)")

    def _trip(self, loop: Loop, trip: str) -> None:
        self._define_cursors(loop.cursors, trip)
        if loop.last is None:
            routine.visit(loop.body, self)
            return
        with self.w.when(f"{trip} < {self._number(loop.trips - 1)}"):
            routine.visit(loop.body, self)
        with self.w.block("else"):
            routine.visit(loop.last, self)

    def _define_cursors(self, cursors: Sequence[Cursor], trip: str) -> None:
        w = self.w
        for array, start, step, alternates in cursors:
            moved = f"{f'({trip} & 1)' if alternates else trip} * {self._number(step)}"
            value = f"{self._pointer(start.array)} + ({self._number(start.offset)} + {moved})"
            kind = "const " * (array not in self._written) + stored_type(array.dtype)
            name = self._pointers[array] = f"cursor{len(self._pointers)}"
            w.line(f"{w.dialect.global_pointer}{kind}* const {name} = {value};")

    def leaf(self, step: routine.Leaf) -> None:
        if isinstance(step, Product) and self._is_worth_transposing(step):
            step = self._with_b_transposed(step)
        recipe = step._accept(LeafRecipes(_one_group(self.w.target)))
        pointers = [(self._pointer(at.array), at.offset) for at in routine.addresses(step)]
        pointers += [(self._temporary(x.size, x.dtype), 0) for x in recipe.scratch]
        pointers.append(("flag", 0))
        self.recipe.has_flag |= recipe.has_flag
        for call, arrays in recipe.calls:
            self._call(call, [pointers[number] for number in arrays])

    def _is_worth_transposing(self, step: Product) -> bool:
        """Whether a GPU's neighbouring work-items would read weights that lie far apart."""
        *batch, down, along = map(abs, step.b_strides)
        is_fixed = step.b.array in self._arguments and step.b.array not in self._written
        return not self.w.target.is_cpu and is_fixed and not any(batch) and 0 < down < along

    def _with_b_transposed(self, step: Product) -> Product:
        """The product by a copy of ``b`` in C order, which is made before the loop."""
        (array, offset), shape = step.b, (step.depth, step.shape[-1])
        b = ArrayRef(self._arguments[array], shape, array.dtype, step.b_strides[-2:], offset)
        if b not in self._copies:
            var = self._copies[b] = Var(ArrayType(shape, b.dtype))
            self._pointers[var] = self.w.array(f"turned{len(self._copies)}", b.dtype)
            self._arrays.append(self.recipe.dense(b).array)
        strides = (*step.b_strides[:-2], *dense_strides(shape))
        return step._replace(b=Address(self._copies[b]), b_strides=strides)

    def _call(self, call: KernelCall, pointers: Sequence[tuple[str, int]]) -> None:
        """Prints a call. One group runs all of its tiles in turn."""
        w, numbers = self.w, f"table + {len(self.table)}"
        self.table += [start + offset for start, (_, offset) in zip(call.starts, pointers)]
        self.table += call.numbers
        self._locals |= Counter({(name, dtype): size for name, dtype, size in call.local_arrays})
        shared = [f"{name}_{dtype}" for name, dtype, _ in call.local_arrays]
        arguments = ", ".join([*(pointer for pointer, _ in pointers), *shared, numbers])
        tiles = call.geometry.groups
        with self._counting("tile", tiles) if tiles > 1 else nullcontext():
            w.line(f"{w.adopt(call.function)}({'tile' if tiles > 1 else 0}, {arguments});")
            if not w.target.is_cpu:
                w.line(w.dialect.global_barrier)


def _one_group(target: DeviceTarget) -> DeviceTarget:
    limits = target.limits._replace(compute_units=1, argument_bytes=sys.maxsize)
    return DeviceTarget(target.dialect, limits, in_loop=True)
