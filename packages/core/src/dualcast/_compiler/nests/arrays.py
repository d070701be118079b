"""An array while a nest is written: in registers or in memory. Indexing one writes code."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.types import ArrayType, DType, Shape, Value
from dualcast._compiler import views
from dualcast._compiler.fusion.lower import copy_kernel
from dualcast._compiler.nest_ops import SMALL
from dualcast._compiler.nests.code import Code
from dualcast._engine.ops.scalar import maximum, minimum
from dualcast._ir import nest
from dualcast._ir.graph import Node, Var
from dualcast._ir.routine import Address, Call

#: From this size, a fill or a strided copy gains from vectors and threads.
_WORTH_A_KERNEL = 1 << 13

#: A position: an int or an int64 tracer for each axis. One axis needs no tuple.
Position: TypeAlias = Any


def _items(position: Position) -> tuple[Value, ...]:
    return position if isinstance(position, tuple) else (position,)


@dataclasses.dataclass(eq=False)
class InRegisters:
    """A small array as a list of scalars, in C order. Only Python ints can index it."""

    items: list[Value]
    shape: Shape
    dtype: DType
    #: A copy in memory that never changes, if there is one.
    home: InMemory | None = None

    def _flat(self, position: Position) -> int:
        return sum(map(int.__mul__, _items(position), views.dense_strides(self.shape)))

    def __getitem__(self, position: Position) -> Value:
        return self.items[self._flat(position)]

    def __setitem__(self, position: Position, value: Value) -> None:
        self.items[self._flat(position)] = value


@dataclasses.dataclass(eq=False)
class InMemory:
    """A strided window on one of the nest's arrays, from an offset that may be a tracer."""

    code: Code
    array: Var
    offset: Value
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def start(self) -> nest.Element:
        return nest.Element(self.array, self.code.scalar(self.offset))

    @property
    def window(self) -> nest.Window:
        return nest.Window(self.start, self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return views.is_dense(self.shape, self.strides)

    @property
    def fills_its_array(self) -> bool:
        """Whether it has each element of its array once, in any order of the axes."""
        axes = sorted(zip(self.strides, self.shape), reverse=True)
        strides, shape = (tuple(column) for column in zip(*axes))
        return self.size == math.prod(self.array.shape) and views.is_dense(shape, strides)

    def part(self, position: Position) -> InMemory:
        """The window at this position on the leading axes."""
        items, offset = _items(position), self.offset
        for item, stride in zip(items, self.strides):
            offset = offset + item * stride if stride else offset
        count = len(items)
        return InMemory(self.code, self.array, offset, self.shape[count:], self.strides[count:])

    def viewed(self, view: Node) -> InMemory | None:
        """The window that a view node gives, unless that needs a copy."""
        layout = views.viewed(view, views.Layout(self.array, 0, self.strides))
        if layout is None:
            return None
        offset, shape = self.offset + layout.offset, view.outputs[0].shape
        return InMemory(self.code, self.array, offset, shape, layout.strides)

    def with_axis_last(self, axis: int) -> InMemory:
        order = [*range(axis), *range(axis + 1, len(self.shape)), axis]
        shape, strides = (tuple(xs[i] for i in order) for xs in (self.shape, self.strides))
        return InMemory(self.code, self.array, self.offset, shape, strides)

    def broadcast_to(self, shape: Shape) -> InMemory:
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides)]
        strides = (0,) * (len(shape) - len(own)) + tuple(own)
        return InMemory(self.code, self.array, self.offset, shape, strides)

    def __getitem__(self, position: Position) -> Value:
        out = self.code.register(self.dtype)
        self.code.add(nest.Read(out.var, self.part(position).start))
        return out

    def __setitem__(self, position: Position, value: Value) -> None:
        self.code.add(nest.Write(self.part(position).start, self.code.scalar(value)))


Array: TypeAlias = InRegisters | InMemory


def whole(code: Code, array: Var, shape: Shape) -> InMemory:
    return InMemory(code, array, 0, shape, views.dense_strides(shape))


def local(code: Code, shape: Shape, dtype: DType) -> InMemory:
    """A new array on the stack. LLVM keeps it in registers if only constants index it."""
    return whole(code, Var(ArrayType((math.prod(shape),), dtype)), shape)


def variable(code: Code, start: Value) -> InMemory:
    """A scalar that can change: ``x[()]`` reads it and assigns to it."""
    result = local(code, (), code.scalar(start).dtype)
    result[()] = start
    return result


def loaded(x: Array) -> InRegisters:
    if isinstance(x, InRegisters):
        return x
    return InRegisters([x[position] for position in np.ndindex(x.shape)], x.shape, x.dtype)


def unchanging(x: InMemory) -> Array:
    """An array that nothing will overwrite, so a small one is both in registers and in memory."""
    return x if x.size > SMALL else InRegisters(loaded(x).items, x.shape, x.dtype, x)


def in_memory(code: Code, x: Array) -> InMemory:
    """The array for reading, by any index."""
    if isinstance(x, InMemory):
        return x
    return x.home or copy_into(local(code, x.shape, x.dtype), x)


def copy_into(target: InMemory, source: Array) -> InMemory:
    code, is_small = target.code, target.size <= SMALL
    if isinstance(source, InMemory) and not is_small and source.is_dense and target.is_dense:
        code.add(nest.Copy(target.start, source.start, target.size))
        return target
    if isinstance(source, InMemory) and target.size >= _WORTH_A_KERNEL and target.is_dense:
        kernel = copy_kernel(source.shape, source.dtype, source.strides, 0)
        cursors = [(Var(ArrayType((), x.dtype)), x.start) for x in (source, target)]
        code.run((Call(kernel, tuple(Address(array) for array, _ in cursors)),), cursors)
        return target
    with code.unrolling(is_small):
        for position in code.indices(target.shape):
            target[position] = source[position]
    return target


def clamped(indices: Sequence[Value], shape: Shape) -> tuple[Value, ...]:
    """Indices as ``gather`` takes them. After a bounds check, LLVM removes this."""
    return tuple(maximum(minimum(i, n - 1), 0) for i, n in zip(indices, shape))
