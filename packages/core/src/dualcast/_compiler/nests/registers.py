"""Scalar replacement: operations on small arrays, written out element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import INDEX, Shape, Value
from dualcast._compiler.kernel_ops import REDUCTIONS, cost_of, is_elementwise
from dualcast._compiler.math.primitives import muladd
from dualcast._compiler.nest_ops import is_small, size_of
from dualcast._compiler.nests.arrays import InRegisters
from dualcast._engine.levels import bind, evaluate, outside_transforms
from dualcast._engine.ops.chain import Scalar, add
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.scalar import maximum, minimum
from dualcast._engine.ops.structure import iota
from dualcast._ir.graph import Node

#: An elementwise operation that costs more than this in all is quicker on a vector.
_MOST_COST = 100
_COMBINERS = {"sum": add, "max": maximum, "min": minimum}


def fits_registers(node: Node) -> bool:
    primitive = node.primitive
    if not all(map(is_small, (*node.inputs, *node.outputs))):
        return False
    if isinstance(primitive, Scalar):
        size = size_of(node.outputs[0])
        return is_elementwise(node) and (size == 1 or size * cost_of(node) <= _MOST_COST)
    return _moves_elements(node) or primitive in (iota, matmul, *REDUCTIONS)


def _moves_elements(node: Node) -> bool:
    return node.primitive.copies_elements and node.primitive.first_index is None


def computed(node: Node, args: Sequence[InRegisters]) -> InRegisters:
    """The output of a node that :func:`fits_registers`."""
    primitive, (out,) = node.primitive, node.outputs
    if not size_of(out):
        items: list[Value] = []
    elif isinstance(primitive, Scalar):
        columns = [_broadcast(x, out.shape) for x in args]
        items = [bind(primitive, row, node.params)[0] for row in zip(*columns)]
    elif primitive is iota:
        items = [*np.arange(size_of(out), dtype=INDEX)]
    elif primitive is matmul:
        items = _product(args[0], args[1], out.shape)
    elif primitive in REDUCTIONS:
        items = _reduced(args[0], primitive.name, node.params["axes"], size_of(out))
    else:
        items = _moved(node, args)
    return InRegisters(items, out.shape, out.dtype)


def _numbered(shape: Shape) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape)


def _broadcast(x: InRegisters, shape: Shape) -> list[Value]:
    if len(x.items) == math.prod(shape):
        return x.items
    return [x.items[i] for i in np.broadcast_to(_numbered(x.shape), shape).flat]


def _moved(node: Node, args: Sequence[InRegisters]) -> list[Value]:
    """Applied to the numbers of its operands' elements, the primitive tells which it copies."""
    items: list[Value] = []
    numbers = []
    for x in args:
        numbers.append(_numbered(x.shape) + len(items))
        items += x.items
    with outside_transforms():
        (picked,) = evaluate(node.primitive, numbers, node.params)
    return [items[i] for i in np.ravel(picked)]


def _reduced(x: InRegisters, op: str, axes: Sequence[int], count: int) -> list[Value]:
    rows = np.moveaxis(_numbered(x.shape), axes, range(-len(axes), 0)).reshape(count, -1)
    return [functools.reduce(_COMBINERS[op], [x.items[i] for i in row]) for row in rows]


def _product(a: InRegisters, b: InRegisters, shape: Shape) -> list[Value]:
    """Each sum starts from 0.0, so that it is never a selection zero."""
    terms = (*shape, a.shape[-1])
    left = np.broadcast_to(_numbered(a.shape)[..., None, :], terms)
    right = np.broadcast_to(_numbered(b.shape).mT[..., None, :, :], terms)
    items = []
    for position in np.ndindex(shape):
        total = a.dtype.type(0)
        for i, j in zip(left[position], right[position]):
            x, y = a.items[i], b.items[j]
            total = muladd(x, y, total) if a.dtype.kind == "f" else x * y + total
        items.append(total)
    return items
