"""The operations whose elements depend on each other, or on computed indices, as plain loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dualcast._base.types import INDEX, Shape, Value, broadcast_shapes, type_of
from dualcast._compiler.nest_ops import SMALL, is_small, size_of
from dualcast._compiler.nests.arrays import (
    Array,
    InMemory,
    clamped,
    copy_into,
    in_memory,
    variable,
)
from dualcast._compiler.nests.ownership import Scope
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.ops.complexes.ordering import sorts_before
from dualcast._engine.ops.scalar import left_shift, less, maximum, minimum, right_shift
from dualcast._engine.ops.structure import slice_
from dualcast._ir import nest
from dualcast._ir.graph import Atom, Node, Var

#: Up to this many of a line's first or last elements are sorted by insertion.
MOST_INSERTED = 48


def _indexed(
    scope: Scope, x: InMemory, atoms: Sequence[Atom]
) -> tuple[Shape, Callable[[tuple[Value, ...]], InMemory]]:
    """The shape of some indices, and the window on ``x`` that they give at each position."""
    shape = broadcast_shapes([atom.shape for atom in atoms], "indexing")
    if not shape:
        return shape, lambda _: x.part(clamped([scope[atom][()] for atom in atoms], x.shape))
    indices = [in_memory(scope.code, scope[atom]).broadcast_to(shape) for atom in atoms]
    return shape, lambda at: x.part(clamped([index[at] for index in indices], x.shape))


def gather(scope: Scope, node: Node) -> Array:
    """With scalar indices it is a window, and copies nothing."""
    code, (out,) = scope.code, node.outputs
    shape, row_at = _indexed(scope, in_memory(code, scope[node.inputs[0]]), node.inputs[1:])
    if not shape:
        return row_at(())
    result = scope.output(out)
    with code.unrolling(is_small(out)):
        for position in code.indices(shape):
            copy_into(result.part(position), row_at(position))
    return result


def write(scope: Scope, node: Node) -> Array:
    code, (source, given, *indices) = scope.code, node.inputs
    x = scope.consume(source, to_write=True)
    if not x.size or not size_of(given):
        return x
    window: InMemory | None = x
    if (key := node.params["key"]) is not None:
        window = x.viewed(Node(slice_, (source,), (Var(type_of(given)),), {"key": key}))
    assert window is not None
    shape, row_at = _indexed(scope, window, indices)
    with code.unrolling(is_small(given)):
        part = scope[given] if not shape else in_memory(code, scope[given])
        for position in code.indices(shape):
            row = part.part(position) if isinstance(part, InMemory) else part
            _combine(row_at(position), row, node.params["combine"])
    return x


def _combine(target: InMemory, part: Array, how: str) -> None:
    if how == "set":
        copy_into(target, part)
        return
    with target.code.unrolling(target.size <= SMALL):
        for position in target.code.indices(target.shape):
            with target.code.unless_unselected(part[position]) as term:
                target[position] = (add if how == "add" else maximum)(target[position], term)


def cumsum(scope: Scope, node: Node) -> Array:
    code, axis = scope.code, node.params["axis"]
    x = scope.copied(scope[node.inputs[0]])
    with code.unrolling(x.size <= SMALL):
        for lead in code.indices(x.shape[:axis]):
            rows = x.part(lead)
            if math.prod(rows.shape[1:]) > 1:
                for i in code.range(1, rows.shape[0]):
                    _combine(rows.part(i), rows.part(i - 1), "add")
                continue
            total = variable(code, rows[0])  # in a register, where memory would add its latency
            for i in code.range(1, rows.shape[0]):
                total[()] = rows[i] = total[()] + rows[i]
    return x


def argsort(scope: Scope, node: Node) -> Array:
    """With the parameter ``ranks``, only those positions of each line are written."""
    code, axis, result = scope.code, node.params["axis"], scope.output(node.outputs[0])
    x, order = (a.with_axis_last(axis) for a in (in_memory(code, scope[node.inputs[0]]), result))
    ranks = node.params.get("ranks", range(x.shape[-1]))
    for position in code.indices(x.shape[:-1]):
        if len(ranks) <= MOST_INSERTED:
            _insertion_sort(scope, x.part(position), order.part(position), ranks)
        else:
            _merge_sort(scope, x.part(position), order.part(position))
    return result


def _insertion_sort(scope: Scope, x: InMemory, order: InMemory, ranks: range) -> None:
    """Keeps the best elements so far in order. Most others lose to the worst of them at once."""
    code, length, count = scope.code, x.shape[0], len(ranks)
    keys, places = (scope.new((count + 1,), dtype) for dtype in (x.dtype, INDEX))

    def mirrored(i: Value) -> Value:
        """The last ranks are found as the first of the reversed order."""
        return (length - 1) + i * -1 if ranks.start else i

    def beats(a: Value, b: Value) -> Value:
        return sorts_before(b, a) if ranks.start else sorts_before(a, b)

    for i in code.range(0, length):
        key, hole = x[mirrored(i)], variable(code, minimum(code.value(i), count))
        with code.block() as head:
            before = maximum(hole[()] + -1, 0)
            rises = code.scalar(less(0, hole[()]) & beats(key, keys[before]))
            with code.block() as body:
                keys[before + 1], places[before + 1], hole[()] = (
                    keys[before],
                    places[before],
                    before,
                )
        code.add(nest.While(tuple(head), rises, tuple(body), ""))
        keys[hole[()]], places[hole[()]] = key, mirrored(i)
    for i in code.range(0, count):
        order[mirrored(i)] = places[i]


def _merge_sort(scope: Scope, x: InMemory, order: InMemory) -> None:
    """Bottom up, and without branches, which would be mispredicted."""
    code, length = scope.code, x.shape[0]
    keys, places = (scope.new((2, length), dtype) for dtype in (x.dtype, INDEX))
    for i in code.range(0, length):
        keys[0, i], places[0, i] = x[i], i
    levels = (length - 1).bit_length()
    for level in code.range(0, levels):
        width, old, new = left_shift(np.int64(1), level), level & 1, (level & 1) ^ 1
        for pair in code.range(0, right_shift(np.int64(length - 1), level + 1) + 1, length // 8):
            start = pair * width * 2
            middle, stop = minimum(start + width, length), minimum(start + width * 2, length)
            heads = variable(code, start), variable(code, middle)
            for i in code.range(start, stop):
                a, b = (head[()] for head in heads)
                wins = sorts_before(keys[old, minimum(b, length - 1)], keys[old, a])
                takes_b = less(b, stop) & (wins | ~less(a, middle))
                source, step = select(takes_b, b, a), cast(takes_b, INDEX)
                keys[new, i], places[new, i] = keys[old, source], places[old, source]
                heads[0][()], heads[1][()] = a + (step ^ 1), b + step
    copy_into(order, places.part(levels % 2))
