"""Scatter with repeated indices, in a fixed order and without atomics.

The entries are sorted by their targets. Each target then gathers its own stretch of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import INDEX, Shape
from dualcast._compiler.workgroup.library.sorting import sort
from dualcast._compiler.workgroup.library.tasks import bisect, tasks
from dualcast._compiler.workgroup.printer.accumulator import CAccumulator
from dualcast._compiler.workgroup.printer.expressions import literal
from dualcast._compiler.workgroup.recipes import ArrayRef, ElementCode, Recipe
from dualcast._ir.graph import Atom, Var

#: Whole chunks of entries for one target are combined beforehand, in parallel. Otherwise a
#: popular target would keep one work-item busy while the device waits.
_CHUNK = 256


def scatter(
    recipe: Recipe, out: ArrayRef, x: ArrayRef, *indices: ArrayRef, shape: Shape, combine: str
) -> None:
    leading, rest = shape[: len(indices)], shape[len(indices) :]
    entries = np.broadcast_shapes(*(index.shape for index in indices))
    op = "sum" if combine == "add" else "max"
    start = x.dtype.type(np.float32(-0.0) if combine == "add" else np.int64(-1))
    if 0 in entries:
        recipe.map(out, [], lambda code: start)
        return
    count, targets, width = math.prod(entries), math.prod(leading), math.prod(rest)
    x = recipe.dense(x.broadcast((*entries, *rest)))
    order = recipe.new((count,), INDEX)
    keys = sort(recipe, _targets(recipe, indices, entries, leading).viewed((count,)), order)
    bounds = _bounds(recipe, keys, targets)
    chunks = _chunk_totals(recipe, op, x, keys, order, width)

    reads = {"x": x, "order": order, "bounds": bounds, "chunks": chunks}
    digits = {"target": targets, "column": width}
    with tasks(recipe, digits, reads, {"out": out}, 1 + count // targets) as w:
        total = CAccumulator(w, "total", op, x.dtype)
        total.reset()
        total.add(literal(w, start))
        w.let("stop", "bounds[target + 1]")
        with w.loop("i", "bounds[target]", "stop"):
            with w.when(f"i % {_CHUNK} == 0 && i + {_CHUNK} <= stop"):
                total.add(f"chunks[i / {_CHUNK} * column_count + column]")
                w.line(f"i += {_CHUNK - 1};")
            with w.block("else"):
                total.add("x[order[i] * column_count + column]")
        w.line(f"out[task] = {total.value()};")


def _targets(
    recipe: Recipe, indices: Sequence[ArrayRef], entries: Shape, leading: Shape
) -> ArrayRef:
    """Each entry's place among the leading axes, with its indices clamped."""
    dtype = np.dtype(np.uint32 if math.prod(leading) < 2**32 else np.uint64)
    targets = recipe.new(entries, dtype)

    def place(code: ElementCode, *values: Var) -> Atom:
        total: Atom = np.int64(0)
        for index, extent in zip(values[: len(indices)], values[len(indices) :]):
            last = code("subtract", extent, np.int64(1))
            clamped = code("maximum", code("minimum", index, last), np.int64(0))
            total = code("add", code("multiply", total, extent), clamped)
        return code("convert", total, dtype=dtype)

    # Passed as positions with zero strides, the extents are arguments, not part of the source.
    extents = [ArrayRef(None, entries, INDEX, (0,) * len(entries), n) for n in leading]
    recipe.map(targets, [*(index.broadcast(entries) for index in indices), *extents], place)
    return targets


def _bounds(recipe: Recipe, keys: ArrayRef, targets: int) -> ArrayRef:
    """Where each target's entries start, and then where the last one's end."""
    bounds, steps = recipe.new((targets + 1,), INDEX), keys.size.bit_length()
    with tasks(recipe, {"target": targets + 1}, {"keys": keys}, {"bounds": bounds}, steps) as w:
        found = bisect(w, "0", w.number("entries", keys.size), "(idx)keys[middle] < target")
        w.line(f"bounds[target] = {found};")
    return bounds


def _chunk_totals(
    recipe: Recipe, op: str, x: ArrayRef, keys: ArrayRef, order: ArrayRef, width: int
) -> ArrayRef:
    """The totals of the chunks that have a single target. The others are never read."""
    if keys.size < _CHUNK:
        return x
    chunks = recipe.new((keys.size // _CHUNK, width), x.dtype)
    digits, reads = dict(zip(["chunk", "column"], chunks.shape)), {"x": x, "keys": keys}
    with tasks(recipe, digits, {**reads, "order": order}, {"chunks": chunks}, _CHUNK) as w:
        total = CAccumulator(w, "total", op, x.dtype)
        w.let("first", f"chunk * {_CHUNK}")
        with w.when(f"keys[first] == keys[first + {_CHUNK - 1}]"):
            total.reset()
            with w.loop("i", "first", f"first + {_CHUNK}"):
                total.add("x[order[i] * column_count + column]")
            w.line(f"chunks[task] = {total.value()};")
    return chunks
