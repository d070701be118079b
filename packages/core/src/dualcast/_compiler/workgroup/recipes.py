"""Recipes: the kernel calls that do one operation on a device, and their scratch arrays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from dualcast._base.types import INDEX, ArrayType, DType, Shape
from dualcast._compiler.fusion.loop_order import arranged
from dualcast._compiler.views import dense_strides
from dualcast._compiler.workgroup.device import is_dense
from dualcast._compiler.workgroup.packed_arguments import merged_inputs
from dualcast._compiler.workgroup.passes import RowPasses
from dualcast._compiler.workgroup.printer.coalesced import Coalesced
from dualcast._compiler.workgroup.printer.fused_rows import FusedRows
from dualcast._compiler.workgroup.printer.statements import flagging, needs_flag
from dualcast._compiler.workgroup.printer.strips import Strips, is_better_turned
from dualcast._compiler.workgroup.printer.tiles import GroupTile, Nest
from dualcast._compiler.workgroup.printer.writer import CWriter, DeviceTarget, KernelCall
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Atom, Var
from dualcast._ir.kernel import Affine, Kernel


class ArrayRef(NamedTuple):
    """A view of one of a recipe's arrays. With no array, its elements are their offsets."""

    array: int | None
    shape: Shape
    dtype: DType
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def viewed(self, shape: Shape, strides: Shape | None = None) -> ArrayRef:
        strides = dense_strides(shape) if strides is None else strides
        return self._replace(shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> ArrayRef:
        own = [stride * (n != 1) for n, stride in zip(self.shape, self.strides)]
        return self.viewed(shape, (*[0] * (len(shape) - len(own)), *own))

    def widened(self, axis: int, extent: int) -> ArrayRef:
        """The same, repeated along a new axis."""
        shape, strides = self.shape, self.strides
        return self.viewed(
            (*shape[:axis], extent, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
        )

    def with_last(self, axis: int) -> ArrayRef:
        """The same, with an axis moved to the end."""
        order = sorted(range(len(self.shape)), key=lambda a: a == axis)
        shape, strides = (tuple(items[a] for a in order) for items in (self.shape, self.strides))
        return self.viewed(shape, strides)


class ElementCode:
    """Collects the ``Compute`` statements for one element."""

    def __init__(self) -> None:
        self.statements: list[ir.Statement] = []

    def __call__(self, op: str, *args: Atom, dtype: DType | None = None) -> Var:
        out = Var(ArrayType((), dtype or args[-1].dtype))
        self.statements.append(ir.Compute(out, op, args))
        return out


class Recipe:
    """Calls on numbered arrays: the given ones, and then the scratch. -1 is the error flag."""

    def __init__(self, target: DeviceTarget, given: int) -> None:
        self.target, self._given = target, given
        self.calls: list[tuple[KernelCall, list[int]]] = []
        self.scratch: list[ArrayType] = []
        self.has_flag = False

    def new(self, shape: Shape, dtype: DType) -> ArrayRef:
        return ArrayRef(self.reserve(shape, dtype), shape, dtype, dense_strides(shape))

    def reserve(self, shape: Shape, dtype: DType) -> int:
        self.scratch.append(ArrayType(shape, dtype))
        return self._given + len(self.scratch) - 1

    def call(self, call: KernelCall, *operands: ArrayRef) -> None:
        starts = tuple(start + x.offset for start, x in zip(call.starts, operands, strict=True))
        self.calls.append((call._replace(starts=starts), _arrays(operands)))

    def shift(self, offsets: Sequence[int]) -> None:
        """Makes the calls so far start so many elements into each of the given arrays."""
        by_number = dict(enumerate(offsets))
        for i, (call, arrays) in enumerate(self.calls):
            starts = [start + by_number.get(n, 0) for start, n in zip(call.starts, arrays)]
            self.calls[i] = call._replace(starts=tuple(starts)), arrays

    def dense(self, x: ArrayRef) -> ArrayRef:
        """``x`` in C order, copied if it must be."""
        if is_dense(x.shape, x.strides):
            return x.viewed(x.shape)
        copy = self.new(x.shape, x.dtype)
        self.map(copy, [x])
        return copy

    def map(
        self,
        out: ArrayRef,
        sources: Sequence[ArrayRef],
        function: Callable[..., Atom] = lambda code, x: x,
        reduce: Literal["sum", "max", "min"] | None = None,
    ) -> None:
        """``out = function(code, *sources)``, on one shape. Broadcast axes of ``out`` reduce."""
        axes = [axis for axis, n in enumerate(out.shape) if n != 1]
        forms = [Affine(x.offset, tuple(x.strides[a] for a in axes)) for x in (*sources, out)]
        shape, at = arranged(tuple(out.shape[a] for a in axes), forms[:-1], forms[-1:])
        code, values = ElementCode(), [Var(ArrayType((), x.dtype)) for x in sources]
        buffers: list[ir.Buffer] = []
        for x, value, form in zip(sources, values, forms):
            if x.array is None:
                code.statements.append(ir.Position(value, at[form]))
            else:
                code.statements.append(ir.Load(value, len(buffers), at[form]))
                buffers.append(ir.Buffer(x.dtype, False))
        place = len(buffers), at[forms[-1]], function(code, *values)
        body = *code.statements, ir.Reduce(reduce, *place) if reduce else ir.Store(*place)
        buffers.append(ir.Buffer(out.dtype, True))
        kernel = Kernel(tuple(buffers), shape[:-1], shape[-1], (), body, 2 * len(body))
        self.run(kernel, _arrays([*sources, out]))

    def run(self, kernel: Kernel, arrays: Sequence[int]) -> None:
        """A row program on these arrays, and then whatever combines its partial results."""
        arrays = list(arrays)
        if 8 * (len(arrays) + 2) > self.target.limits.argument_bytes:
            kernel, arrays = self._with_fewer_buffers(kernel, arrays)
        call, tile = _call(kernel, self.target)
        self.has_flag |= needs_flag(kernel)
        partials = [(s, *tile.partials(s)) for s in tile.nest.reductions]
        self._call_and_combine(call, [*arrays, -1] if needs_flag(kernel) else arrays, partials)

    def run_passes(self, fused: RowPasses, arrays: dict[Var, bool]) -> None:
        """Fused passes on the given arrays, of which those marked are written."""
        kernel, numbers = FusedRows(CWriter(self.target), fused, arrays), list(arrays)
        kernel.write()
        partials = [
            (reduce._replace(buffer=numbers.index(array)), kernel.groups, size)
            for reduce, array, size in kernel.partials
        ]
        self._call_and_combine(kernel.w.finish(kernel.groups), [*range(len(arrays))], partials)

    def _call_and_combine(
        self, call: KernelCall, arrays: list[int], partials: Sequence[tuple[ir.Reduce, int, int]]
    ) -> None:
        """``partials`` has each reduction, its number of partial results, and the size of one."""
        alike = defaultdict(list)
        for reduce, parts, size in partials:
            if parts > 1:
                final = arrays[reduce.buffer]
                arrays[reduce.buffer] = self.reserve((parts, size), reduce.value.dtype)
                alike[parts, size].append((reduce, arrays[reduce.buffer], final))
        self.calls.append((call, arrays))
        for (parts, size), found in alike.items():
            reductions, sources, finals = zip(*found)
            self.run(_combining(reductions, parts, size), [*sources, *finals])

    def _with_fewer_buffers(self, kernel: Kernel, arrays: list[int]) -> tuple[Kernel, list[int]]:
        merged, types, spans = merged_inputs(kernel)
        shared = [self.reserve(*array_type) for array_type in types]
        for buffer, first, size, into, start in spans:
            source = ArrayRef(arrays[buffer], (size,), types[into].dtype, (1,), first)
            self.map(source._replace(array=shared[into], offset=start), [source])
        return merged, shared + [n for n, buffer in zip(arrays, kernel.buffers) if buffer.written]


def kernel_recipe(kernel: Kernel, target: DeviceTarget) -> Recipe:
    """The recipe that runs a row program on its buffers."""
    recipe = Recipe(target, len(kernel.buffers))
    recipe.run(kernel, range(len(kernel.buffers)))
    return recipe


def positions(shape: Shape, axis: int) -> ArrayRef:
    """Each element's index along an axis."""
    return ArrayRef(None, shape, INDEX, tuple(int(a == axis) for a in range(len(shape))))


def _arrays(operands: Sequence[ArrayRef]) -> list[int]:
    return [x.array for x in operands if x.array is not None]


def _call(kernel: Kernel, target: DeviceTarget) -> tuple[KernelCall, GroupTile]:
    w = CWriter(target)
    nest = Nest(kernel, turned=target.is_cpu and is_better_turned(kernel))
    geometry = Strips(w, nest) if target.is_cpu else Coalesced(w, nest)
    with flagging(w, needs_flag(kernel)):
        geometry.write()
    return w.finish(geometry.tile.groups), geometry.tile


def _combining(reductions: Sequence[ir.Reduce], parts: int, size: int) -> Kernel:
    """The kernel that combines the partial results of each of the reductions."""
    rank = 1 if size == 1 else 2
    shape = (parts, size)[:rank]
    source, final = Affine(0, (size, 1)[:rank]), Affine(0, (0, 1)[:rank])
    body: list[ir.Statement] = []
    for i, reduce in enumerate(reductions):
        part = Var(ArrayType((), reduce.value.dtype))
        body += [ir.Load(part, i, source), ir.Reduce(reduce.op, len(reductions) + i, final, part)]
    buffers = [ir.Buffer(s.value.dtype, written) for written in (False, True) for s in reductions]
    return Kernel(tuple(buffers), shape[:-1], shape[-1], (), tuple(body), 2 * len(body))
